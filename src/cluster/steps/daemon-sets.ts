import type { StepControl } from "../../engine/step.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listMetadata } from "../../kube/metadata.ts";
import { awaitedNode, type Metadata, type Pod, podPath } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import { awaitWatches } from "./watch-lag.ts";

// The DaemonSet controller does not act on a Node's deletion, only on that of the Node's pods. If its watch of Nodes is
// behind just then, as after an API server's restart, it makes new pods for that Node. They stay Pending, and their
// DaemonSets count as incomplete, until something else makes it look again. Deleting those pods does that.

interface DaemonSet {
  metadata: Metadata;
  status?: { desiredNumberScheduled?: number };
}

/** Those that want more pods than there are Nodes. Only one that runs on every node, as kube-proxy does, can show the lag. */
async function outdated(api: KubeClient): Promise<string[]> {
  const sets = await api.list<DaemonSet>("/apis/apps/v1/daemonsets");
  if (sets.length === 0) return [];
  const nodes = await listMetadata(api, "/api/v1/nodes");
  return sets
    .filter(({ status }) => (status?.desiredNumberScheduled ?? 0) > nodes.length)
    .map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
}

/** Call it once `node` has been deleted for good. */
export async function awaitDaemonSets(api: KubeClient, control: StepControl, node: string): Promise<void> {
  await awaitWatches(control, async () => {
    // Read first: once one has caught up, all have, and no pod that is deleted below comes back.
    const behind = await outdated(api);
    const unscheduled = await api.list<Pod>("/api/v1/pods", { fieldSelector: "spec.nodeName=" });
    for (const { metadata } of unscheduled.filter((pod) => awaitedNode(pod) === node)) {
      await api.delete(podPath(metadata));
    }
    return behind.length === 0 ? undefined : `${formatList(behind)} to notice that the Node is gone`;
  });
}
