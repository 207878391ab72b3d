import { type KubeClient, parse } from "../kube/client.ts";
import { type Collection, discover, pathIn } from "../kube/kinds.ts";
import type { KubeObject, Metadata } from "../kube/objects.ts";
import { METADATA } from "../kube/watch.ts";
import { ANNOTATION, LABEL, splitResource } from "./names.ts";

// How placed objects are known, and how they are given up. The controller and a leaving member share this.

export type Place = Pick<Metadata, "namespace" | "name">;

export function identityOf(federation: string, { resource }: Collection, { namespace = "", name }: Place): string {
  return [federation, resource, namespace, name].join("/");
}

export function isPlaced(federation: string, kind: Collection, metadata: Metadata): boolean {
  return metadata.annotations?.[ANNOTATION.identity] === identityOf(federation, kind, metadata);
}

export function epochOn({ annotations }: Metadata): number {
  return Number(/^\d{1,9}$/.exec(annotations?.[ANNOTATION.epoch] ?? "")?.[0] ?? 0);
}

/** Those of the resources that the cluster has. */
export async function placeableKinds(api: KubeClient, resources: readonly string[]): Promise<Collection[]> {
  const groups = new Set(resources.map((resource) => splitResource(resource).group));
  return (await discover(api, (group) => groups.has(group))).filter(({ resource }) => resources.includes(resource));
}

/** Deletes the object, provided that it is as it was seen. */
export async function deleteSeen(api: KubeClient, kind: Collection, metadata: Metadata): Promise<void> {
  const { uid, resourceVersion } = metadata;
  const path = pathIn(kind, metadata);
  const body = { propagationPolicy: "Background", preconditions: { uid, resourceVersion } };
  const reply = await api.send({ method: "DELETE", path, body });
  if (reply.status !== 404) parse(reply, path);
}

/** Deleting one of these would erase data that no placement can bring back. */
export function holdsData({ resource }: Collection): boolean {
  return resource === "persistentvolumeclaims" || resource === "persistentvolumes";
}

/** Stops managing the object, provided that it is as it was seen. It keeps its identity, so a placement can take it back. */
export function setAside(api: KubeClient, kind: Collection, metadata: Metadata): Promise<void> {
  const { resourceVersion } = metadata;
  return api.patch(pathIn(kind, metadata), { metadata: { resourceVersion, labels: { [LABEL.placed]: null } } });
}

/** Takes our marks off the object, provided that it is as it was seen. */
export function release(api: KubeClient, kind: Collection, metadata: Metadata): Promise<void> {
  const annotations = { [ANNOTATION.identity]: null, [ANNOTATION.placement]: null, [ANNOTATION.epoch]: null };
  const { resourceVersion } = metadata;
  return api.patch(pathIn(kind, metadata), {
    metadata: { resourceVersion, labels: { [LABEL.placed]: null }, annotations },
  });
}

const MADE_BY_KUBERNETES =
  /^(events(\.events\.k8s\.io)?\/|endpoints\/|serviceaccounts\/default$|configmaps\/kube-root-ca\.crt$)/;

/** Whether deleting a namespace would take with it anything that is not going already. */
export async function isInhabited(api: KubeClient, namespace: string): Promise<boolean> {
  // Metrics are not stored, and their server is often down.
  for (const kind of await discover(api, (group) => !group.endsWith("metrics.k8s.io"))) {
    if (!kind.namespaced) continue;
    const path = pathIn(kind, { namespace });
    const reply = await api.send({ method: "GET", path, accept: METADATA.replace(";g=", "List;g=") });
    const stays = ({ metadata: { name, ownerReferences, deletionTimestamp } }: KubeObject): boolean =>
      !deletionTimestamp && !ownerReferences?.length && !MADE_BY_KUBERNETES.test(`${kind.resource}/${name}`);
    if (parse<{ items: KubeObject[] | null }>(reply, path).items?.some(stays)) return true;
  }
  return false;
}
