import { expect, test, vi } from "vitest";
import { awaitDaemonPods, awaitPodsReady, probedDaemonSets } from "../../src/cluster/steps/readiness.ts";

// Which pods hold up a rolling update. test/soak/readiness.test.js has real kubelets.

const STARTED = 1_900_000_000;
const time = (offset) => new Date((STARTED + offset) * 1000).toISOString();

/** `started` is for the pod and `running` for its container, in seconds from the kubelet's start. */
function pod(
  name,
  { ready = true, started = -200, running = started, kind = "ReplicaSet", probe = "readinessProbe" } = {},
) {
  const state = running === null ? { waiting: {} } : { running: { startedAt: time(running) } };
  return {
    metadata: { name, namespace: "shop", uid: `uid-${name}`, ownerReferences: [{ kind, name, controller: true }] },
    spec: { containers: [{ name: "main", [probe]: { periodSeconds: 30 } }] },
    status: {
      startTime: time(started),
      conditions: ["Ready", "ContainersReady"].map((type) => ({ type, status: ready ? "True" : "False" })),
      containerStatuses: [{ name: "main", state }],
    },
  };
}

const counter = (name, type = "Readiness", result = "successful") =>
  `prober_probe_total{container="main",namespace="shop",pod="${name}",pod_uid="uid-${name}",probe_type="${type}",result="${result}"} 1\n`;

/** What the step waits for, `elapsed` milliseconds after it began. */
async function look(step, pods, counters = "", elapsed = 0) {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const stop = new AbortController();
  const seen = {};
  const control = {
    signal: stop.signal,
    log: (line) => Object.assign(seen, { logged: line }),
    waiting: (reason) => stop.abort(Object.assign(seen, { awaited: reason })),
  };
  const send = async () => {
    clock.mockReturnValue(elapsed);
    if (counters instanceof Error) throw counters;
    return { status: 200, body: counters };
  };
  const runtime = { perform: async () => `${STARTED}\n`, api: async () => ({ send, list: async () => pods }) };
  await step.run(runtime, control).catch((error) => expect(error).toBe(seen));
  clock.mockRestore();
  return seen;
}

const afterRestart = (...args) => look(awaitPodsReady({ name: "w" }), ...args);
const AWAITED = { awaited: "shop/a to be ready again" };

test.each([
  ["is shown as ready, but has not been probed", pod("a"), ""],
  ["has failed once and then passed", pod("a", { ready: false }), counter("a", "Readiness", "failed") + counter("a")],
  ["was restarted too, and is starting", pod("a", { ready: false, running: 0 }), counter("a", "Readiness", "failed")],
  ["has only passed its liveness probe", pod("a"), counter("a", "Liveness") + counter("b")],
  ["has passed, but is not shown as ready yet", pod("a", { ready: false }), counter("a")],
  ["has a startup probe that has not run", pod("a", { probe: "startupProbe" }), ""],
  ["replaces a DaemonSet's", pod("a", { ready: false, started: 2, kind: "DaemonSet" }), ""],
  ["is on a kubelet that does not answer", pod("a"), new Error("no answer")],
])("after a kubelet's restart, a pod is waited for that %s", async (_, one, counters) => {
  expect(await afterRestart([one], counters)).toEqual(AWAITED);
});

test.each([
  ["has passed and is ready", pod("a"), counter("a")],
  ["has passed its only probe, for startup", pod("a", { probe: "startupProbe" }), counter("a", "Startup")],
  ["has been running, and fails its probe", pod("a", { ready: false }), counter("a", "Readiness", "failed")],
  ["never got through its startup", pod("a", { ready: false }), counter("a", "Startup", "failed")],
  ["is not running", pod("a", { ready: false, running: null }), ""],
  ["is new", pod("a", { ready: false, started: 2 }), ""],
  ["has no probe of its readiness", pod("a", { probe: "livenessProbe" }), ""],
  [
    "is probed once an hour",
    { ...pod("a"), spec: { containers: [{ name: "main", readinessProbe: { periodSeconds: 3600 } }] } },
    "",
  ],
  [
    "is static",
    { ...pod("a"), metadata: { ...pod("a").metadata, annotations: { "kubernetes.io/config.mirror": "1" } } },
    "",
  ],
  ["has finished", { ...pod("a"), status: { ...pod("a", { ready: false }).status, phase: "Failed" } }, ""],
])("but none that %s", async (_, one, counters) => {
  expect(await afterRestart([one], counters)).toEqual({});
});

test("a sidecar's probe counts too", async () => {
  const one = pod("a");
  one.spec.initContainers = [{ name: "proxy", readinessProbe: { periodSeconds: 10 } }];
  expect(await afterRestart([one], counter("a"))).toEqual(AWAITED);
});

test("a startup probe need not run again, and a pod that stays away holds up the rest for two minutes", async () => {
  expect(await afterRestart([pod("a", { probe: "startupProbe" })], "", 31_000)).toEqual(AWAITED);
  expect(await afterRestart([pod("a", { probe: "startupProbe" })], "", 36_000)).toEqual({});
  expect(await afterRestart([pod("a")], "", 119_000)).toEqual(AWAITED);
  expect(await afterRestart([pod("a")], "", 121_000)).toEqual({ logged: `no longer waiting for ${AWAITED.awaited}` });
});

test("a reboot waits for the DaemonSets that were ready there, also while they have no pod", async () => {
  const [a, broken] = [pod("a", { kind: "DaemonSet" }), pod("b", { kind: "DaemonSet", ready: false })];
  const pods = [a, broken, pod("c"), pod("d", { kind: "DaemonSet", probe: "livenessProbe" })];
  expect(probedDaemonSets(pods, false)).toEqual(["shop/a"]);
  expect(probedDaemonSets(pods, true)).toEqual(["shop/a", "shop/b"]);
  const step = awaitDaemonPods({ name: "w" }, ["shop/a"]);
  expect(await look(step, [])).toEqual(AWAITED);
  expect(await look(step, [a])).toEqual(AWAITED);
  expect(await look(step, [a, broken], counter("a"))).toEqual({});
});
