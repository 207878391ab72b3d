import { waitUntil } from "../../engine/retry.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { nodePath, type Pod } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import type { HostRecord } from "../../state/ledger.ts";
import { type ClusterStep, hostStep } from "./runtime.ts";

// Steps that take a worker out of the cluster.

/** The pods that a drain moves: all but DaemonSets' pods, static pods and finished ones. */
export async function movablePods(api: KubeClient, node: string): Promise<Pod[]> {
  const pods = await api.list<Pod>("/api/v1/pods", { fieldSelector: `spec.nodeName=${node}` });
  return pods.filter(
    ({ metadata, status }) =>
      !metadata.ownerReferences?.some(({ kind }) => kind === "DaemonSet" || kind === "Node") &&
      !["Succeeded", "Failed"].includes(status.phase ?? ""),
  );
}

export function markLeaving(host: HostRecord): ClusterStep {
  return hostStep(host, "mark-leaving", "note the removal", ({ ledger }) =>
    ledger.updateHost(host.name, { leaving: true }),
  );
}

/** Evicts, so that disruption budgets hold. Pods on a dead host can never confirm that they have stopped. */
export function drain(host: HostRecord, isAlive: boolean): ClusterStep {
  const step = hostStep(host, "drain", "drain the node", async (runtime, control) => {
    const api = await runtime.api();
    if (!(await api.get(nodePath(host.name)))) return;
    await api.patch(nodePath(host.name), { spec: { unschedulable: true } });
    const pending = async (): Promise<string | undefined> => {
      const blocked: string[] = [];
      const stopping: string[] = [];
      for (const { metadata } of await movablePods(api, host.name)) {
        const { name, namespace } = metadata;
        const path = `/api/v1/namespaces/${namespace}/pods/${name}/eviction`;
        const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } };
        const reply = metadata.deletionTimestamp ? undefined : await api.send({ method: "POST", path, body });
        if (reply && ![404, 429].includes(reply.status)) parse(reply, path);
        (reply?.status === 429 ? blocked : stopping).push(`${namespace}/${name}`);
      }
      if (blocked.length > 0) return `the disruption budget of ${formatList(blocked)}`;
      return isAlive && stopping.length > 0 ? `${formatList(stopping)} to stop` : undefined;
    };
    await waitUntil(control, pending, 500);
  });
  return { ...step, deadline: 10 * 60_000 };
}

export function deleteNodeObject(host: HostRecord): ClusterStep {
  return hostStep(host, "delete-node", "delete the Node", async (runtime) =>
    (await runtime.api()).delete(nodePath(host.name)),
  );
}

export function forget(host: HostRecord): ClusterStep {
  return hostStep(host, "forget", "drop it from the state", ({ ledger }) => ledger.dropHost(host.name));
}
