import { baseOf, type KubeClient, parse } from "./client.ts";
import type { KubeObject } from "./objects.ts";

export interface Resource {
  name: string;
  kind: string;
  namespaced: boolean;
  verbs: string[];
}

/** A kind of object, in the version that the API prefers. */
export interface Collection {
  /** As kubectl has it: `configmaps`, or `deployments.apps`. */
  resource: string;
  plural: string;
  group: string;
  apiVersion: string;
  kind: string;
  namespaced: boolean;
  /** `/api/v1`, or `/apis/GROUP/VERSION`. */
  base: string;
}

export interface ObjectName {
  /** Undefined for a cluster-scoped kind. */
  namespace?: string | undefined;
  name: string;
}

/** Where an object is in the API. */
export interface Address extends ObjectName {
  apiVersion: string;
  kind: string;
  path: string;
}

/** Such as `Deployment shop/web`. */
export function displayName({ kind, namespace, name }: Omit<Address, "path">): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

export function groupOf({ apiVersion }: { apiVersion: string }): string {
  return apiVersion.replace(/\/?[^/]*$/, "");
}

/** The path of one object, or without a name, of all in a namespace. */
export function pathIn(
  { base, plural }: Pick<Collection, "base" | "plural">,
  { namespace, name }: Partial<ObjectName>,
): string {
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : "";
  return `${base}${scope}/${plural}${name ? `/${encodeURIComponent(name)}` : ""}`;
}

/** Every `apiVersion`. Each group's preferred one comes first. */
export async function servedVersions(api: KubeClient): Promise<Set<string>> {
  type Version = { groupVersion: string };
  const listed = await api.get<{ groups: { preferredVersion: Version; versions: Version[] }[] }>("/apis");
  const versions = (listed?.groups ?? []).flatMap((group) => [group.preferredVersion, ...group.versions]);
  return new Set(["v1", ...versions.map(({ groupVersion }) => groupVersion)]);
}

/** The kinds that can be listed and deleted, in the groups that are wanted. The core group's name is empty. */
export async function discover(api: KubeClient, isWanted: (group: string) => boolean): Promise<Collection[]> {
  const found = new Map<string, Collection>();
  for (const apiVersion of await servedVersions(api)) {
    const [group, base] = [groupOf({ apiVersion }), baseOf(apiVersion)];
    if (!isWanted(group)) continue;
    for (const { name, kind, namespaced, verbs } of (await api.get<{ resources: Resource[] }>(base))?.resources ?? []) {
      const resource = group ? `${name}.${group}` : name;
      if (found.has(resource) || !verbs.includes("list") || !verbs.includes("delete")) continue;
      found.set(resource, { resource, plural: name, group, apiVersion, kind, namespaced, base });
    }
  }
  return [...found.values()];
}

/** Maps manifests to API paths, through discovery that it caches. */
export class Kinds {
  private readonly api: KubeClient;
  private readonly known = new Map<string, Resource[]>();

  constructor(api: KubeClient) {
    this.api = api;
  }

  /** Undefined if the API does not serve the kind yet. `fallback` is the namespace for a manifest that names none. */
  async locate({ apiVersion, kind, metadata }: KubeObject, fallback: string): Promise<Address | undefined> {
    const base = baseOf(apiVersion);
    const find = (): Resource | undefined =>
      this.known.get(base)?.find((one) => one.kind === kind && !one.name.includes("/"));
    if (!find()) {
      const reply = await this.api.send({ method: "GET", path: base });
      this.known.set(base, reply.status === 404 ? [] : parse<{ resources: Resource[] }>(reply, base).resources);
    }
    const resource = find();
    if (!resource) return undefined;
    const { name } = metadata;
    const namespace = resource.namespaced ? metadata.namespace || fallback : undefined;
    return { apiVersion, kind, namespace, name, path: pathIn({ base, plural: resource.name }, { namespace, name }) };
  }
}
