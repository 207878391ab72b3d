import { X509Certificate } from "node:crypto";
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkOneEtcd, etcdView, readyNodes, servedCertificate, wipeEtcd } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";
import { Traffic, VIRTUAL_IP } from "../support/traffic.js";
import { checkWorkload } from "../support/workload.js";

// Years in the life of one cluster, under traffic. The tests run in order.

const WORKERS = ["w-1", "w-2"];
const SCHEDULER = {
  apiVersion: "kubeadm.k8s.io/v1beta4",
  kind: "ClusterConfiguration",
  scheduler: { extraArgs: { v: "1" } },
};

const lab = new Lab();
const traffic = new Traffic(lab);
const spec = {
  image: imageFile(PREVIOUS_KUBERNETES),
  api: { virtualIP: VIRTUAL_IP },
  network: { services: "10.200.0.0/16" },
};
let planes = ["cp-1"];
let names = planes;
let file;
let etcdCluster;
let audited = 0;

async function write(changes) {
  file = await lab.file("old", Object.assign(spec, changes), SCHEDULER);
  return file;
}

/** Makes a change under traffic. Afterwards the plan is empty, etcd is the same one, and no write is missing. */
async function change(make) {
  console.log(await traffic.gapsDuring(make));
  expect(await lab.garboard("plan", "-f", file)).toMatchObject({ status: 0, stdout: "old: no changes\n" });
  expect((await checkOneEtcd(lab, planes, names)).cluster).toBe(etcdCluster);
  expect(await readyNodes(lab)).toEqual([...names, ...WORKERS].sort());
  const { acknowledged, lost } = await traffic.audit();
  expect(lost).toEqual([]);
  expect(acknowledged).toBeGreaterThan(audited);
  audited = acknowledged;
}

async function wipeAndRejoin(host) {
  const idOf = async () => (await etcdView(lab, "cp-4")).members.find(({ name }) => name === host).id;
  const before = await idOf();
  await wipeEtcd(lab, host);
  expect((await lab.garboard("plan", "-f", file)).stdout).toContain("its etcd data is gone");
  await change(() => lab.apply(file));
  expect(await idOf()).not.toBe(before);
}

beforeAll(async () => {
  await lab.up(["cp-1", "cp-2", "cp-3", "cp-4", ...WORKERS]);
  await lab.apply(await write({ groups: lab.groups(planes, ["w-1"]) }));
  etcdCluster = (await etcdView(lab, "cp-1")).cluster;
  await lab.kubectl(["create", "secret", "generic", "kept", "--from-literal=word=still-here"]);
  await traffic.start("w-1");
});
afterAll(async () => {
  await traffic.stop();
  await lab.down();
});

test("it grows from 1 + 1 to 3 + 2", async () => {
  planes = names = ["cp-1", "cp-2", "cp-3"];
  await change(async () => lab.apply(await write({ groups: lab.groups(planes, WORKERS) })));
});

test("the first control plane dies, and a blank host that is listed first takes its name", async () => {
  await lab.powerOff("cp-1");
  planes = ["cp-4", "cp-2", "cp-3"];
  const hosts = [{ address: lab.address("cp-4"), name: "cp-1" }, "cp-2", "cp-3"];
  await change(async () => lab.apply(await write({ groups: lab.groups(hosts, WORKERS) })));
});

test("a certificate name is added", async () => {
  await change(async () => lab.apply(await write({ api: { ...spec.api, names: ["api.example.com"] } })));
});

test("a control plane whose etcd folder is wiped rejoins", () => wipeAndRejoin("cp-2"));

test("it is upgraded, and keeps its certificate names and settings", async () => {
  await change(async () => lab.apply(await write({ image: imageFile() })));
  const versions = (await lab.get("nodes")).items.map(({ status, spec }) => [
    status.nodeInfo.kubeletVersion,
    spec.unschedulable,
  ]);
  expect(versions).toEqual(Array(5).fill([`v${KUBERNETES}`, undefined]));
  const images = await lab.kubectl(["-n", "kube-system", "get", "pods", "-o", "jsonpath={..spec.containers[*].image}"]);
  expect(images.split(" ").filter((image) => image.endsWith(`:v${KUBERNETES}`))).toHaveLength(3 * 3 + 5);
  for (const host of planes) {
    const certificate = await servedCertificate(lab, host, 6443);
    expect([certificate.checkIP("10.200.0.1"), certificate.checkHost("api.example.com")]).toEqual([
      "10.200.0.1",
      "api.example.com",
    ]);
    expect(await lab.sh(host, "pgrep -ax kube-scheduler")).toContain("--v=1");
  }
});

