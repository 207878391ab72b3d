import { dig } from "../os/data.ts";
import type { KubeClient } from "./client.ts";
import type { KubeObject, Pod } from "./objects.ts";

// What the pods of a workload say about containers that do not stay up.

interface Ending {
  exitCode: number;
  reason?: string;
  message?: string;
}

export interface Container {
  name: string;
  ready: boolean;
  restartCount: number;
  state?: { waiting?: { reason?: string; message?: string }; running?: { startedAt: string }; terminated?: Ending };
  lastState?: { terminated?: Ending };
}

export interface Crash {
  pod: Pod;
  container: Container;
  ending: Ending;
}

interface Selector {
  matchLabels?: Record<string, string>;
  matchExpressions?: { key: string; operator: string; values?: string[] }[];
}

/** The pods of a workload, without those that are on their way out. A Pod is its own. */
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
  return pods.filter(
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
    const ending = state?.terminated ?? (state?.waiting && lastState?.terminated);
    // A server that exits with 0 is restarted like any other, whereas an init container is then done.
    const isDone = ending?.exitCode === 0 && !!state?.terminated;
    if (ending && !isDone) return { pod, container, ending };
  }
  return undefined;
}

/** The containers of a pod's spec that count as ready whenever they run. */
export function unprobedIn(spec: unknown): string[] {
  const containers = (dig(spec, "containers") ?? []) as { name: string; readinessProbe?: unknown }[];
  return containers.filter(({ readinessProbe }) => !readinessProbe).map(({ name }) => name);
}

/** A container that is between two crashes: it has had several, and has only just started again. */
export function relapseOf(pod: Pod, now = Date.now()): Crash | undefined {
  for (const container of containersOf(pod)) {
    const ending = container.lastState?.terminated;
    const isYoung = now - Date.parse(container.state?.running?.startedAt ?? "") < 10_000;
    // A reboot ends every container, for a reason that the runtime does not know.
    if (ending && ending.reason !== "Unknown" && isYoung && container.restartCount > 1)
      return { pod, container, ending };
  }
  return undefined;
}

export function describeCrash({ pod, container, ending }: Crash): string {
  const how =
    ending.reason === "OOMKilled"
      ? "runs out of memory"
      : ending.reason === "StartError"
        ? `cannot start: ${ending.message}`
        : `exits with status ${ending.exitCode}`;
  return `the container ${container.name} of the pod ${pod.metadata.name} ${how}`;
}

/** The last lines that it wrote, if its node can be asked. */
export async function logOf(api: KubeClient, { pod, container }: Crash): Promise<string | undefined> {
  const { namespace, name } = pod.metadata;
  const query = new URLSearchParams({ container: container.name, tailLines: "12", limitBytes: "4000" });
  const path = `/api/v1/namespaces/${namespace}/pods/${name}/log?${query}`;
  const reply = await api.send({ method: "GET", path }).catch(() => undefined);
  return (reply?.status === 200 && reply.body.trimEnd()) || undefined;
}
