import { readdirSync } from "node:fs";
import { parse as parseToml } from "smol-toml";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { guardFile } from "../../src/cluster/checks/guards.ts";
import { guardLayers } from "../../src/cluster/checks/layers.ts";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { seedsOf } from "../../src/node/registry.ts";
import { registryKeys } from "../../src/pki/registry.ts";
import { loadRecipe } from "../../src/spec/recipe.ts";
import { containerReference, formatReference } from "../../src/spec/reference.ts";
import { releaseOf } from "../../src/spec/releases.ts";
import { masked } from "../../src/spec/secrets.ts";
import { newRecord } from "../../src/state/state.ts";
import { HEADER, problemsOf, write } from "../support/files.js";
import { blankFacts, bundleFor, fileOf, ids, imageOf, keys, planFor, refusals } from "../support/world.js";

const DIGEST = `sha256:${"a".repeat(64)}`;
const withRegistry = { ...keys, registry: await registryKeys(undefined, Date.now()) };

/** For two architectures, with an application and a package of each kind. */
function richImage() {
  const variants = ["amd64", "arm64"].map((architecture) => {
    const [variant] = imageOf().variants;
    const more = ["packages-deb-a", "packages-rpm-a", "files-a", "app-web", "registry"].map((name) => ({
      ...variant.layers[0],
      ...{ name, controlPlaneOnly: name === "registry" },
      container: name === "app-web" ? { reference: "apps.test:5000/web:1", digest: "d" } : undefined,
    }));
    const layers = [...variant.layers, ...more].map((layer) => ({
      ...layer,
      digest: `sha256:${layer.name}-${architecture}`,
    }));
    return { ...variant, architecture, layers, hostFiles: { "files-a": ["/etc/a"] } };
  });
  return { kubernetes: "1.34.3", variants };
}

test.each([
  ["nginx", "docker.io/library/nginx:latest"],
  ["index.docker.io/team/app:1", "docker.io/team/app:1"],
  ["localhost/app", "localhost/app:latest"],
  ["Reg.Test:5000/a/b:v1_x", "reg.test:5000/a/b:v1_x"],
  [`quay.io/app:1@${DIGEST}`, `quay.io/app@${DIGEST}`],
  ...["App", "a//b", "a/../b", "a:", "a b", "reg.test/", "a@sha256:12"].map((text) => [text, undefined]),
])("the container image %s is %s", (text, full) => {
  const reference = containerReference(text);
  expect(reference && formatReference(reference)).toBe(full);
});

test("`image` is a name if it has a tag and is no file", async () => {
  const imageIn = async (image) => (await fileOf([1], [], { kubernetes: undefined, image })).cluster.spec.image;
  expect(await imageIn("reg.test/k8s:1")).toBe("reg.test/k8s:1");
  expect(await imageIn("docker://reg.test/k8s:1")).toBe("reg.test/k8s:1");
  expect(await imageIn("images/k8s")).toMatch(/^\/.*\/images\/k8s$/);
  const there = write("", "k8s:1");
  const file = write(
    `${HEADER}  image: k8s:1\n  groups: [{name: c, role: control-plane, hosts: [a]}]`,
    "c.yaml",
    there.replace("/k8s:1", ""),
  );
  expect((await loadCluster(file)).cluster.spec.image).toBe(there);
});

test("mixed hosts each get the layers of their own architecture and packages of their own kind", async () => {
  const hosts = { 2: { architecture: "arm64", os: { id: "rocky", like: ["rhel"], version: "9", name: "Rocky" } } };
  const { steps } = await planFor(await fileOf([1], [2]), { image: richImage(), hosts });
  const sent = async (id) => {
    let args;
    await steps.find((step) => step.id === id).run({ perform: async (_, action) => (args = action.args) });
    return args;
  };
  expect([(await sent("h1/copy/kubelet"))[1], (await sent("h2/copy/kubelet"))[1]]).toEqual([
    "sha256:kubelet-amd64",
    "sha256:kubelet-arm64",
  ]);
  expect([await sent("h1/packages"), await sent("h2/packages")]).toEqual([
    ["deb", "packages-deb-a"],
    ["rpm", "packages-rpm-a"],
  ]);
  expect(await refusals(planFor(await fileOf([1], [2]), { hosts }))).toEqual([
    "h2 (10.0.0.2): it is arm64, and the image is for amd64",
  ]);
});

