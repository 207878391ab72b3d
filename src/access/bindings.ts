import { randomBytes } from "node:crypto";
import { type KubeClient, parse } from "../kube/client.ts";
import type { KubeObject } from "../kube/objects.ts";
import { OIDC_PREFIX } from "../spec/access.ts";
import type { Grant } from "../state/grants.ts";

// In the cluster, a grant is nothing but RBAC bindings. A person's certificate has a name that no other grant will ever
// have, and no group, so it is worthless once they are gone, and there is no credential in the cluster to read or mint.

const API_GROUP = "rbac.authorization.k8s.io";
export const RBAC = `/apis/${API_GROUP}/v1`;

const LABEL = "garboard/grant";
const ANNOTATIONS = { created: "garboard/created", expires: "garboard/expires", ca: "garboard/ca" } as const;

export interface Subject {
  kind: string;
  name: string;
}

export interface Binding extends Pick<KubeObject, "metadata"> {
  roleRef: { name: string };
  subjects?: Subject[];
}

export type Identity = Pick<Grant, "id" | "user" | "group">;

export function newId(): string {
  return randomBytes(8).toString("hex");
}

/** assets/steps/end-grants.sh knows this name too. */
function bindingName({ id }: Pick<Grant, "id">): string {
  return `garboard:grant:${id}`;
}

export function subjectOf({ id, user, group }: Identity): Subject {
  return user === undefined
    ? { kind: "Group", name: `${OIDC_PREFIX}${group}` }
    : { kind: "User", name: `garboard:${user}:${id}` };
}

/** Whoever administers a namespace can write a binding with another grant's id, so the id alone is not enough. */
export function keyOf(grant: Identity): string {
  return `${grant.id} ${subjectOf(grant).name}`;
}

/** The users of grants that these bindings name, whoever wrote the bindings. */
export function usersIn(bindings: readonly Binding[]): Identity[] {
  return bindings.flatMap(({ subjects = [] }) =>
    subjects.flatMap(({ kind, name }) => {
      const [, user, id] = /^garboard:(.+):([0-9a-f]{16})$/s.exec(name) ?? [];
      return kind === "User" && id ? [{ id, user }] : [];
    }),
  );
}

export function hasExpired({ expires }: Grant, now: number): boolean {
  return expires !== undefined && Date.parse(expires) <= now;
}

export function bindingsOf(grant: Grant): (KubeObject & Binding)[] {
  const annotations = {
    [ANNOTATIONS.created]: grant.created,
    ...(grant.expires && { [ANNOTATIONS.expires]: grant.expires }),
    ...(grant.ca && { [ANNOTATIONS.ca]: grant.ca }),
  };
  const metadata = { name: bindingName(grant), labels: { [LABEL]: grant.id }, annotations };
  const body = {
    apiVersion: `${API_GROUP}/v1`,
    roleRef: { apiGroup: API_GROUP, kind: "ClusterRole", name: grant.role },
    subjects: [{ apiGroup: API_GROUP, ...subjectOf(grant) }],
  };
  if (grant.namespaces.length === 0) return [{ ...body, kind: "ClusterRoleBinding", metadata }];
  return grant.namespaces.map((namespace) => ({ ...body, kind: "RoleBinding", metadata: { ...metadata, namespace } }));
}

/** The part of a grant that one binding is, or undefined for any other binding. */
export function grantIn({ metadata, roleRef, subjects = [] }: Binding): Grant | undefined {
  const { name, namespace, labels, annotations = {} } = metadata;
  const id = labels?.[LABEL];
  if (id === undefined || name !== bindingName({ id })) return undefined;
  const holder = subjects
    .flatMap((subject) => {
      const user = subject.name.slice("garboard:".length, -id.length - 1);
      const readings = [{ user }, { group: subject.name.slice(OIDC_PREFIX.length) }];
      return readings.filter((one) => isSame(subjectOf({ id, ...one }), subject));
    })
    .at(0);
  return (
    holder && {
      ...{ id, ...holder, role: roleRef.name, namespaces: namespace ? [namespace] : [] },
      created: annotations[ANNOTATIONS.created] ?? metadata.creationTimestamp ?? "",
      expires: annotations[ANNOTATIONS.expires],
      ca: annotations[ANNOTATIONS.ca],
    }
  );
}

