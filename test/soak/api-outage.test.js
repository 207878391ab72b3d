import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { Traffic } from "../support/traffic.js";

// With one control plane the API goes away, and its clients are slow to come back. The Service is called at
// a worker that has none of its pods, and on which nothing changes.

const lab = new Lab();
const traffic = new Traffic(lab);
const WORKERS = ["w-1", "w-2", "entry"];

beforeAll(async () => {
  await lab.up(["cp", ...WORKERS]);
  await lab.apply(await lab.file("lone", { groups: lab.groups(["cp"], WORKERS) }));
  await lab.kubectl(["cordon", "entry"]);
  await traffic.start("entry");
});
afterAll(async () => {
  await traffic.stop();
  await lab.down();
});

test("a worker is drained after the control plane's reboot, and no call goes to a pod that is gone", async () => {
  const reboot = async () => succeeded(await lab.garboard("reboot", "lone", "--yes", "--node", "cp", "--node", "w-1"));
  expect(await traffic.callsLostDuring(() => lab.withFirmware(reboot))).toBe(0);
});

const withApiFlag = (minutes) =>
  lab.file(
    "lone",
    { groups: lab.groups(["cp"], ["w-1", "entry"]) },
    {
      ...{ apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration" },
      apiServer: { extraArgs: { "event-ttl": `${minutes}m` } },
    },
  );

test("nor when one apply restarts the API server and removes a worker", async () => {
  const file = await withApiFlag(61);
  expect(await traffic.callsLostDuring(() => lab.apply(file))).toBe(0);
  expect(await lab.kubectl(["-n", "kube-system", "get", "services", "-o", "name"])).toBe("service/kube-dns\n");
  expect(
    JSON.stringify((await lab.get("pod", "-n", "kube-system", "kube-apiserver-cp")).metadata.labels),
  ).not.toContain("probe");
});

// A client's back-off grows with each outage. A node counts as lost after 50 seconds without a heartbeat.
test("the API server restarts three times in a row, and no node is taken for lost", async () => {
  const readySince = async () =>
    (await lab.get("nodes")).items.map(
      ({ status }) => status.conditions.find(({ type }) => type === "Ready").lastTransitionTime,
    );
  const before = await readySince();
  const lost = await traffic.callsLostDuring(async () => {
    for (const minutes of [62, 63, 64]) await lab.apply(await withApiFlag(minutes));
    await sleep(70_000);
  });
  expect({ lost, since: await readySince() }).toEqual({ lost: 0, since: before });
});
