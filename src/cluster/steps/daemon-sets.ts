import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listMetadata } from "../../kube/metadata.ts";
import { awaitedNode, type Metadata, type Pod } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import { CATCH_UP_WITHIN } from "./catch-up.ts";

// The DaemonSet controller does not act on a Node's deletion, only on that of the Node's pods. If its watch of Nodes is
// behind just then, as after an API server's restart, it makes new pods for that Node. They stay Pending, and their
// DaemonSets count as incomplete, until something else makes it look again. Deleting those pods does that.

interface DaemonSet {
  metadata: Metadata;
  status?: { desiredNumberScheduled?: number };
}

/** Those that want more pods than there are Nodes. */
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
  const end = performance.now() + CATCH_UP_WITHIN;
  const pending = async (): Promise<string | undefined> => {
    // Read first: once one has caught up, all have, and no pod that is deleted below comes back.
    const behind = await outdated(api);
    const unscheduled = await api.list<Pod>("/api/v1/pods", { fieldSelector: "spec.nodeName=" });
    for (const { metadata } of unscheduled.filter((pod) => awaitedNode(pod) === node)) {
      await api.delete(`/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}`);
    }
    if (behind.length === 0) return undefined;
    const reason = `${formatList(behind)} to notice that the Node is gone`;
    if (performance.now() < end) return reason;
    control.log(`no longer waiting for ${reason}`);
    return undefined;
  };
  await waitUntil(control, pending, 500);
}
