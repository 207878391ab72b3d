import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError } from "../../errors.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { isReady, nodePath, type Pod } from "../../kube/objects.ts";
import { servicesAt } from "../../node/components/index.ts";
import { system } from "../../node/components/system.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, hostStep, type Runtime } from "./runtime.ts";

// Asks a node's kubelet, through the API server, whether its static pods are ready.

/** By now each static pod has answered on its port, so the kubelet's probes have little left to wait for. */
const READY_WITHIN = 90_000;
const CRASH_CHECK_EVERY = 2500;
const CRASH_LOOP = 2;

/** The daemons that a node needs to be Ready. They are in start order, so the first to crash is the cause and not a consequence. */
const ESSENTIAL_UNITS = servicesAt("host", "kubernetes", "network")
  .filter((service) => service !== system)
  .map(({ unit }) => unit);

/** Returns a check for a waiting step to call often. It throws, with the cause, once a unit of the node keeps restarting. */
export function watchForCrashes(host: HostRecord, runtime: Runtime, control: StepControl): () => Promise<void> {
  let checked = performance.now();
  let first: string[] | undefined;
  return async () => {
    if (performance.now() - checked < CRASH_CHECK_EVERY) return;
    checked = performance.now();
    const counts = await runtime.perform(
      host,
      { script: "verify", args: ["crashes", ...(first ?? ESSENTIAL_UNITS)] },
      control,
    );
    first ??= counts.split("\n").filter(Boolean);
  };
}

/** When the kubelet last started, in milliseconds by the host's clock. */
export async function kubeletStart(host: HostRecord, runtime: Runtime, control: StepControl): Promise<number> {
  return Number(await runtime.perform(host, { script: "started" }, control)) * 1000;
}

/** What the kubelet's probes last said of a pod. */
async function probeFailure(api: KubeClient, pod: string): Promise<string | undefined> {
  const events = await api.list<{ message?: string; lastTimestamp?: string }>("/api/v1/namespaces/kube-system/events", {
    fieldSelector: `involvedObject.name=${pod},reason=Unhealthy`,
  });
  return events
    .sort((a, b) => (a.lastTimestamp ?? "").localeCompare(b.lastTimestamp ?? ""))
    .at(-1)
    ?.message?.trim();
}

/** The kubelet's own list is used, because a mirror pod can still show the pod that was replaced. */
export function awaitProbes(host: HostRecord): ClusterStep {
  return hostStep(host, "probes", "pass the kubelet's probes", async (runtime, control) => {
    const verify = (...args: string[]): Promise<string> => runtime.perform(host, { script: "verify", args }, control);
    const staticPods = (await verify("begin")).split("\n").filter(Boolean);
    const path = `${nodePath(host.name)}/proxy/${staticPods.length > 0 ? "pods" : "healthz"}`;
    const end = performance.now() + READY_WITHIN;
    const checkUnits = watchForCrashes(host, runtime, control);
    const restartsAtFirst = new Map<string, number>();

    await waitUntil(control, async () => {
      await checkUnits();
      const api = await runtime.api();
      // A port that drops packets leaves the API server silent too, so the API is asked something else to tell them apart.
      const reply = await api.send({ method: "GET", path }).catch(async () => {
        await api.get(nodePath(host.name));
        return { status: 504, body: "no answer in time" };
      });
      const isLate = performance.now() > end;
      if (reply.status !== 200) {
        if (!isLate) return "the API server to reach the kubelet";
        throw new GarboardError("deadline", "the API server does not reach its kubelet", {
          log: /"message": ?"(.*?[^\\])"/.exec(reply.body)?.[1] ?? reply.body.trim(),
          hint: `port 10250 at ${host.nodeAddress} must be open to the control planes.`,
        });
      }
      const pods = staticPods.length > 0 ? (parse<{ items: Pod[] | null }>(reply, path).items ?? []) : [];
      for (const staticPod of staticPods) {
        const name = `${staticPod}-${host.name}`;
        const pod = pods.find(({ metadata }) => metadata.name === name && metadata.namespace === "kube-system");
        if (isReady(pod)) continue;
        const statuses = pod?.status.containerStatuses;
        const restarts = (statuses ?? []).reduce((sum, { restartCount }) => sum + restartCount, 0);
        if (statuses && !restartsAtFirst.has(name)) restartsAtFirst.set(name, restarts);
        if (restarts >= (restartsAtFirst.get(name) ?? restarts) + CRASH_LOOP) {
          await verify("static-pod", staticPod, `${staticPod} keeps stopping`);
        } else if (isLate) {
          const why = await probeFailure(api, name);
          await verify("static-pod", staticPod, `the kubelet does not find ${staticPod} ready${why ? `: ${why}` : ""}`);
        }
        return `${staticPod} to pass its probes`;
      }
      return undefined;
    });
  });
}
