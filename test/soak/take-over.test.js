import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { plainKubeadm } from "../../bench/baseline.js";
import { settle } from "../../bench/measure.js";
import { makePayload } from "../../bench/payload.js";
import * as edit from "../support/hand-edits.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { KUBERNETES } from "../support/setup.js";

// A plain kubeadm cluster is adopted, edited by hand, and taken over because of one chart. The tests run in order.

const lab = new Lab();
const ISSUER = "https://issuer.example.test";
const SECRET = "hunter2-hunter2";
const ENCRYPTION = "/etc/kubernetes/encryption/config.yaml";
const RANDOM = fc.sample(fc.subarray(edit.harmlessEdits(3), { minLength: 10, maxLength: 14 }), {
  seed: 13,
  numRuns: 1,
});
const EDITS = {
  "cp-1": [
    edit.flag("kube-apiserver", "service-account-issuer", ISSUER),
    edit.flag("kube-apiserver", "enable-admission-plugins", "NodeRestriction,NamespaceExists"),
    edit.flag("kube-apiserver", "encryption-provider-config", ENCRYPTION),
    edit.volume("kube-apiserver", "encryption", "/etc/kubernetes/encryption"),
    edit.flag("kube-controller-manager", "bind-address", "0.0.0.0"),
    edit.flag("etcd", "quota-backend-bytes", "4294967296"),
    edit.variable("kube-scheduler", "AGENT_TOKEN", SECRET),
    edit.inContainer("kube-scheduler", "resources.requests.memory", "48Mi"),
    edit.sidecar("kube-scheduler", "registry.k8s.io/pause:3.10.1"),
    ...RANDOM[0],
  ],
  "w-1": [edit.setting("maxPods", 57)],
};
const DROPPED = edit.flag("kube-apiserver", "audit-log-maxage", "3");

const file = { documents: [] };
const write = () => lab.file("found", file.spec, ...file.documents);
const read = async (host, target) => parse(await lab.sh(host, 'cat "$1"', edit.pathOf(target)));
const values = () =>
  Promise.all(
    Object.entries(EDITS).flatMap(([host, edits]) =>
      edits.map(async (one) => [host, one.name, one.read(await read(host, one.target))]),
    ),
  );
const userOf = async (token) => {
  const review = { apiVersion: "authentication.k8s.io/v1", kind: "TokenReview", spec: { token } };
  return JSON.parse(await lab.kubectl(["create", "-f", "-", "-o", "json"], JSON.stringify(review))).status.user
    .username;
};
let edited;
let token;

beforeAll(async () => {
  await lab.up(["cp-1", "w-1"]);
  await plainKubeadm(lab, ["cp-1"], ["w-1"], await makePayload(join(lab.folder, "payload"), KUBERNETES));
  await settle(lab);
  const [planes, workers] = ["cp-1", "w-1"].map((name) => [{ name, address: lab.address(name) }]);
  file.spec = { network: { plugin: "none" }, groups: lab.groups(planes, workers) };
});
afterAll(() => lab.down());

test("an untouched cluster is adopted, and could be taken over, with no question", async () => {
  const adopted = await lab.garboard("adopt", "-f", await write(), "--yes");
  expect.soft(adopted.stderr).not.toContain("would change");
  succeeded(adopted);
  expect((await lab.garboard("plan", "-f", await write(), "--take-over")).stdout).toContain("take it over");
});

