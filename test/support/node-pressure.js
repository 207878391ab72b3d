import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { BUSYBOX } from "./workload.js";

// What a node must survive. Each check takes the lab, the Node's name, and `sh`, which runs a script on its host.

const SERVICES = "systemctl show -p InvocationID kubelet containerd garboard-proxy garboard-watcher";
const EAT = 'BEGIN { s = "x"; for (i = 0; i < 22; i++) s = s s; while (1) kept[n++] = s n }';
const LOG = "/var/lib/shutdown-order";

function pod(name, nodeName, command, { container, ...more } = {}) {
  // With a request, it is admitted even while the node still reports memory pressure.
  const main = { name, image: BUSYBOX, command, resources: { requests: { memory: "8Mi" } }, ...container };
  const spec = { nodeName, restartPolicy: "Never", tolerations: [{ operator: "Exists" }], containers: [main], ...more };
  return { apiVersion: "v1", kind: "Pod", metadata: { name }, spec };
}

const create = (lab, ...items) =>
  lab.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));

async function until(what, seconds, look) {
  for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(1000)) {
    const found = await look().catch(() => undefined);
    if (found) return found;
  }
  assert.fail(`still waiting for ${what}`);
}

/**
 * A pod with no limit eats all memory. It is killed, and its node stays Ready with nothing restarted. Returns how it ended.
 * If it was evicted, the node takes no pod without requests for five minutes afterwards.
 */
export async function checkMemoryHog(lab, node, sh, { timeout = 600 } = {}) {
  const virtualisation = await sh("systemd-detect-virt --container || true");
  assert.equal(
    virtualisation.trim(),
    "none",
    "on a container host, the pod would eat the memory of the machine around it",
  );
  const limit = Number(await sh("cat /sys/fs/cgroup/kubepods.slice/memory.max"));
  const total = 1024 * Number(await sh("awk '/^MemTotal/ { print $2 }' /proc/meminfo"));
  assert.ok(total - limit >= 200 * 2 ** 20, `pods may use ${limit} bytes of ${total}`);

  const readiness = async () => {
    const { status, lastTransitionTime } = (await lab.get("node", node)).status.conditions.find(
      ({ type }) => type === "Ready",
    );
    return { status, lastTransitionTime };
  };
  const before = { ...(await readiness()), status: "True", services: await sh(SERVICES) };
  await create(lab, pod("hog", node, ["awk", EAT]));
  const status = await until("the pod to be killed", timeout, async () => {
    const { status } = await lab.get("pod", "hog");
    return status.phase === "Failed" && status;
  });
  const end = status.reason ?? status.containerStatuses[0].state.terminated.reason;
  assert.match(end, /^(OOMKilled|Evicted)$/, JSON.stringify(status));
  assert.deepEqual({ ...(await readiness()), services: await sh(SERVICES) }, before);
  assert.doesNotMatch(await sh("dmesg"), /global_oom/, "the whole host ran out of memory");
  await lab.kubectl(["delete", "pod", "hog", "--wait=false"]);
  return end;
}

/**
 * The host reboots. An ordinary pod gets more time to stop than logind allows by itself, and a critical one is told only
 * after that. `reboot` starts it; a container host must be powered on again, as by `lab.withFirmware`.
 */
export async function checkOrderlyShutdown(lab, node, sh, { timeout = 600, reboot } = {}) {
  const logging = (name, seconds, priorityClassName) => {
    const script = `
      trap 'echo ${name} told >>/log/lines; sleep ${seconds}; echo ${name} done >>/log/lines; exit' TERM
      echo ${name} up >>/log/lines
      while :; do sleep 0.5; done`;
    return pod(name, node, ["sh", "-c", script], {
      priorityClassName,
      volumes: [{ name: "log", hostPath: { path: LOG, type: "DirectoryOrCreate" } }],
      // SELinux lets no confined pod write there.
      container: { volumeMounts: [{ name: "log", mountPath: "/log" }], securityContext: { privileged: true } },
    });
  };
  const lines = async () => (await sh(`cat ${LOG}/lines`)).trim().split("\n");
  await create(lab, logging("ordinary", 7), logging("critical", 0, "system-node-critical"));
  await until("both pods to start", timeout, async () => (await lines()).length === 2);
  assert.match(await sh("systemd-inhibit --list --no-pager; touch /run/before-reboot"), /kubelet/);

  await (reboot ?? (() => sh("systemctl --no-block reboot")))();
  await until("the host to come back", timeout, () =>
    sh("test ! -e /run/before-reboot && systemctl is-active kubelet"),
  );
  assert.deepEqual((await lines()).slice(2, 6), ["ordinary told", "ordinary done", "critical told", "critical done"]);
  await until("the pods to be deleted", timeout, async () => {
    await lab.kubectl(["delete", "pod", "ordinary", "critical", "--ignore-not-found", "--timeout=60s"]);
    return true;
  });
  await lab.kubectl(["wait", `node/${node}`, "--for=condition=Ready", `--timeout=${timeout}s`]);
  await sh(`rm -r ${LOG}`);
}
