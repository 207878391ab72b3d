import type { Problem } from "../../errors.ts";
import { isControlPlane, ownRegistry } from "../../spec/cluster.ts";
import { isAsFound } from "../adopted.ts";
import type { Roster } from "../identify.ts";
import { type Intent, variantFor } from "../intent.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { isReachable, type ReachableNode, startsAfresh } from "../world.ts";
import type { Found } from "./found.ts";
import { afterCopy, guardTakeOver } from "./guard.ts";

// A restore takes every adopted node over. Its first round removes the manifests, so they are compared before that.

function adoptedIn({ nodes }: Roster): ReachableNode[] {
  return nodes.filter(isReachable).filter((node) => isAsFound(node) && !startsAfresh(node));
}

export function guardRestoredNodes(intent: Intent, roster: Roster, found: Record<string, Found> = {}): Problem[] {
  const { file, image, record, keys, content } = intent;
  const { cluster } = file;
  const controlPlanes = roster.nodes.filter(isControlPlane);
  const seededHosts = ownRegistry(cluster) ? intent.seededHosts : [];
  const shared = { cluster, clusterId: record.id, keys, content, controlPlanes, seededHosts };
  const nodes = adoptedIn(roster).map((node) => {
    const { facts, settings } = node;
    const input = { ...shared, variant: variantFor(image, facts.architecture), node, settings, quirks: facts };
    return { node, input, found: found[node.machineId] };
  });
  return guardTakeOver(file, nodes, record);
}

export function afterCopies(roster: Roster, steps: ClusterStep[]): ClusterStep[] {
  return adoptedIn(roster)
    .filter(isControlPlane)
    .reduce((all, node) => afterCopy(node, all), steps);
}