test("what was edited after the adoption stops the plan, by name, and nothing is changed", async () => {
  const providers = [{ aescbc: { keys: [{ name: "own", secret: btoa("k".repeat(32)) }] } }, { identity: {} }];
  const header = { apiVersion: "apiserver.config.k8s.io/v1", kind: "EncryptionConfiguration" };
  const encryption = stringify({ ...header, resources: [{ resources: ["secrets"], providers }] });
  await lab.sh("cp-1", 'mkdir /etc/kubernetes/encryption; printf %s "$1" >"$2"', encryption, ENCRYPTION);
  const own = `
    echo 'max_container_log_line_size = 32768' | sed -i '/^sandbox_image/r /dev/stdin' /etc/containerd/config.toml
    sed -i 's/^KUBELET_KUBEADM_ARGS="/&--max-open-files=900000 /' /var/lib/kubelet/kubeadm-flags.env
    echo Environment=GOGC=90 >>/etc/systemd/system/kubelet.service
    systemctl daemon-reload`;
  await lab.sh("w-1", own);
  for (const [host, edits] of Object.entries({ ...EDITS, "cp-1": [...EDITS["cp-1"], DROPPED] })) {
    for (const target of new Set(edits.map((one) => one.target))) {
      const document = await read(host, target);
      for (const one of edits) if (one.target === target) one.make(document);
      await lab.sh(host, 'printf %s "$1" >/etc/edited; mv /etc/edited "$2"', stringify(document), edit.pathOf(target));
    }
  }
  edited = await values();
  const issuer = () => lab.kubectl(["get", "--raw", "/.well-known/openid-configuration"]).catch(String);
  await expect.poll(issuer).toContain(ISSUER);
  token = (await lab.kubectl(["create", "token", "default"])).trim();
  await lab.kubectl(["create", "secret", "generic", "early", "--from-literal=a=b"]);

  const chart = join(lab.folder, "chart");
  await mkdir(join(chart, "templates"), { recursive: true });
  await writeFile(join(chart, "Chart.yaml"), stringify({ apiVersion: "v2", name: "note", version: "1.0.0" }));
  const note = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "note" } };
  await writeFile(join(chart, "templates", "note.yaml"), stringify(note));
  file.spec.addons = [{ name: "note", chart }];
  const { status, stderr } = await lab.garboard("apply", "-f", await write(), "--yes");
  expect(status).not.toBe(0);
  for (const { name } of [...EDITS["cp-1"], DROPPED]) expect(stderr).toContain(`${name}: is `);
  expect(stderr).not.toContain(SECRET);
  expect(await values()).toEqual(edited);
  expect(await lab.sh("cp-1", "ls /var/lib/garboard")).not.toContain("before-take-over");

  edit.follow(stderr.replaceAll('"********"', SECRET), file);
  const { apiServer } = file.documents[0];
  apiServer.extraArgs = apiServer.extraArgs.filter(({ name }) => name !== "audit-log-maxage");
  file.spec.takeOver = { drop: [`cp-1 ${DROPPED.name}`] };
});

test("each node is compared by itself", async () => {
  const { stderr } = await lab.garboard("plan", "-f", await write(), "--take-over");
  expect(stderr).toContain("w-1: a take-over would change 4 settings");
  expect(stderr).not.toContain("cp-1: a take-over");
  edit.follow(stderr, file);
});

test("with the lines that it gave, every edit survives, tokens and Secrets work, and a copy is kept", async () => {
  const path = await write();
  await lab.apply(path, "--take-over");
  expect(await values()).toEqual(edited);
  expect(DROPPED.read(await read("cp-1", "kube-apiserver"))).toEqual([]);
  expect(await userOf(token)).toBe("system:serviceaccount:default:default");
  expect((await lab.get("secret", "early")).data).toEqual({ a: btoa("b") });
  expect((await lab.get("node", "w-1")).status.capacity.pods).toBe("57");
  const kubelet = "cd /proc/$(systemctl show -p MainPID --value kubelet); cat cmdline environ | tr '\\0' '\\n'";
  expect((await lab.sh("w-1", kubelet)).split("\n")).toEqual(
    expect.arrayContaining(["--max-open-files=900000", "GOGC=90"]),
  );
  expect(await lab.sh("w-1", "containerd config dump")).toContain("max_container_log_line_size = 32768");
  const copy = `/var/lib/garboard/before-take-over${edit.pathOf("kube-apiserver")}`;
  expect(await lab.sh("cp-1", 'cat "$1"', copy)).toContain("--audit-log-maxage=3");
  expect((await lab.garboard("plan", "-f", path)).stdout).toBe("found: no changes\n");
});
