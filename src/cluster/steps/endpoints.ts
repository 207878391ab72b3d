import { waitAtMost } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { messageOf } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { readyEndpoints } from "../../kube/endpoint-slices.ts";
import { controllerOf, isFinished, isLive, type Pod, podName, podPath } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import type { HostRecord } from "../../state/state.ts";
import { podsOn } from "./remove.ts";
import { type ClusterStep, hostStep } from "./runtime.ts";

// A drain leaves DaemonSets' pods, and Services lead to one that a shutdown or a reset kills until some time after it is
// dead. Deleted, it leaves them first, as in a rollout. It is not evicted: the node goes down whatever its budget says.

const STOPPED_WITHIN = 2 * 60_000;

/** Other pods need the node-critical ones, such as a pod network's agent, in order to stop. */
function mayGoEarly(pod: Pod): boolean {
  return (
    controllerOf(pod)?.kind === "DaemonSet" && isLive(pod) && pod.spec.priorityClassName !== "system-node-critical"
  );
}

/** Those of `all` that the step deletes. A headless Service balances no calls. Exporters of metrics have one. */
export async function servingDaemonPods(api: KubeClient, all: Pod[]): Promise<Pod[]> {
  const pods = all.filter(mayGoEarly);
  const serving = new Set<string | undefined>();
  for (const namespace of new Set(pods.map(({ metadata }) => metadata.namespace ?? ""))) {
    const endpoints = await readyEndpoints(api, namespace, "!service.kubernetes.io/headless");
    for (const { targetRef } of endpoints) serving.add(targetRef?.uid);
  }
  return pods.filter(({ metadata }) => serving.has(metadata.uid));
}

/** It goes on if the cluster's policy forbids this, since that costs only a few calls. */
async function tryDelete(api: KubeClient, control: StepControl, pod: Pod): Promise<boolean> {
  try {
    await api.delete(podPath(pod.metadata));
    return true;
  } catch (error) {
    control.signal.throwIfAborted();
    control.log(`${podName(pod)} stays in its Services until the node stops: ${messageOf(error)}`);
    return false;
  }
}

/**
 * The step that stops the node must follow at once, or the pods' replacements would be ready by then. For that reason,
 * leave the wait to a kubelet that stops its pods in order: it takes no new ones meanwhile.
 */
export function withdrawEndpoints(host: HostRecord, awaitsStop: boolean): ClusterStep {
  return hostStep(host, "endpoints", "take its DaemonSets' pods out of their Services", async (runtime, control) => {
    const api = await runtime.api();
    const deleted = new Set<string | undefined>();
    for (const pod of await servingDaemonPods(api, await podsOn(api, host.name))) {
      if (await tryDelete(api, control, pod)) deleted.add(pod.metadata.uid);
    }
    if (!awaitsStop || deleted.size === 0) return;
    await waitAtMost(control, STOPPED_WITHIN, async () => {
      const stopping = (await podsOn(api, host.name)).filter(
        (pod) => deleted.has(pod.metadata.uid) && !isFinished(pod),
      );
      return stopping.length > 0 ? `${formatList(stopping.map(podName))} to stop` : undefined;
    });
  });
}
