import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { BUSYBOX } from "../support/workload.js";

// One host, whose settings change in ways that a restart alone does not cover. The tests run in order.

const POLICY = "/etc/kubernetes/audit/policy.yaml";
const LOG = "/var/log/kubernetes/audit.log";
const STATIC = { cpuManagerPolicy: "static", kubeReserved: { cpu: "100m" } };
const lab = new Lab();

const setPolicy = (level) =>
  writeFile(
    join(lab.folder, "policy.yaml"),
    JSON.stringify({
      apiVersion: "audit.k8s.io/v1",
      kind: "Policy",
      rules: [{ level, resources: [{ group: "", resources: ["configmaps"] }] }],
    }),
  );

function describe(kubelet = {}, network = {}) {
  const [planes] = lab.groups(["cp"]);
  const files = [{ path: POLICY, from: "policy.yaml" }];
  const extraArgs = { "audit-policy-file": POLICY, "audit-log-path": LOG, "anonymous-auth": "false" };
  return lab.file(
    "one",
    { network, registries: { "*": { mirrors: ["http://127.0.0.1:5000"] } }, groups: [{ ...planes, files }] },
    { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", apiServer: { extraArgs } },
    { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", ...kubelet },
  );
}

const plan = async (file) => (await lab.garboard("plan", "-f", file)).stdout;
const cpuPolicy = async () => JSON.parse(await lab.sh("cp", "cat /var/lib/kubelet/cpu_manager_state")).policyName;
const inApp = async (script) => {
  await lab.kubectl(["rollout", "status", "deployment/app", "--timeout=90s"]);
  return (await lab.kubectl(["exec", "deployment/app", "--", "sh", "-c", script])).trim();
};

beforeAll(async () => {
  await lab.up(["cp"]);
  await setPolicy("None");
  await lab.apply(await describe());
  const resources = { limits: { cpu: "1", memory: "32Mi" } };
  const containers = [{ name: "app", image: BUSYBOX, command: ["sleep", "9999"], resources }];
  const template = { metadata: { labels: { app: "app" } }, spec: { containers, terminationGracePeriodSeconds: 1 } };
  const spec = { selector: { matchLabels: { app: "app" } }, template };
  const app = { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "app" }, spec };
  // A host with two CPUs has no room for a whole one beside the control plane.
  if (Number(await lab.sh("cp", "nproc")) < 3) resources.limits.cpu = "100m";
  await lab.kubectl(["apply", "-f", "-"], JSON.stringify(app));
});
afterAll(() => lab.down());

test("an API server that turns anonymous requests away is Ready", async () => {
  await expect(
    lab.kubectl([
      "--kubeconfig=/dev/null",
      `--server=https://${lab.address("cp")}:6443`,
      "--insecure-skip-tls-verify",
      "--token=none",
      "get",
      "--raw",
      "/readyz",
    ]),
  ).rejects.toThrow(/logged in|Unauthorized/);
  const pod = await lab.get("pod", "-n", "kube-system", "kube-apiserver-cp");
  expect(pod.spec.containers[0].command).toContain("--anonymous-auth=false");
  expect(pod.spec.containers[0].livenessProbe).not.toHaveProperty("httpGet");
  expect(pod.status.containerStatuses).toMatchObject([{ ready: true, restartCount: 0 }]);
});

test("containerd asks the mirror for all registries, whatever the image's registry", async () => {
  // At the end of its input nc would hang up, perhaps before containerd has sent its request.
  const asked = await lab.sh(
    "cp",
    `(sleep 20 | timeout 20 /opt/garboard/bin/busybox nc -l -p 5000 -w 15 >/tmp/asked) >/dev/null 2>&1 &
    kubectl --kubeconfig /etc/kubernetes/admin.conf run pulled --image=any.invalid/team/app:1 >/dev/null
    for i in $(seq 75); do [ -s /tmp/asked ] || sleep 0.2; done; cat /tmp/asked`,
  );
  const events = await lab.kubectl(["events", "--for", "pod/pulled"]);
  await lab.kubectl(["delete", "pod", "pulled", "--now", "--wait=false"]);
  expect(asked, events).toContain("/v2/team/app/manifests/1?ns=any.invalid");
});

test("a file that a flag names is mounted, read again when it changes, and a new revision", async () => {
  await lab.kubectl(["create", "configmap", "unaudited"]);
  await setPolicy("Metadata");
  await lab.sh("cp", "chmod 600 /etc/containerd/config.toml");
  const file = await describe();
  await lab.apply(file);
  await lab.kubectl(["create", "configmap", "since"]);
  await expect.poll(() => lab.sh("cp", `grep -c '"name":"since"' ${LOG} || true`)).not.toBe("0\n");
  expect(await lab.sh("cp", `cat ${LOG}`)).not.toContain('"name":"unaudited"');
  expect(succeeded(await lab.garboard("history", "one", "2"))).toContain("audit-policy-file");
  const modes = "stat -c %a /etc/containerd/config.toml /etc/systemd/system/kubelet.service.d/10-kubeadm.conf";
  expect(await lab.sh("cp", modes)).toBe("600\n600\n");
  expect(await plan(file)).toBe("one: no changes\n");
});

test("a static CPU policy and a new MTU drain the only node, and its pods come back with them", async () => {
  const before = await inApp("hostname");
  const file = await describe(STATIC, { mtu: 1400 });
  expect.soft(await plan(file)).toMatch(/drain \([1-9] pods to evict\).*checkpoints.*new MTU/s);
  await lab.apply(file);
  expect(await cpuPolicy()).toBe("static");
  expect(await inApp("hostname")).not.toBe(before);
  expect(await inApp("cat /sys/class/net/eth0/mtu")).toBe("1400");
  expect(await plan(file)).toBe("one: no changes\n");
});

test("a failed change of the policy goes back to the earlier checkpoint", async () => {
  const bad = await describe({ evictionHard: { unheard: "1" } }, { mtu: 1400 });
  const { stderr } = await lab.garboard("apply", "--yes", "-f", bad);
  expect(stderr).toMatch(/unheard.*it is back on its earlier settings/s);
  expect(await cpuPolicy()).toBe("static");
  expect((await lab.get("node", "cp")).spec.unschedulable).toBeUndefined();
  expect(await plan(await describe(STATIC, { mtu: 1400 }))).not.toMatch(/drain|restarts/);
});

test("the memory manager is turned on as the CPU manager is turned off", async () => {
  // As much as the kubelet of a container host holds back for evictions.
  const reservedMemory = [{ numaNode: 0, limits: { memory: "100Mi" } }];
  await lab.apply(await describe({ memoryManagerPolicy: "Static", reservedMemory }, { mtu: 1400 }));
  expect(JSON.parse(await lab.sh("cp", "cat /var/lib/kubelet/memory_manager_state")).policyName).toBe("Static");
  expect(await cpuPolicy()).toBe("none");
  expect(await inApp("echo runs")).toBe("runs");
});
