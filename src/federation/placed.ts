import type { Owner } from "../kube/apply/index.ts";
import type { KubeClient } from "../kube/client.ts";
import { type Collection, discover } from "../kube/kinds.ts";
import type { Metadata } from "../kube/objects.ts";
import { ANNOTATION, LABEL, MANAGER, splitResource } from "./names.ts";

// How the objects that placements create are recognised, by the controller and when a member leaves.

export function placementOwner(federation: string): Owner {
  return {
    id: federation,
    fieldManager: MANAGER,
    label: LABEL.placed,
    identity: ANNOTATION.identity,
    annotations: [ANNOTATION.placement, ANNOTATION.epoch],
  };
}

/** The epoch of the leader that last wrote the object. */
export function epochOn({ annotations }: Metadata): number {
  return Number(/^\d{1,9}$/.exec(annotations?.[ANNOTATION.epoch] ?? "")?.[0] ?? 0);
}

/** Those of the resources that the cluster serves. */
export async function placeableKinds(api: KubeClient, resources: readonly string[]): Promise<Collection[]> {
  const groups = new Set(resources.map((resource) => splitResource(resource).group));
  return (await discover(api, (group) => groups.has(group))).filter(({ resource }) => resources.includes(resource));
}
