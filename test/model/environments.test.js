import "./mocks.js";
import { spawnSync } from "node:child_process";
import { homedir } from "node:os";
import { join, relative, resolve } from "node:path";
import { expect, test } from "vitest";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { parseFederation } from "../../src/federation/file.ts";
import { apply, applyPlan, plan, savePlan } from "../../src/index.ts";
import { guardFileList, readSources } from "../../src/spec/file-list.ts";
import { placeOf } from "../../src/spec/kubeadm-documents.ts";
import { loadRecipe } from "../../src/spec/recipe.ts";
import { HEADER, problemsOf, tree, write } from "../support/files.js";
import { refusals } from "../support/world.js";
import { Operator } from "./operator.js";

const BASE = `${HEADER}  kubernetes: 1.34
  ssh: {user: ops, identityFile: keys/id, password: {env: LOGIN}}
  api: {names: [a.example.com]}
  addons:
    - {name: app, chart: charts/app, values: {replicas: 1, image: {tag: "1.0"}, probe: {port: 80}}, secretValues: {a: {file: a.txt}}}
    - {name: remote, chart: web, repo: "https://charts.example.com", version: 1.0.0}
  groups:
    - {name: control, role: control-plane, hosts: [10.0.0.1]}
    - name: workers
      role: worker
      labels: {tier: test, disk: ssd}
      hosts: [10.0.0.11]
`;
const KUBELET = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const KUBEADM = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

function files(overlay, base = BASE) {
  const folder = tree({ "base.yaml": base, "prod/prod.yaml": overlay });
  return { folder, paths: [join(folder, "base.yaml"), join(folder, "prod/prod.yaml")] };
}

async function errors(overlay, base) {
  const { folder, paths } = files(overlay, base);
  const problems = await problemsOf(loadCluster(paths));
  return problems.map(
    ({ at, message }) => `${relative(folder, at.file)}:${at.line} ${message.replace(`${folder}/`, "")}`,
  );
}

test("maps merge by key, groups and add-ons by name, and other lists and secrets are replaced", async () => {
  const { folder, paths } = files(`metadata: {name: live}
spec:
  ssh: {password: {file: login.txt}, knownHostsFile: ~/hosts}
  api: {names: [b.example.com]}
  addons:
    - {name: remote, chart: api}
    - {name: app, values: {replicas: 3, image: {pull: "no"}, probe: null}, valuesFiles: [v.yaml], secretValues: {b: {file: b.txt}}}
  groups:
    - {name: gpu, role: worker, hosts: [10.0.0.31]}
    - {name: workers, labels: {tier: live, disk: null}, hosts: [10.0.0.21, 10.0.0.22]}
`);
  const { metadata, spec } = (await loadCluster(paths)).cluster;
  expect([metadata.name, spec.api.names]).toEqual(["live", ["b.example.com"]]);
  expect(spec.ssh).toEqual({
    user: "ops",
    identityFile: join(folder, "keys/id"),
    knownHostsFile: join(homedir(), "hosts"),
    password: { file: join(folder, "prod/login.txt") },
  });
  expect(spec.groups.map(({ name, labels, hosts }) => [name, labels, hosts.map((host) => host.address)])).toEqual([
    ["control", {}, ["10.0.0.1"]],
    ["workers", { tier: "live" }, ["10.0.0.21", "10.0.0.22"]],
    ["gpu", {}, ["10.0.0.31"]],
  ]);
  expect(spec.addons).toMatchObject([
    {
      chart: join(folder, "charts/app"),
      valuesFiles: [join(folder, "prod/v.yaml")],
      values: { replicas: 3, image: { tag: "1.0", pull: "no" }, probe: null },
      secretValues: { a: { file: join(folder, "a.txt") }, b: { file: join(folder, "prod/b.txt") } },
    },
    { chart: "api", version: "1.0.0" },
  ]);
});

test("an image's name stays a name, and a missing file is reported where it was written", async () => {
  const { folder, paths } = files(
    "spec:\n  kubernetes: null\n  image: site/k8s:1\n  addons: ~\n  ssh: {configFile: c}\n",
  );
  const file = await loadCluster(paths);
  expect(file.cluster.spec.image).toBe("site/k8s:1");
  expect((await file.missingFiles()).map(({ message, at }) => [message, at.file, at.line])).toEqual([
    [`${join(folder, "keys/id")} does not exist`, paths[0], 7],
    [`${join(folder, "prod/c")} does not exist`, paths[1], 5],
  ]);
});

