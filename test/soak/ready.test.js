import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";

// One host, whose pod network comes from a CNI configuration of the user's. The tests run in order.

const lab = new Lab();
const bridge = (more) => ({
  path: "/etc/cni/net.d/10-own.conflist",
  content: JSON.stringify({
    cniVersion: "1.0.0",
    name: "own",
    plugins: [
      { type: "bridge", isDefaultGateway: true, ipam: { type: "host-local", subnet: "10.244.0.0/24" }, ...more },
    ],
  }),
});

function describe(settings = {}, cni = bridge()) {
  const groups = [{ name: "control", role: "control-plane", hosts: [lab.address("one")], files: [cni] }];
  const document = { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", ...settings };
  return lab.file("one", { network: { plugin: "none" }, groups }, document);
}
const apply = async (...args) => lab.garboard("apply", "--yes", "--verbose", "-f", await describe(...args));

beforeAll(() => lab.up(["one"]));
afterAll(() => lab.down());

test("another pod network is tried from a pod, on a tainted node, and the pod is gone afterwards", async () => {
  const { stderr } = await lab.apply(await describe(), "--verbose");
  expect(stderr).not.toContain("not tried");
  expect(await lab.kubectl(["get", "events", "-n", "kube-system"])).toMatch(/Started +pod\/garboard-probe-one/);
  expect(await lab.kubectl(["get", "pods", "-A"])).not.toContain("garboard-probe");
});

test("a kubelet that has not heard from the API since it started still gets its static pod replaced", async () => {
  await lab.sh("one", "systemctl kill --signal STOP garboard-proxy; systemctl restart kubelet");
  const applying = apply({ scheduler: { extraArgs: { v: "1" } } });
  try {
    await expect.poll(() => lab.sh("one", "pgrep -ax kube-scheduler || true"), { timeout: 90_000 }).toContain("--v=1");
  } finally {
    await lab.sh("one", "systemctl kill --signal CONT garboard-proxy");
  }
  const result = await applying;
  succeeded(result);
  expect(result.stderr).toContain("restarting the kubelet, which may still hold the old kube-scheduler");
});

test("a component that serves, and fails the kubelet's probes, is rolled back", async () => {
  // With these, it answers 403 to everybody but admins.
  const extraArgs = { "authorization-always-allow-paths": "/none", "authorization-kubeconfig": "" };
  const { status, stderr } = await apply({ scheduler: { extraArgs } });
  expect(stderr).toMatch(/error: one: the kubelet does not find kube-scheduler ready: .*statuscode: 403/);
  expect(stderr).toContain("it is back on its earlier settings");
  expect(status).toBe(1);
  expect(await lab.sh("one", "pgrep -ax kube-scheduler")).not.toContain("/none");
});
