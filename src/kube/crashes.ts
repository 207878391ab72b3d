import { dig } from "../os/data.ts";
import type { KubeClient } from "./client.ts";
import { isFinished, type KubeObject, type Pod, podPath } from "./objects.ts";

// What the pods of a workload say about containers that do not stay up.

interface Termination {
  exitCode: number;
  reason?: string;
  message?: string;
}

export interface Container {
  name: string;
  ready: boolean;
  restartCount: number;
  state?: {
    waiting?: { reason?: string; message?: string };
    running?: { startedAt: string };
    terminated?: Termination;
  };
  lastState?: { terminated?: Termination };
}

export interface Crash {
  pod: Pod;
  container: Container;
  termination: Termination;
}

interface Selector {
  matchLabels?: Record<string, string>;
  matchExpressions?: { key: string; operator: string; values?: string[] }[];
}

/** The pods of a workload, without those that are terminating. For a Pod, the pod itself. */
export async function podsOf(api: KubeClient, object: KubeObject): Promise<Pod[]> {
  if (object.apiVersion === "v1" && object.kind === "Pod") return [object as unknown as Pod];
  const { matchLabels = {}, matchExpressions = [] } = (dig(object, "spec", "selector") ?? {}) as Selector;
  if (!/^(apps|batch)\//.test(object.apiVersion)) return [];
  const terms = [
    ...Object.entries(matchLabels).map((pair) => pair.join("=")),
    ...matchExpressions.map(({ key, operator, values }) =>
      values?.length
        ? `${key} ${operator.toLowerCase()} (${values.join()})`
        : `${operator === "Exists" ? "" : "!"}${key}`,
    ),
  ];
  if (terms.length === 0) return [];
  const pods = await api.list<Pod>(`/api/v1/namespaces/${object.metadata.namespace}/pods`, {
    labelSelector: terms.join(),
  });
  // A chart's Jobs often carry the labels of its Deployment.
  const owner = object.kind === "Deployment" ? "ReplicaSet" : object.kind;
  // A server's pod is finished only by an eviction or its host's shutdown, and is replaced.
  return pods
    .filter((pod) => owner === "Job" || !isFinished(pod))
    .filter(
      ({ metadata }) => !metadata.deletionTimestamp && metadata.ownerReferences?.some(({ kind }) => kind === owner),
    );
}

export function containersOf({ status }: Pod): Container[] {
  return [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])] as Container[];
}

/** A container of the pod that has ended, and is not running again yet. */
export function crashOf(pod: Pod): Crash | undefined {
  if (pod.status.phase === "Succeeded") return undefined;
  for (const container of containersOf(pod)) {
    const { state, lastState } = container;
    const termination = state?.terminated ?? (state?.waiting && lastState?.terminated);
    // A server that exits with 0 is restarted like any other, whereas an init container is then done.
    const isDone = termination?.exitCode === 0 && !!state?.terminated;
    if (termination && !isDone) return { pod, container, termination };
  }
  return undefined;
}

/** The containers of a pod's spec that count as ready whenever they run. */
export function unprobedIn(spec: unknown): string[] {
  const containers = (dig(spec, "containers") ?? []) as { name: string; readinessProbe?: unknown }[];
  return containers.filter(({ readinessProbe }) => !readinessProbe).map(({ name }) => name);
}

/** A container in a crash loop that is running at the moment: it has crashed several times, and has just restarted. */
export function recentCrashOf(pod: Pod, now = Date.now()): Crash | undefined {
  for (const container of containersOf(pod)) {
    const termination = container.lastState?.terminated;
    const isYoung = now - Date.parse(container.state?.running?.startedAt ?? "") < 10_000;
    // The reason Unknown means that the node was rebooted, which is no crash.
    if (termination && termination.reason !== "Unknown" && isYoung && container.restartCount > 1)
      return { pod, container, termination };
  }
  return undefined;
}

export function describeCrash({ pod, container, termination }: Crash): string {
  const how =
    termination.reason === "OOMKilled"
      ? "runs out of memory"
      : termination.reason === "StartError"
        ? `cannot start: ${termination.message}`
        : `exits with status ${termination.exitCode}`;
  return `the container ${container.name} of the pod ${pod.metadata.name} ${how}`;
}

/** The end of the crashed container's log, if its kubelet can be reached. */
export async function logOf(api: KubeClient, { pod, container }: Crash): Promise<string | undefined> {
  const query = new URLSearchParams({ container: container.name, tailLines: "12", limitBytes: "4000" });
  const path = `${podPath(pod.metadata)}/log?${query}`;
  const reply = await api.send({ method: "GET", path }).catch(() => undefined);
  return (reply?.status === 200 && reply.body.trimEnd()) || undefined;
}
