import type { KubeClient } from "../../kube/client.ts";
import { podPath } from "../../kube/objects.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import type { PodSummary } from "./view.ts";

// Plays the kubelets of the Nodes that have no machine. Budgets, spreading and the room for evicted pods are then production's.

const AT_ONCE = 8;

export async function renewLeases(api: KubeClient, nodes: string[]): Promise<void> {
  await mapAtOnce(AT_ONCE, nodes, (name) =>
    api.apply({
      apiVersion: "coordination.k8s.io/v1",
      kind: "Lease",
      metadata: { name, namespace: "kube-node-lease" },
      spec: {
        holderIdentity: name,
        leaseDurationSeconds: 40,
        renewTime: new Date().toISOString().replace("Z", "000Z"),
      },
    }),
  );
}

/** Their pods start and stop at once. */
export async function runPods(api: KubeClient, pods: PodSummary[], nodes: string[]): Promise<void> {
  const isLeftOut = new Set(nodes);
  const isDue = ({ node, metadata, isPending, isReady, isLive, staysUnready }: PodSummary): boolean =>
    isLeftOut.has(node) && (!!metadata.deletionTimestamp || (isPending && isLive && !isReady && !staysUnready));
  await mapAtOnce(AT_ONCE, pods.filter(isDue), async ({ metadata, isJob }) => {
    const path = podPath(metadata);
    if (metadata.deletionTimestamp) return api.delete(`${path}?gracePeriodSeconds=0`);
    const lastTransitionTime = new Date().toISOString().replace(/\.\d+/, "");
    const conditions = ["Initialized", "ContainersReady", "Ready"].map((type) => ({
      type,
      status: "True",
      lastTransitionTime,
    }));
    const body = { status: isJob ? { phase: "Succeeded" } : { phase: "Running", conditions } };
    // A pod that has gone meanwhile is no failure.
    await api.send({ method: "PATCH", path: `${path}/status`, body, type: "application/strategic-merge-patch+json" });
  });
}