test("with a registry, applications go to the control planes for every architecture, and to no node's containerd", async () => {
  const image = richImage();
  const steps = ids(await planFor(await fileOf([1], [2], { registry: {} }), { image })).filter((id) =>
    id.includes("app-web"),
  );
  expect(steps).toEqual(["h1/seed/app-web-eb-amd64", "h1/seed/app-web-eb-arm64"]);
  expect(ids(await planFor(await fileOf([1], [2]), { image }))).toContain("h2/copy/app-web");
  expect(seedsOf(image).at(-1)).toMatchObject({ host: "apps.test:5000", repository: "apps.test-5000/web", tag: "1" });
  const file = await fileOf([1], [], { registry: {} });
  expect(guardLayers({ file, image: imageOf(), addons: [] })[0].message).toBe(
    "the image of 1.34.3 has no registry, which `registry` needs",
  );
});

test("containerd asks the cluster's registry and then the mirrors, and no secret is in a file that anybody can read", async () => {
  const password = `p"w\\d ]`;
  const registries = {
    "docker.io": { mirrors: ["m.test/hub", "http://plain.test:80"], username: "me", password },
    "m.test": { caFile: "ca.crt" },
  };
  const content = { registries: { "docker.io": { password }, "m.test": { ca: "CA" } } };
  const file = await fileOf([1], [2], { registry: {}, registries });
  const { layers: _, ...files } = bundleFor(file, 1, { content, keys: withRegistry, seededHosts: ["docker.io"] });
  const { server, host } = parseToml(files["/etc/containerd/certs.d/docker.io/hosts.toml"].content);
  expect([server, ...Object.keys(host)]).toEqual([
    ...[
      "https://registry-1.docker.io",
      "https://127.0.0.1:7447/v2/docker.io",
      "https://m.test/v2/hub",
      "http://plain.test:80/v2",
    ],
  ]);
  expect(files[host["https://m.test/v2/hub"].ca].content).toBe("CA");
  const { configs } = parseToml(files["/etc/containerd/config.toml"].content).plugins["io.containerd.grpc.v1.cri"]
    .registry;
  expect(configs["registry-1.docker.io"].auth).toEqual({ username: "me", password });
  const withSecrets = Object.values(files).filter((one) => /password = |Basic [\w+/]{16}/.test(one.content));
  expect(withSecrets.map(({ path, mode }) => [path, mode])).toEqual([
    ["/etc/containerd/config.toml", 0o600],
    ["/etc/containerd/certs.d/docker.io/hosts.toml", 0o600],
  ]);
  expect(JSON.stringify(files)).not.toMatch(/BEGIN [A-Z ]*PRIVATE KEY-/);
});

test("a file cannot come from both the image and the cluster file", async () => {
  const file = await fileOf([{ address: "10.0.0.1", files: [{ path: "/etc/a", content: "" }] }]);
  expect(() => bundleFor(file, 0, { image: richImage() })).toThrow("/etc/a is not one that `files` can set");
});

test("a flag that is named like a secret is masked", () => {
  const flags = [
    { name: "oidc-client-secret", value: "hush" },
    { name: "token-auth-file", value: "/etc/tokens" },
  ];
  expect(masked(flags).map(({ value }) => value)).toEqual(["********", "/etc/tokens"]);
});

test("values, logins and passwords in URLs are masked, and a value is never taken for a file", async () => {
  const addons = [
    { name: "a", chart: "https://me:hush@charts.test/a.tgz?key=hush", values: { image: "x", token: "hush", size: 3 } },
  ];
  const file = await fileOf([1], [], { addons, registries: { "r.test": { username: "me", password: "hush" } } });
  expect(file.cluster.spec.addons[0].values.size).toBe(3);
  expect(JSON.stringify(masked(file.cluster))).not.toContain("hush");
  expect(await file.missingFiles()).toEqual([]);
});

const DUAL = { pods: "10.244.0.0/16, fd00:1::/56", services: ["10.96.0.0/12", "fd00:2::/112"] };

