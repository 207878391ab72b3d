import { afterAll, beforeAll, expect, onTestFailed, test } from "vitest";
import { Lab } from "../support/lab.js";
import { checkMemoryHog, checkOrderlyShutdown } from "../support/node-pressure.js";
import { succeeded } from "../support/run.js";
import { VirtualMachine } from "../support/virtual-machine.js";
import { BUSYBOX, checkWorkload } from "../support/workload.js";

// Two workers with kernels of their own: one with SELinux enforcing, and one with AppArmor.

const lab = new Lab();
const selinux = new VirtualMachine(lab, { number: 201, security: "selinux", cpus: 1, memory: "2G" });
const apparmor = new VirtualMachine(lab, { number: 202, security: "apparmor", cpus: 1, memory: "2G" });
const machines = [selinux, apparmor];
const LABELS =
  "stat -c '%C %n' /etc/hosts /etc/hostname /root/.ssh/authorized_keys; find /var/lib/selinux -name garboard";
let file;
let found;

const showDenials = () =>
  onTestFailed(async () => {
    for (const one of machines)
      console.log((await one.attempt("journalctl | grep -E 'avc: |DENIED' | tail -n 60")).stdout);
  });

/** Starts a pod that idles, and gives a way to run a script in it. */
async function startPod(name, nodeName, container = {}, volumes = []) {
  const containers = [{ name, image: BUSYBOX, command: ["sleep", "9999"], ...container }];
  const spec = { nodeName, containers, volumes, terminationGracePeriodSeconds: 1 };
  await lab.kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }));
  await lab.kubectl(["wait", `pod/${name}`, "--for=condition=Ready", "--timeout=300s"]);
  return async (script) => (await lab.kubectl(["exec", name, "--", "sh", "-ec", script])).trim();
}

beforeAll(async () => {
  await lab.up(["cp"]);
  for (const one of machines) await one.create();
  await Promise.all(machines.map((one) => one.powerOn()));
  found = await selinux.sh(LABELS);
  const workers = machines.map(({ address, security }) => ({ address: `root@${address}`, name: security }));
  file = await lab.file("confined", { groups: lab.groups(["cp"], workers) });
}, 20 * 60_000);
afterAll(async () => {
  for (const one of machines) await one.powerOff();
  await lab.down();
});

test("both join, and carry a workload whose pods are confined", async () => {
  showDenials();
  expect(await selinux.sh("getenforce; stat -fc %T /sys/fs/cgroup")).toBe("Enforcing\ncgroup2fs\n");
  await lab.apply(file);
  const more = async (pods) => {
    const labelOn = (name) => pods.find(({ node }) => node === name).sh("tr -d '\\0' </proc/1/attr/current");
    expect(await labelOn("selinux")).toMatch(/^system_u:system_r:container_t:s0:c\d+,c\d+$/);
    expect(await labelOn("apparmor")).toBe("cri-containerd.apparmor.d (enforce)");
  };
  expect(await checkWorkload(lab.kubectl, { timeout: 400, more })).toEqual(["apparmor", "cp", "selinux"]);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("confined: no changes\n");
});

test("under SELinux a pod uses its volumes and drops to a user, and only a privileged one reads the host's secrets", async () => {
  showDenials();
  const volumes = [
    { name: "host", hostPath: { path: "/" } },
    { name: "scratch", emptyDir: {} },
  ];
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const [ordinary, privileged] = await Promise.all([
    startPod("plain", "selinux", { volumeMounts }, volumes),
    startPod("privileged", "selinux", { volumeMounts, securityContext: { privileged: true } }, volumes),
  ]);
  const asUser =
    "echo 'app:x:1000:1000::/:/bin/sh' >>/etc/passwd; start-stop-daemon -S -c 1000:1000 -n none -x /bin/id -- -u";
  const token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
  expect(await ordinary(`test -s ${token}; touch /scratch/a /dev/shm/a; chown 1000 /scratch/a; ${asUser}`)).toBe(
    "1000",
  );
  for (const path of [
    "/host/etc/shadow",
    "/host/var/lib/kubelet/pki/kubelet.key",
    "/host/etc/kubernetes/kubelet.conf",
  ]) {
    await expect(ordinary(`cat ${path} >/dev/null`)).rejects.toThrow("Permission denied");
    expect(await privileged(`cat ${path} >/dev/null`)).toBe("");
  }
});

test("under AppArmor a pod may not mount, even with the capability for it", async () => {
  showDenials();
  const capabilities = { add: ["SYS_ADMIN"] };
  const [confined, free] = await Promise.all([
    startPod("confined", "apparmor", { securityContext: { capabilities } }),
    startPod("free", "apparmor", { securityContext: { capabilities, appArmorProfile: { type: "Unconfined" } } }),
  ]);
  await expect(confined("mount -t tmpfs none /tmp")).rejects.toThrow(/permission denied/i);
  expect(await free("mount -t tmpfs none /tmp")).toBe("");
});

test("a host that shuts down stops its pods in order, and a pod that eats all memory harms no node", async () => {
  showDenials();
  await Promise.all([
    checkOrderlyShutdown(lab, "selinux", (script) => selinux.sh(script)),
    checkMemoryHog(lab, "apparmor", (script) => apparmor.sh(script)),
  ]);
  expect(await selinux.sh("getenforce")).toBe("Enforcing\n");
});

test("delete takes the policy module away, and leaves the labels as they were", async () => {
  showDenials();
  succeeded(await lab.garboard("delete", "confined", "--yes"));
  expect(await selinux.sh(LABELS)).toBe(found);
  expect(await selinux.sh("getenforce")).toBe("Enforcing\n");
});
