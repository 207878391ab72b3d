import { X509Certificate } from "node:crypto";
import { expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { DAY, inspect, issue } from "../../src/pki/certificates.ts";
import { bundleFor, fileOf, imageOf, keys } from "../support/world.js";

const CONFIG = "/etc/kubernetes/bootstrap";
const KUBELET = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration" };
const documents = (config) =>
  Object.fromEntries(parseAllDocuments(config[`${CONFIG}/kubeadm.yaml`].content).map((d) => [d.get("kind"), d.toJS()]));
const patch = (config) => parse(config[`${CONFIG}/patches/kubeletconfiguration+merge.yaml`].content);

test("adding a worker changes no other node's config", async () => {
  const [before, after] = [await fileOf([1, 2, 3], [4]), await fileOf([1, 2, 3], [4, 5])];
  for (const group of [0, 1]) expect(bundleFor(after, group)).toEqual(bundleFor(before, group));
});

test("no two control planes reach for the virtual IP in the same instant", async () => {
  const file = await fileOf([1, 2, 3], [], { api: { virtualIP: "10.0.0.100" } });
  const priorities = [1, 2, 3].map((n) => {
    const node = { name: `h${n}`, role: "control-plane", nodeAddress: `10.0.0.${n}` };
    return /^ +priority (\d+)$/m.exec(bundleFor(file, 0, { node })[`${CONFIG}/keepalived.conf`].content)[1];
  });
  expect(priorities).toEqual(["250", "184", "118"]);
});

test("a worker gets no key and no control-plane layer, and a control plane's keys are private", async () => {
  const file = await fileOf([1], [2]);
  const secret = ({ content }) =>
    /BEGIN [A-Z ]*PRIVATE KEY-/.test(content) || String(content).includes(keys.encryption);
  expect(Object.values(bundleFor(file, 1)).filter(secret)).toEqual([]);
  expect(
    bundleFor(file, 1)
      .layers.map(({ name }) => name)
      .join(),
  ).not.toMatch(/etcd|apiserver/);
  expect(
    Object.values(bundleFor(file, 0))
      .filter(secret)
      .map(({ mode }) => mode),
  ).toEqual(Array(5).fill(0o600));
});

test("settings merge from garboard's defaults, then the image's, then the file's", async () => {
  const flags = (values) => Object.entries(values).map(([name, value]) => ({ name, value }));
  const image = imageOf("1.34.3", { cluster: { apiServer: { extraArgs: flags({ a: "image", b: "image" }) } } });
  const own = {
    apiVersion: "kubeadm.k8s.io/v1beta3",
    kind: "ClusterConfiguration",
    apiServer: { extraArgs: { b: "no" } },
  };
  const file = await fileOf([1, 2], [], { network: { services: "10.200.0.0/16" }, api: { names: ["api.test"] } }, own);
  const { apiServer, apiVersion } = documents(bundleFor(file, 0, { image })).ClusterConfiguration;
  expect(apiVersion).toBe("kubeadm.k8s.io/v1beta4");
  expect(apiServer.extraArgs.slice(2)).toEqual(flags({ a: "image", b: "no" }));
  expect(apiServer.certSANs).toEqual([
    "127.0.0.1",
    "localhost",
    "10.200.0.1",
    "h1",
    "10.0.0.1",
    "h2",
    "10.0.0.2",
    "api.test",
  ]);
  expect(bundleFor(file, 0, { image })[`${CONFIG}/kubeadm.yaml`].content).toContain('value: "no"');
});

test("before 1.31, kubeadm gets v1beta3 with flags as maps", async () => {
  const { InitConfiguration, ClusterConfiguration } = documents(
    bundleFor(await fileOf([1]), 0, { image: imageOf("1.30.3") }),
  );
  expect(InitConfiguration).toMatchObject({
    apiVersion: expect.stringMatching(/v1beta3/),
    nodeRegistration: { kubeletExtraArgs: { "node-ip": "10.0.0.1" } },
  });
  expect(ClusterConfiguration.etcd.local.extraArgs).toEqual({ "initial-cluster-state": "existing" });
  expect(ClusterConfiguration).not.toHaveProperty("encryptionAlgorithm");
});

test.each(["systemd", "cgroupfs"])("containerd agrees with the cgroup driver %s", async (cgroupDriver) => {
  const config = bundleFor(await fileOf([1], [], {}, { ...KUBELET, cgroupDriver }), 0);
  expect(documents(config).KubeletConfiguration.cgroupDriver).toBe(cgroupDriver);
  expect(config["/etc/containerd/config.toml"].content).toContain(`SystemdCgroup = ${cgroupDriver === "systemd"}`);
});

test("swap is turned off at every start of the kubelet, unless the file allows swap", async () => {
  const unit = (file) => bundleFor(file, 0)["/etc/systemd/system/kubelet.service"].content;
  expect(unit(await fileOf([1]))).toMatch(/After=.*swap.target.*ExecStartPre=.*swapoff -a/s);
  expect(unit(await fileOf([1], [], {}, { ...KUBELET, failSwapOn: false }))).not.toContain("swapoff");
});

test.each([
  [["10.0.0.53"], [], "/etc/resolv.conf"],
  [["127.0.0.53"], ["10.0.0.53"], "/run/systemd/resolve/resolv.conf"],
  [["127.0.0.1"], [], `${CONFIG}/resolv.conf`],
  [[], [], `${CONFIG}/resolv.conf`],
])("with name servers %j and upstream %j, pods use %s", async (nameservers, upstreamNameservers, expected) => {
  expect(patch(bundleFor(await fileOf([1]), 0, { profile: { nameservers, upstreamNameservers } })).resolvConf).toBe(
    expected,
  );
});

test("a host's profile never override the file", async () => {
  const file = await fileOf([1], [], {}, { ...KUBELET, imageGCHighThresholdPercent: 70 });
  const settings = patch(
    bundleFor(file, 0, { image: imageOf("1.35.0"), profile: { container: true, cgroup: { version: 1 } } }),
  );
  expect(settings).toMatchObject({ failCgroupV1: false, failSwapOn: false });
  expect(settings).not.toHaveProperty("imageGCHighThresholdPercent");
});

test("a script saved on Windows runs, and an extra file cannot replace one of garboard's", async () => {
  const host = { address: "10.0.0.1", scripts: { beforeJoin: { file: "/s.sh" } } };
  const files = new Map([["/s.sh", Buffer.from("\uFEFF#!/bin/bash\r\ntrue\r\n")]]);
  const config = bundleFor(await fileOf([host]), 0, { content: { files } });
  expect(config["/opt/garboard/scripts/beforeJoin"].content).toBe("#!/bin/bash\ntrue\n");
  for (const path of ["/etc/hosts", "/etc/containerd/config.toml"]) {
    const file = await fileOf([{ address: "10.0.0.1", files: [{ path, content: "" }] }]);
    expect(() => bundleFor(file, 0)).toThrow("is not one that `files` can set");
  }
});

test("certificates are backdated, and never outlast their CA", async () => {
  const { cert } = await issue(keys.ca, {
    commonName: "n",
    usage: "server",
    names: ["n", "2001:db8::1"],
    lifetime: 9999 * DAY,
  });
  for (const pem of [cert, keys.ca.cert]) {
    expect(Date.now() - Date.parse(new X509Certificate(pem).validFrom)).toBeGreaterThanOrEqual(300_000);
  }
  expect(inspect(cert)).toMatchObject({ names: ["n", "2001:db8::1"], expires: inspect(keys.ca.cert).expires });
  expect([keys.ca, keys.etcdCa].map((ca) => inspect(cert).signedBy(ca.cert))).toEqual([true, false]);
});