/** Oldest first. */
export function grantsIn(bindings: readonly Binding[]): Grant[] {
  const found = new Map<string, Grant>();
  for (const grant of bindings.flatMap((binding) => grantIn(binding) ?? [])) {
    const key = `${keyOf(grant)} ${grant.role} ${grant.namespaces.length}`;
    const first = found.get(key);
    if (first) first.namespaces.push(...grant.namespaces);
    else found.set(key, grant);
  }
  return [...found.values()].sort((a, b) => a.created.localeCompare(b.created));
}

function isSame(a: Subject, b: Subject): boolean {
  return a.kind === b.kind && a.name === b.name;
}

export function describeBinding({ metadata: { name, namespace } }: Binding): string {
  return namespace ? `RoleBinding ${namespace}/${name}` : `ClusterRoleBinding ${name}`;
}

function pathOf({ metadata: { name, namespace } }: Binding): string {
  const collection = namespace ? `namespaces/${namespace}/rolebindings` : "clusterrolebindings";
  return `${RBAC}/${collection}/${encodeURIComponent(name)}`;
}

export async function listBindings(api: KubeClient): Promise<Binding[]> {
  const kinds = ["clusterrolebindings", "rolebindings"];
  return (await Promise.all(kinds.map((kind) => api.list<Binding>(`${RBAC}/${kind}`)))).flat();
}

/** Resolves to false if the binding is gone. If it has changed since it was read, the error is transient. */
async function patch(
  api: KubeClient,
  binding: Binding,
  { metadata, ...rest }: Record<string, object>,
): Promise<boolean> {
  const body = { ...rest, metadata: { ...metadata, resourceVersion: binding.metadata.resourceVersion } };
  const path = pathOf(binding);
  const reply = await api.send({ method: "PATCH", path, body, type: "application/merge-patch+json" });
  if (reply.status !== 404) parse(reply, path);
  return reply.status !== 404;
}

/** It never makes a binding, so it cannot undo a revocation that came just before. */
export function extendBinding(api: KubeClient, binding: Binding, expires: string): Promise<boolean> {
  return patch(api, binding, { metadata: { annotations: { [ANNOTATIONS.expires]: expires } } });
}

/** The subjects go first, since a finalizer would keep a deleted binding in force. */
export async function deleteBinding(api: KubeClient, binding: Binding): Promise<void> {
  if (await patch(api, binding, { subjects: [] })) await api.delete(pathOf(binding));
}

/**
 * Deletes these grants' bindings, and takes their users out of all others: someone who may write bindings could have
 * made one for themselves. Resolves to those others.
 */
export async function endGrants(api: KubeClient, bindings: Binding[], grants: Identity[]): Promise<Binding[]> {
  const users = new Set(grants.flatMap((grant) => (grant.user === undefined ? [] : subjectOf(grant).name)));
  const keys = new Set(grants.map((grant) => `${bindingName(grant)} ${subjectOf(grant).name}`));
  const names = new Set(grants.map(bindingName));
  const others: Binding[] = [];
  for (const binding of bindings) {
    const { metadata, subjects = [] } = binding;
    const isOwn = subjects.some(({ name }) => keys.has(`${metadata.name} ${name}`));
    const isHalfDeleted = subjects.length === 0 && names.has(metadata.name);
    const staying = subjects.filter(({ kind, name }) => kind !== "User" || !users.has(name));
    if (isOwn || isHalfDeleted) {
      await deleteBinding(api, binding);
    } else if (staying.length < subjects.length && (await patch(api, binding, { subjects: staying }))) {
      others.push(binding);
    }
  }
  return others;
}
