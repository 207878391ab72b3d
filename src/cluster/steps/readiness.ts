import { waitAtMost } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import type { KubeClient } from "../../kube/client.ts";
import { controllerOf, isLive, isReady, nodePath, type Pod, podName } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import type { HostRecord } from "../../state/state.ts";
import { kubeletStart } from "./probes.ts";
import { podsOn } from "./remove.ts";
import { type ClusterStep, hostStep } from "./runtime.ts";

// A restarted kubelet spreads its first probes over their period, and a pod is not ready from its first until all have passed.
// With a startup probe that takes another period. Disruption budgets do not see it coming, so the next node waits, or a
// Service could lose all its pods at once. Before its first probe even a broken pod is shown as ready, so the API alone
// cannot tell how far the kubelet is. Its counters of probes can, since they start afresh with it.

const READY_WITHIN = 2 * 60_000;
const REPORTED_WITHIN = 5000;

const COUNTER = /^prober_probe_total\{container="(.*?)",.*pod_uid="(.*?)",probe_type="(\w+)",result="(\w+)"/gm;

interface Container {
  name: string;
  readinessProbe?: { periodSeconds: number };
  startupProbe?: { periodSeconds: number };
}

/** What one kubelet has found so far. */
interface Probes {
  isServing(pod: Pod): boolean;
  /** Whether a probe of this container has run, and never passed. */
  fails(pod: Pod, container: string): boolean;
}

/** The containers with a probe of their readiness or startup, unless it is too rare to wait for. */
function probed({ spec }: Pod): Container[] {
  const { containers = [], initContainers = [] } = spec as { containers?: Container[]; initContainers?: Container[] };
  return [...containers, ...initContainers].filter(({ readinessProbe, startupProbe }) => {
    const probe = readinessProbe ?? startupProbe;
    return probe && probe.periodSeconds * 1000 <= READY_WITHIN;
  });
}

function daemonSetOf(pod: Pod): string | undefined {
  const owner = controllerOf(pod);
  return owner?.kind === "DaemonSet" ? `${pod.metadata.namespace}/${owner.name}` : undefined;
}

/** The kubelet has been running for at least `elapsed` milliseconds. */
function readProbes(metrics: string, elapsed: number): Probes {
  const results = new Set([...metrics.matchAll(COUNTER)].map((match) => match.slice(1).join()));
  const has = (pod: Pod, container: string, type: string, result: string): boolean =>
    results.has([container, pod.metadata.uid, type, result].join());
  const hasPassed = (pod: Pod, { name, readinessProbe, startupProbe }: Container): boolean => {
    if (readinessProbe) return has(pod, name, "Readiness", "successful");
    // A kubelet that remembers that the container has started never runs this probe again.
    const isPastDue = elapsed > (startupProbe?.periodSeconds ?? 0) * 1000 + REPORTED_WITHIN;
    return isPastDue || has(pod, name, "Startup", "successful");
  };
  return {
    // Readiness gates are not the kubelet's to open.
    isServing: (pod) =>
      !!pod.status.conditions?.some(({ type, status }) => type === "ContainersReady" && status === "True") &&
      probed(pod).every((container) => hasPassed(pod, container)),
    fails: (pod, name) =>
      ["Startup", "Readiness"].some((type) => has(pod, name, type, "failed") && !has(pod, name, type, "successful")),
  };
}

/** `missing` names what is still to come among the node's pods. */
function awaitServing(
  api: KubeClient,
  control: StepControl,
  node: string,
  missing: (pods: Pod[], probes: Probes) => string[],
): Promise<void> {
  const begun = performance.now();
  return waitAtMost(control, READY_WITHIN, async () => {
    // The counters come first, so that a pod's status is no older than the probe that vouches for it.
    const reply = await api
      .send({ method: "GET", path: `${nodePath(node)}/proxy/metrics/probes` })
      .catch(() => control.signal.throwIfAborted());
    const probes = readProbes(reply?.body ?? "", performance.now() - begun);
    const pods = (await podsOn(api, node)).filter((pod) => isLive(pod) && probed(pod).length > 0);
    const names = missing(pods, probes);
    return names.length > 0 ? `${formatList(names)} to be ready again` : undefined;
  });
}

/** `started` is the kubelet's start. Like the pod's times it is by the node's clock, so an interruption loses nothing. */
function isExpectedBack(pod: Pod, probes: Probes, started: number): boolean {
  const { startTime, containerStatuses = [], initContainerStatuses = [] } = pod.status;
  const isSince = (time: string | undefined): boolean => Date.parse(time ?? "") >= started;
  // On a busy node there is always a new pod that is not ready yet. A DaemonSet's stands for the one that it replaced.
  if (isSince(startTime) && daemonSetOf(pod) === undefined) return false;
  const isRunning = containerStatuses.length > 0 && containerStatuses.every(({ state }) => state?.running);
  // A container that has only just started may fail its first probes.
  const isBroken = [...containerStatuses, ...initContainerStatuses].some(
    ({ name, state }) => probes.fails(pod, name) && !isSince(state?.running?.startedAt),
  );
  return isRunning && !isBroken;
}

/** Follows a restart of the kubelet. Static pods have a step of their own. */
export function awaitPodsReady(host: HostRecord): ClusterStep {
  return hostStep(host, "pods-ready", "wait for its pods", async (runtime, control) => {
    const started = await kubeletStart(host, runtime, control);
    await awaitServing(await runtime.api(), control, host.name, (pods, probes) =>
      pods.filter((pod) => !probes.isServing(pod) && isExpectedBack(pod, probes, started)).map(podName),
    );
  });
}

/** The DaemonSets to wait for after the reboot of a node with these pods. Once that has begun, none of them may be ready. */
export function probedDaemonSets(pods: Pod[], isBegun: boolean): string[] {
  return pods
    .filter((pod) => probed(pod).length > 0 && (isBegun || isReady(pod)))
    .flatMap((pod) => daemonSetOf(pod) ?? []);
}

/** No drain moves their pods, and a shutdown ends them, so they are known by their DaemonSets. */
export function awaitDaemonPods(host: HostRecord, daemonSets: readonly string[]): ClusterStep {
  return hostStep(host, "pods-ready", "wait for its DaemonSets' pods", async (runtime, control) =>
    awaitServing(await runtime.api(), control, host.name, (pods, { isServing }) => {
      const back = new Set(pods.filter(isServing).map(daemonSetOf));
      return daemonSets.filter((name) => !back.has(name));
    }),
  );
}
