import pLimit from "p-limit";
import { type KubeClient, parse } from "../../kube/client.ts";
import { type Address, groupOf } from "../../kube/kinds.ts";
import type { Metadata } from "../../kube/objects.ts";
import { METADATA } from "../../kube/watch.ts";
import { sha256 } from "../../os/files.ts";
import type { Prunable } from "../../spec/schema.ts";

// What each add-on has put into the cluster is listed in a ConfigMap there, so the list is backed up and restored with it.

const CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps";
const LABEL = "garboard/addon";
export const REQUESTS_AT_ONCE = 4;

export interface Item extends Address {
  /** Of its manifest, if it is not from a chart. */
  digest?: string | undefined;
  /** Its chart wants it kept. */
  isKept?: true | undefined;
  /** These two are noted once it is applied. `fields` changes when somebody else edits or removes a field of ours. */
  uid?: string | undefined;
  fields?: string | undefined;
  /** The add-on no longer has it, and it is yet to be pruned. */
  isStale?: true | undefined;
}

export interface Inventory {
  name: string;
  version?: string | undefined;
  /** Of the add-on that was applied and seen to work. Empty while that is under way. */
  digest: string;
  needs: string[];
  /** For a chart. */
  release?: { namespace: string; revision: number } | undefined;
  items: Item[];
  /** Whether its objects are expected to be ready. Default: true. */
  wait?: boolean | undefined;
  /** Why the last apply did not end well, if it lived to say. */
  failure?: Fault | undefined;
}

export interface Fault {
  message: string;
  log?: string | undefined;
}

export interface Installed extends Inventory {
  /** What has happened to its objects since. */
  drift: string[];
  /** What does not work now. */
  faults?: Fault[] | undefined;
}

const GUARDED: Record<string, Prunable> = {
  "/Namespace": "namespaces",
  "apiextensions.k8s.io/CustomResourceDefinition": "crds",
  "/PersistentVolume": "volumes",
  "/PersistentVolumeClaim": "volumes",
};

/** For a kind whose deletion takes data with it: the word in `prune` that allows it. */
export function guardOf(object: { apiVersion: string; kind: string }): Prunable | undefined {
  return GUARDED[`${groupOf(object)}/${object.kind}`];
}

/** The same for every version of an object's API. */
export function keyOf(item: Omit<Address, "path">): string {
  return [groupOf(item), item.kind, item.namespace, item.name].join("/");
}

/** A manifest is given a namespace even where its kind has none, so the item decides whether that counts. */
export function matches(item: Item, object: Omit<Item, "path">): boolean {
  return (
    item.name === object.name && keyOf({ ...object, namespace: item.namespace && object.namespace }) === keyOf(item)
  );
}

export function labelOf({ kind, namespace, name }: Omit<Address, "path">): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

export function managerOf({ name, release }: Pick<Inventory, "name" | "release">): string {
  return release ? "helm" : `garboard-${name}`;
}

/** Undefined if the manager has applied none. */
export function fieldsOf({ managedFields = [] }: Metadata, manager: string): string | undefined {
  const own = managedFields.find(
    (entry) => entry.manager === manager && entry.operation === "Apply" && !entry.subresource,
  );
  return own && sha256(JSON.stringify(own.fieldsV1)).slice(0, 16);
}

export async function readInventories(api: KubeClient): Promise<Inventory[]> {
  const maps = await api.list<{ data?: { inventory?: string } }>(CONFIG_MAPS, { labelSelector: LABEL });
  return maps.flatMap(({ data }) => (data?.inventory ? [JSON.parse(data.inventory) as Inventory] : []));
}

export function writeInventory(api: KubeClient, inventory: Inventory): Promise<void> {
  const metadata = {
    name: `garboard-addon-${inventory.name}`,
    namespace: "kube-system",
    labels: { [LABEL]: inventory.name },
  };
  return api.apply({ apiVersion: "v1", kind: "ConfigMap", metadata, data: { inventory: JSON.stringify(inventory) } });
}

export function dropInventory(api: KubeClient, name: string): Promise<void> {
  return api.delete(`${CONFIG_MAPS}/garboard-addon-${name}`);
}

/** Null if there is no such object. */
export async function metadataAt(api: KubeClient, path: string): Promise<Metadata | null> {
  const accept = `${METADATA}, application/json`;
  const reply = await api.send({ method: "GET", path, accept });
  return reply.status === 404 ? null : parse<{ metadata: Metadata }>(reply, path).metadata;
}

/** They end, and may then be cleaned away. */
export function isOneOff(item: { apiVersion: string; kind: string }): boolean {
  return `${groupOf(item)}/${item.kind}` === "batch/Job";
}

export async function observeAddons(api: KubeClient): Promise<Installed[]> {
  const limit = pLimit(REQUESTS_AT_ONCE);
  // An aggregated API that is down says nothing of its objects, and must not stop the plan.
  const look = (path: string): Promise<Metadata | null | undefined> =>
    limit(() => metadataAt(api, path)).catch(() => undefined);
  const observe = async (inventory: Inventory): Promise<Installed> => {
    const { name, release, digest } = inventory;
    const items = digest ? inventory.items.filter((item) => !item.isStale && !isOneOff(item)) : [];
    const drift = await Promise.all(
      items.map(async (item) => {
        const live = await look(item.path);
        if (live === null) return `${labelOf(item)} was deleted`;
        return live && fieldsOf(live, managerOf(inventory)) !== item.fields ? `${labelOf(item)} was edited` : [];
      }),
    );
    const secret =
      release && digest
        ? await look(`/api/v1/namespaces/${release.namespace}/secrets/sh.helm.release.v1.${name}.v${release.revision}`)
        : undefined;
    if (secret !== undefined && secret?.labels?.status !== "deployed") drift.unshift("its release was changed by hand");
    return { ...inventory, drift: drift.flat() };
  };
  return Promise.all((await readInventories(api)).map(observe));
}
