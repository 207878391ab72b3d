import type { KubeClient } from "../../kube/client.ts";
import { isReady, type NodeObject, nodePath, type Pod, podPath } from "../../kube/objects.ts";
import type { HostRecord } from "../../state/state.ts";
import { awaitCurrentServices } from "./catch-up.ts";
import { awaitDaemonSets } from "./daemon-sets.ts";
import { evictAll, isMovable } from "./evict.ts";
import { type ClusterStep, hostStep } from "./runtime.ts";

// Steps that take a node out of service, for a while or for good.

/** On a Node that garboard cordoned, so that it never uncordons one that somebody else did. */
export const CORDONED = "garboard/cordoned";

export function podsOn(api: KubeClient, node: string): Promise<Pod[]> {
  return api.list<Pod>("/api/v1/pods", { fieldSelector: `spec.nodeName=${node}` });
}

export function markLeaving(host: HostRecord): ClusterStep {
  return hostStep(host, "mark-leaving", "note the removal", ({ state }) =>
    state.updateHost(host.name, { leaving: true }),
  );
}

/** Only a kubelet can report that a pod has stopped, so without one the drain does not wait for that. */
export function drain(host: HostRecord, hasKubelet: boolean): ClusterStep {
  const step = hostStep(host, "drain", "drain the node", async (runtime, control) => {
    const api = await runtime.api();
    const live = await api.get<NodeObject>(nodePath(host.name));
    if (!live) return;
    if (!live.spec.unschedulable) {
      await api.patch(nodePath(host.name), {
        metadata: { annotations: { [CORDONED]: "" } },
        spec: { unschedulable: true },
      });
    }
    // The pods of a dead node serve nobody, and a budget that counts on them could never be met.
    if (!hasKubelet && !isReady(live)) return;
    // Like `kubectl drain`, it evicts only the pods that it finds at first. The replacement of one that tolerates the
    // cordon, as Calico's operator does, may come straight back, and would be evicted for ever.
    let first: Set<string | undefined> | undefined;
    const remaining = async (): Promise<Pod[]> => {
      const pods = (await podsOn(api, host.name)).filter(isMovable);
      first ??= new Set(pods.map(({ metadata }) => metadata.uid));
      return pods.filter(({ metadata }) => first?.has(metadata.uid));
    };
    const isServing = hasKubelet && isReady(live);
    if (isServing && (await remaining()).length > 0) await awaitCurrentServices(host, runtime, control);
    await evictAll(api, control, remaining, isServing);
  });
  return { ...step, deadline: 10 * 60_000 };
}

export async function liftCordon(api: KubeClient, name: string): Promise<void> {
  if ((await api.get<NodeObject>(nodePath(name)))?.metadata.annotations?.[CORDONED] === undefined) return;
  await api.patch(nodePath(name), { metadata: { annotations: { [CORDONED]: null } }, spec: { unschedulable: null } });
}

export function uncordon(host: HostRecord): ClusterStep {
  return hostStep(host, "uncordon", "let pods back on", async (runtime) => liftCordon(await runtime.api(), host.name));
}

/** Kubernetes would delete its pods too, but Services lead to them for a minute until it does. */
export async function deleteNode(api: KubeClient, name: string): Promise<void> {
  await api.delete(nodePath(name));
  for (const { metadata } of await podsOn(api, name)) {
    await api.delete(`${podPath(metadata)}?gracePeriodSeconds=0`);
  }
}

/** For a host that is about to register again. */
export function deleteNodeObject(host: HostRecord): ClusterStep {
  return hostStep(host, "delete-node", "delete the Node", async (runtime) =>
    deleteNode(await runtime.api(), host.name),
  );
}

export function deleteNodeForGood(host: HostRecord): ClusterStep {
  const step = deleteNodeObject(host);
  return {
    ...step,
    async run(runtime, control): Promise<void> {
      await step.run(runtime, control);
      await awaitDaemonSets(await runtime.api(), control, host.name);
    },
  };
}

export function forget(host: HostRecord): ClusterStep {
  return hostStep(host, "forget", "drop it from the state", ({ state }) => state.dropHost(host.name));
}
