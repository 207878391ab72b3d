import { PodWatch } from "../cluster/addons/ready.ts";
import { pause, retry } from "../engine/retry.ts";
import type { KubeClient } from "../kube/client.ts";
import { crashOf, logOf } from "../kube/crashes.ts";
import { controllerOf, isLive, isReady, type KubeObject } from "../kube/objects.ts";
import { countUnknownNodes, pendingOf, podProblemAmong } from "../kube/readiness.ts";
import { groupBy } from "../os/data.ts";
import { isFailing, isOwnedBy, type WholePod, workloadOf } from "./pods.ts";
import { standInReason } from "./stand-ins.ts";

// Which workloads are ready, and waiting until that no longer changes.

const KINDS = { deployments: "Deployment", statefulsets: "StatefulSet", daemonsets: "DaemonSet" };

export interface Workload {
  /** As `workloadOf` has it. */
  name: string;
  pods: WholePod[];
  /** Why it is not ready, if it is not. */
  pending: string | undefined;
  /** Its pods keep failing, or cannot be made. */
  isHopeless: boolean;
}

export async function listWorkloads(api: KubeClient): Promise<Map<string, KubeObject>> {
  const lists = Object.entries(KINDS).map(async ([plural, kind]) =>
    (await api.list<KubeObject>(`/apis/apps/v1/${plural}`)).map((item) => {
      const { namespace, name } = item.metadata;
      return [`${kind} ${namespace}/${name}`, { ...item, apiVersion: "apps/v1", kind }] as const;
    }),
  );
  return new Map((await Promise.all(lists)).flat());
}

/** Deployments, StatefulSets and DaemonSets, and the pods that have another controller or none. Jobs are left out. */
export async function readWorkloads(api: KubeClient, watch = new PodWatch()): Promise<Workload[]> {
  const [objects, all, unknown] = await Promise.all([
    listWorkloads(api),
    api.list<WholePod>("/api/v1/pods"),
    countUnknownNodes(api),
  ]);
  const byName = groupBy(
    all.filter((pod) => isLive(pod) && !isOwnedBy(pod, "Job")),
    workloadOf,
  );
  return [...new Set([...objects.keys(), ...byName.keys()])].map((name) => {
    const [object, pods = []] = [objects.get(name), byName.get(name)];
    const short = object ? pendingOf(object, unknown) : pods.every(isReady) ? undefined : "a pod is not ready";
    // A workload's own status lags behind its pods', and a container without a probe is ready until it crashes.
    const isEarly = pods.some((pod) => !standInReason(pod) && watch.isUnstable(pod));
    const pending =
      short || isEarly
        ? (podProblemAmong(pods.filter((pod) => !isReady(pod))) ?? short ?? "its containers keep restarting")
        : undefined;
    return {
      name,
      pods,
      pending,
      isHopeless: !!pending && (pods.some(isFailing) || /failed calling webhook|forbidden|denied/.test(short ?? "")),
    };
  });
}

export interface Settling {
  signal: AbortSignal;
  /** How long it goes on while no further pod becomes ready, in milliseconds. */
  patience: number;
  isAwaited(workload: Workload): boolean;
}

/** How long a workload must look hopeless, since its pods may have failed for a cause that has just passed. */
const HOPELESS_FOR = 12_000;

/** Waits until the awaited workloads are ready, or those that are left will not be. Resolves to all workloads. */
export async function settle(api: KubeClient, { signal, patience, isAwaited }: Settling): Promise<Workload[]> {
  const watch = new PodWatch();
  const seenReady = new Set<string | undefined>();
  let [progressed, hoped] = [performance.now(), performance.now()];
  for (;;) {
    const began = performance.now();
    const all = await retry(() => readWorkloads(api, watch), { signal, within: 60_000 });
    const pending = all.filter((one) => one.pending && isAwaited(one));
    const before = seenReady.size;
    for (const { metadata } of all.flatMap(({ pods }) => pods).filter(isReady)) seenReady.add(metadata.uid);
    const now = performance.now();
    if (seenReady.size > before) progressed = now;
    if (pending.some(({ isHopeless }) => !isHopeless)) hoped = now;
    if (pending.length === 0 || now - hoped > HOPELESS_FOR || now - progressed > patience) return all;
    // A large cluster's pods take a while to list, and must leave the machine time for the pods themselves.
    await pause(Math.max(500, 2 * (now - began)), signal);
  }
}

export async function logOfCrash(api: KubeClient, { pods }: Workload): Promise<string | undefined> {
  const crash = pods.map(crashOf).find(Boolean);
  return crash && logOf(api, crash);
}

export function isBare({ pods }: Workload): boolean {
  return pods.length > 0 && pods.every((pod) => !controllerOf(pod));
}