test("two families reach kubeadm, and a host's second address is the one on the same interface", async () => {
  const file = await fileOf([1], [], { network: DUAL });
  const text = bundleFor(file, 0)["/etc/kubernetes/bootstrap/kubeadm.yaml"].content;
  const { networking, controllerManager } = parseAllDocuments(text)[1].toJS();
  expect(networking).toMatchObject({
    podSubnet: "10.244.0.0/16,fd00:1::/56",
    serviceSubnet: "10.96.0.0/12,fd00:2::/112",
  });
  expect(controllerManager.extraArgs.map(Object.values)).toEqual([
    ["node-cidr-mask-size-ipv4", "24"],
    ["node-cidr-mask-size-ipv6", "64"],
  ]);

  const having = (...more) => ({
    1: { addresses: [...blankFacts("10.0.0.1").addresses, ...more.map((address) => ({ address, device: "eth0" }))] },
  });
  expect((await planFor(file, { hosts: having("2001:db8::1") })).servers[0].secondAddress).toBe("2001:db8::1");
  expect((await planFor(file, { hosts: having() })).warnings[0].message).toMatch(/no address of the second IP family/);
  expect(await refusals(planFor(file, { hosts: having("2001:db8::1", "2001:db8::2") }))).toEqual([
    expect.stringMatching(/not clear which/),
  ]);
  const single = newRecord((await fileOf([1])).cluster, "1.34.3", "3.5.16-0");
  expect(guardFile(file, single, "1.34.3").map(({ message }) => message)).toEqual(["prod has no second IP family"]);
});

test.each([
  [{ network: { pods: DUAL.pods } }, "pods and services have different numbers of ranges"],
  [{ network: { ...DUAL, pods: ["10.244.0.0/16", "10.245.0.0/16"] } }, "two ranges are of one IP family"],
  [{ network: { ...DUAL, services: DUAL.services.toReversed() } }, "pods and services are of different IP families"],
  [
    { network: { ...DUAL, pods: "10.244.0.0/16,fd00:1::/32" } },
    "Kubernetes cannot cut a pod range into more than 65,536 slices",
  ],
  [{ network: { secondNodePrefix: 64 } }, "the cluster has one IP family"],
  [{ network: { port: 31000 } }, "a NodePort Service could be given port 31000"],
  [{ network: { port: 8555, plugin: "none" } }, "only the built-in pod network uses this port"],
  [{ registry: { port: 6443 } }, "another component of the cluster uses port 6443"],
  [{ registries: { "https://r.test": {} } }, '"https://r.test" cannot be a key of spec.registries'],
  [{ registries: { "r.test": { usrname: "a" } } }, 'unknown key "usrname" in spec.registries.r.test'],
  [{ registries: { "r.test": { username: "a" } } }, "a login needs a username and a password"],
  [{ source: "packages", versions: { etcd: "3.6.5" } }, "only the upstream source has a choice of versions"],
  [{ addons: [{ name: "a", repo: "https://r.test", chart: "a" }] }, "a chart from a repository needs a version"],
  [{ addons: [{ name: "a", manifests: ["a"], chart: "a" }] }, "an add-on has manifests or a chart"],
])("%j is refused", async (spec, message) => expect((await refusals(fileOf([1], [], spec)))[0]).toBe(message));

test("a recipe and a cluster file each point to their own command", async () => {
  const recipe = write("apiVersion: garboard/v1\nkind: Image\nmetadata: {name: a}\nspec: {kubernetes: 1.34}\n");
  expect((await problemsOf(loadCluster(recipe)))[0].hint).toBe("give it to `garboard image build -f`.");
  expect((await problemsOf(loadRecipe(write(HEADER))))[0].hint).toBe("give it to `garboard apply -f`.");
});

test("every example recipe is valid", async () => {
  const recipes = await Promise.all(
    readdirSync("examples/images")
      .filter((name) => name.endsWith(".yaml"))
      .map((name) => loadRecipe(`examples/images/${name}`)),
  );
  expect(recipes.map(({ name }) => name.split(":")[0])).toEqual(["calico", "cilium", "flannel"]);
});

test("each minor version has its kubeadm API", () => {
  expect(["1.30.9", "1.31.0", "1.37.1"].map((version) => releaseOf(version).kubeadmApi)).toEqual([
    "v1beta3",
    "v1beta4",
    "v1beta4",
  ]);
});