test("a control plane whose etcd folder is wiped after the upgrade rejoins", () => wipeAndRejoin("cp-3"));

test("the CAs are rotated, and nothing trusts the old ones", async () => {
  const oldConfig = join(lab.folder, "old-kubeconfig");
  await copyFile(lab.kubeconfig, oldConfig);
  const read = (host, name) => lab.sh(host, 'cat "/etc/kubernetes/pki/$1"', name);
  const old = await Promise.all(["ca.crt", "etcd/ca.crt", "front-proxy-ca.crt"].map((name) => read("cp-2", name)));
  await change(async () => {
    succeeded(await lab.garboard("certs", "rotate-ca", "old", "--yes"));
    await lab.connect("old");
  });

  const published = await lab.kubectl(["get", "configmaps", "-A", "-o", "json"]);
  for (const line of old.map((pem) => pem.split("\n")[2])) {
    expect(published).not.toContain(line);
    for (const host of [...planes, ...WORKERS])
      expect(await lab.sh(host, 'grep -rlF -e "$1" /etc/kubernetes || true', line)).toBe("");
  }
  const etcdCa = new X509Certificate(await read("cp-2", "etcd/ca.crt"));
  for (const host of planes) expect((await servedCertificate(lab, host, 2379)).verify(etcdCa.publicKey)).toBe(true);
  const asBefore = ["--kubeconfig", oldConfig, "--insecure-skip-tls-verify", "get", "nodes"];
  await expect(lab.kubectl(asBefore)).rejects.toThrow(/logged in|credentials/);
  expect(await checkWorkload(lab.kubectl)).toHaveLength(5);
});

test("it is restored onto new hosts, with its Secrets, and with revisions that no watcher has seen", async () => {
  await traffic.stop();
  const backup = join(lab.folder, "backup.tar");
  succeeded(await lab.garboard("etcd", "backup", "old", "--out", backup));
  const late = JSON.parse(await lab.kubectl(["create", "configmap", "too-late", "-o", "json"])).metadata
    .resourceVersion;
  await lab.powerOff("cp-4");
  planes = ["new-1", "new-2", "new-3"];
  for (const host of [...planes, "new-w"]) await lab.install(host);
  const restore = [
    "etcd",
    "restore",
    "-f",
    await write({ groups: lab.groups(planes, ["new-w"]) }),
    "--from",
    backup,
    "--yes",
  ];
  expect((await lab.garboard(...restore)).stderr).toMatch(/cp-1 .*cannot be stopped from here.*--dead cp-1/s);
  succeeded(await lab.garboard(...restore, "--dead", "cp-1"));

  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("old: no changes\n");
  expect((await checkOneEtcd(lab, planes)).cluster).not.toBe(etcdCluster);
  expect((await lab.get("nodes")).items.map(({ metadata }) => metadata.name)).toEqual([...planes, "new-w"]);
  expect((await traffic.audit()).lost).toEqual([]);
  expect(atob((await lab.get("secret", "kept")).data.word)).toBe("still-here");
  await expect(lab.get("configmap", "too-late")).rejects.toThrow("not found");
  const watch = `/api/v1/namespaces/default/configmaps?watch=1&timeoutSeconds=5&resourceVersion=${late}`;
  expect(JSON.parse(await lab.kubectl(["get", "--raw", watch])).object.code).toBe(410);
  await lab.kubectl("-n traffic rollout status deployment/shop --timeout=120s".split(" "));
  expect(await checkWorkload(lab.kubectl)).toHaveLength(4);
  for (const host of ["cp-2", "w-1"]) expect(await lab.sh(host, "pgrep -l 'etcd|kube' || true")).toBe("");
});
