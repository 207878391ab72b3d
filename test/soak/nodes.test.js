import { cp, rm } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes, snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { checkOrderlyShutdown } from "../support/node-pressure.js";
import { succeeded } from "../support/run.js";
import { checkCrun, kubeletSettings, NFTABLES, proxyRules, withCrun } from "../support/unlike-nodes.js";
import { checkWorkload } from "../support/workload.js";

// A cluster without a new cluster's defaults asks for them, and changes kube-proxy's mode and its runtimes. The tests run in
// order. `bare` has no D-Bus, and `w` has the logind drop-in of unattended-upgrades.

const NODES = ["bare", "cp", "w"];
const UNATTENDED = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf";
const lab = new Lab();
const OLD_STATE = join(lab.folder, "old-state");
let special;
let found;

function describe({ workers, ...spec } = {}, ...documents) {
  const [control, group] = lab.groups(["cp"], ["w"]);
  const plain = { name: "plain", role: "worker", hosts: [lab.address("bare")] };
  return lab.file("prod", { groups: [control, { ...group, ...workers }, plain], ...spec }, ...documents);
}

const plan = async (file) => (await lab.garboard("plan", "-f", await file)).stdout;
const rules = async () => (await Promise.all(NODES.map((name) => proxyRules(lab, name)))).flat();

beforeAll(async () => {
  await lab.up(NODES);
  special = await withCrun();
  await lab.sh(
    "bare",
    "systemctl mask --now dbus.socket dbus.service systemd-logind; rm -f /run/dbus/system_bus_socket",
  );
  await lab.sh(
    "w",
    `mkdir -p "\${1%/*}"; printf '[Login]\\nInhibitDelayMaxSec=30\\n' >"$1"; systemctl restart systemd-logind`,
    UNATTENDED,
  );
  found = await snapshot(lab, "w");
  await lab.apply(await describe({ defaults: 0 }));
});
afterAll(() => lab.down());

test("a cluster gets no reservation unasked, and a runtime's program is missed before anything changes", async () => {
  expect((await kubeletSettings(lab, "w")).systemReserved).toBeUndefined();
  expect(await rules()).toEqual(NODES.map(() => "iptables"));
  expect(await plan(describe())).not.toContain("reserve");
  const { stderr } = await lab.garboard("apply", "--yes", "-f", await describe({ workers: { ...special, files: [] } }));
  expect(stderr).toMatch(/error: w .* has no program \/usr\/bin\/crun/);
});

test("asked for, the defaults reach every kubelet, with or without D-Bus, and nftables replaces iptables", async () => {
  await cp(join(lab.home, "state"), OLD_STATE, { recursive: true });
  const { stderr } = await lab.apply(await describe({ defaults: 1, workers: special }, NFTABLES));
  expect.soft(stderr).toMatch(/drain.*reserve for the system: cpu.*defaults 0 to 1/s);
  for (const name of NODES) {
    const { systemReserved, evictionHard, podPidsLimit } = await kubeletSettings(lab, name);
    expect
      .soft([Object.keys(systemReserved), Object.keys(evictionHard).length, podPidsLimit > 0])
      .toEqual([["cpu", "memory", "pid"], 5, true]);
  }
  const limits = "cat /sys/fs/cgroup/pids/kubepods.slice/pids.max || cat /sys/fs/cgroup/kubepods.slice/pids.max";
  const most = Math.min(...(await lab.sh("w", "sysctl -n kernel.pid_max kernel.threads-max")).trim().split("\n"));
  expect.soft(most - (await lab.sh("w", limits))).toBe(Number((await kubeletSettings(lab, "w")).systemReserved.pid));
  await expect.poll(rules).toEqual(NODES.map(() => "nftables"));
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
});

test("pods stop in order when their host reboots, and `garboard reboot` waits for that", async () => {
  await lab.withFirmware(() => checkOrderlyShutdown(lab, "w", (script) => lab.sh("w", script), { timeout: 120 }));
  await lab.withFirmware(async () =>
    succeeded(await lab.garboard("reboot", "prod", "--node", "cp", "--node", "bare", "--yes")),
  );
  expect(await lab.sh("cp", "cat /var/lib/kubelet/graceful_node_shutdown_state")).toMatch(/"endTime":"2/);
  expect(await readyNodes(lab)).toEqual(NODES);
});

test("a state that is refreshed or rebuilt has the defaults, although the file no longer names them", async () => {
  const file = await describe({ workers: special }, NFTABLES);
  succeeded(await lab.garboard("state", "refresh", "prod", "--yes", "--state", OLD_STATE));
  const refreshed = await lab.garboard("plan", "-f", file, "--state", OLD_STATE);
  expect
    .soft(refreshed.stdout)
    .toMatch(/^prod: 1 to change\s+~ cluster +note the file's new settings in the state\s*$/);
  await rm(join(lab.home, "state", "prod"), { recursive: true });
  succeeded(await lab.garboard("adopt", "-f", file, "--yes"));
  expect(await plan(file)).toBe("prod: no changes\n");
});

test("a runtime goes with its class, though not with the user's, and iptables replaces nftables", async () => {
  await checkCrun(lab, "w", "bare");
  const own = { apiVersion: "node.k8s.io/v1", kind: "RuntimeClass", metadata: { name: "own" }, handler: "crun" };
  await lab.kubectl(["create", "-f", "-"], JSON.stringify(own));
  const file = await describe({ workers: { files: special.files } });
  const { stderr } = await lab.apply(file);
  expect.soft(stderr).toContain("remove the RuntimeClass crun, which these pods still use: default/through-crun");
  expect.soft((await lab.get("runtimeclasses")).items.map(({ metadata }) => metadata.name)).toEqual(["own"]);
  expect.soft((await lab.get("node", "w")).metadata.labels).not.toHaveProperty(["runtime.garboard/crun"]);
  expect.soft(await lab.kubectl(["exec", "through-crun", "--", "echo", "still here"])).toBe("still here\n");
  await expect.poll(rules).toEqual(NODES.map(() => "iptables"));
  expect(await plan(file)).toBe("prod: no changes\n");
});

test("delete leaves the host as it was found", async () => {
  succeeded(await lab.garboard("delete", "prod", "--yes"));
  expect(await snapshot(lab, "w")).toEqual(found);
  expect(await rules()).toEqual([]);
});