test("kubeadm's documents merge by kind, and keep their lines", async () => {
  const base = `${BASE}---\n${KUBELET}maxPods: 50\npodPidsLimit: 900\n---\n${KUBEADM}apiServer: {extraArgs: {v: 2, event-ttl: 1h}}\n`;
  const { paths } = files(
    `${KUBELET}podPidsLimit: null\n---\n${KUBEADM}apiServer: {extraArgs: [{name: v, value: "4"}]}\n`,
    base,
  );
  const { kubeadm } = (await loadCluster(paths)).cluster;
  expect(kubeadm.kubelet).toEqual({ maxPods: 50 });
  expect(kubeadm.cluster.apiServer.extraArgs).toEqual([
    { name: "event-ttl", value: "1h" },
    { name: "v", value: "4" },
  ]);
  expect(["event-ttl", "v"].map((flag) => placeOf(kubeadm, `cluster.apiServer.extraArgs.${flag}`).file)).toEqual(paths);
});

test("each error names the file and line that wrote the value", async () => {
  const overlay = `spec:
  groups:
    - name: workers
      lables: {}
      hosts: [{address: 10.0.0.21, name: one}]
    - {name: workers, role: worker, hosts: []}
    - name: new
      hosts: []
`;
  const base = BASE.replace("disk: ssd", "disk: -x").replace("[10.0.0.1]", "[{address: 10.0.0.1, name: one}]");
  expect(await errors(overlay, base)).toEqual([
    'base.yaml:16 spec.groups[1].labels.disk cannot be "-x"',
    'prod/prod.yaml:4 unknown key "lables" in spec.groups[1]',
    'prod/prod.yaml:5 "one" is also the name of the host on line 13 of base.yaml',
    "prod/prod.yaml:6 the group on line 3 of prod/prod.yaml has this name",
    "prod/prod.yaml:7 spec.groups[3].role is missing",
  ]);
});

test.each([
  ["", "1 the file describes no cluster"],
  ["spec:\n  addons:\n  # - name: app\n", "2 spec.addons is empty"],
  ["spec: {groups: [", "1 this is not valid YAML"],
  ["apiVersion: garboard/v1\nkind: Image\n", "2 the file is of kind Image"],
])("a second file that is empty, cut off or of another kind is refused: %j", async (overlay, message) => {
  expect((await errors(overlay))[0]).toContain(`prod/prod.yaml:${message}`);
});

test("recipes and federations merge too", async () => {
  const header = (kind) => HEADER.replace("Cluster", kind);
  const recipe = files("spec: {packages: [a.deb]}", `${header("Image")}  kubernetes: 1.34\n`);
  const deb = write("", "prod/a.deb", recipe.folder);
  expect(await loadRecipe(recipe.paths)).toMatchObject({ kubernetes: "1.34", packages: [deb] });

  const { folder, paths } = files(
    "spec: {members: [a, {name: b, kubeconfig: b.conf}], placements: [{name: shop, manifests: [app.yaml]}]}",
    `${header("Federation")}  controllers: [a]\n  members: [a]\n  placements: [{name: shop, manifests: [none.yaml]}]\n`,
  );
  write("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}", "prod/app.yaml", folder);
  const { clusters, placements } = await parseFederation(await readSources(paths));
  expect([clusters[1].kubeconfig, [...placements.keys()]]).toEqual([join(folder, "prod/b.conf"), ["shop"]]);
});

test("the command takes -f twice, also a name with a comma", () => {
  const folder = tree({ "base.yaml": BASE, "a,b.yaml": "metadata: {name: live}" });
  const command = [resolve("dist/bin/garboard.cjs"), "validate", "-f", "base.yaml", "-f", "a,b.yaml"];
  const { stdout } = spawnSync(process.execPath, command, { cwd: folder, encoding: "utf8" });
  expect(stdout).toBe("live is valid: 2 hosts in 2 groups\n");
});

test.each([
  ["base prod", false],
  ["base eu prod extra", false],
  ["whole", false],
  ["base", true],
  ["prod", true],
  ["prod base", true],
  ["base staging", true],
])("after base and prod, %s is refused: %s", (given, isRefused) => {
  expect(guardFileList("shop", given.split(" "), ["base", "prod"]).length > 0).toBe(isRefused);
});

test("forgetting the second file is refused until that is said to be meant, and a saved plan remembers it", async () => {
  const operator = new Operator().edit([1], [6]);
  await operator.run(apply);
  const overlay = "spec: {groups: [{name: workers, hosts: [10.0.0.6, 10.0.0.7]}]}";
  const file = [operator.file, write(overlay, "prod.yaml", operator.folder)];
  await operator.run(savePlan, { file });
  await operator.run(applyPlan, { file: undefined });
  expect((await operator.run(plan, { file })).changes).toEqual([]);
  for (const verb of [plan, apply]) {
    expect(await refusals(operator.run(verb))).toEqual([
      "prod was last applied with -f cluster.yaml -f prod.yaml, and this run has -f cluster.yaml",
    ]);
  }
  const { changes } = await operator.run(apply, { replaceFiles: true });
  expect(changes.map(({ action }) => action)).toContain("remove");
  expect((await operator.run(plan)).changes).toEqual([]);
});
