import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import {
  controllerOf,
  isFinished,
  isMirror,
  isReady,
  isUnschedulable,
  type Pod,
  podName,
  podPath,
} from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";

/** How long the replacement of one pod may hold up the next of the same workload. */
const REPLACEMENT_TIMEOUT = 60_000;
/**
 * A pod that is unschedulable at first may be waiting for the node that was uncordoned just before. The scheduler tries it
 * again within 10 s, and after a reboot may first wait 15 s for its own lease.
 */
const RESCHEDULING_TIMEOUT = 30_000;

/** Those that a drain moves: all but DaemonSets' pods, static pods and finished ones. */
export function isMovable(pod: Pod): boolean {
  return controllerOf(pod)?.kind !== "DaemonSet" && !isMirror(pod) && !isFinished(pod);
}

function isStartingOrStopping(pod: Pod): boolean {
  return !isFinished(pod) && (pod.metadata.deletionTimestamp !== undefined || (!isReady(pod) && !isUnschedulable(pod)));
}

/**
 * Evicts, so that disruption budgets hold, until `select` finds no pod. A workload's pods go one at a time even without
 * a budget. Without `awaitsStop`, as on a node with no kubelet, a pod counts as gone once it is evicted.
 */
export function evictAll(
  api: KubeClient,
  control: StepControl,
  select: () => Promise<Pod[]>,
  awaitsStop: boolean,
): Promise<void> {
  const started = performance.now();
  const lastEviction = new Map<string, number>();
  // After an eviction, it is the replacement that has nowhere to go.
  const mayGetNode = (pod: Pod): boolean =>
    isUnschedulable(pod) &&
    !lastEviction.has(controllerOf(pod)?.uid ?? "") &&
    performance.now() - started < RESCHEDULING_TIMEOUT;

  const pending = async (): Promise<string | undefined> => {
    const pods = await select();
    const busy = new Set<string | undefined>();
    for (const namespace of new Set(awaitsStop ? pods.map(({ metadata }) => metadata.namespace) : [])) {
      for (const pod of await api.list<Pod>(`/api/v1/namespaces/${namespace}/pods`)) {
        if (isStartingOrStopping(pod) || mayGetNode(pod)) busy.add(controllerOf(pod)?.uid);
      }
    }
    const blocked: string[] = [];
    const stopping: string[] = [];
    for (const pod of pods) {
      const { name, namespace, uid, deletionTimestamp } = pod.metadata;
      const owner = controllerOf(pod)?.uid;
      const waits =
        owner &&
        isReady(pod) &&
        busy.has(owner) &&
        performance.now() - (lastEviction.get(owner) ?? started) < REPLACEMENT_TIMEOUT;
      const path = `${podPath(pod.metadata)}/eviction`;
      // A StatefulSet's next pod has the same name.
      const body = {
        apiVersion: "policy/v1",
        kind: "Eviction",
        metadata: { name, namespace },
        deleteOptions: { preconditions: { uid } },
      };
      const reply = deletionTimestamp || waits ? undefined : await api.send({ method: "POST", path, body });
      if (reply && ![404, 409, 429].includes(reply.status)) {
        parse(reply, path);
        if (awaitsStop) busy.add(owner);
        lastEviction.set(owner ?? "", performance.now());
      }
      (reply?.status === 429 ? blocked : stopping).push(podName(pod));
    }
    if (blocked.length > 0) return `the disruption budget of ${formatList(blocked)}`;
    return awaitsStop && stopping.length > 0 ? `${formatList(stopping)} to stop` : undefined;
  };
  return waitUntil(control, pending, 500);
}
