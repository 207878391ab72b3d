import { type KubeClient, parse } from "../../kube/client.ts";
import { type Address, groupOf } from "../../kube/kinds.ts";
import type { Metadata } from "../../kube/objects.ts";
import { METADATA } from "../../kube/watch.ts";
import { sha256 } from "../../os/files.ts";
import type { Prunable } from "../../spec/schema.ts";

// What each add-on has put into the cluster is listed in a ConfigMap there, so the list is backed up and restored with it.

const CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps";
export const LABEL = "garboard/addon";
export const FORMAT = 2;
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
  /** Somebody else made it, so it is never pruned. */
  isFound?: true | undefined;
  /** The keys of its data that people had set when it was last applied. */
  extras?: string[] | undefined;
}

export interface Release {
  namespace: string;
  revision: number;
  /** Somebody else installed it, so it is never uninstalled. */
  isFound?: true | undefined;
  /** Its `post-install` hooks have yet to pass, whatever Helm says. */
  isInstalling?: true | undefined;
}

export interface Inventory {
  name: string;
  version?: string | undefined;
  /** Of the add-on that was applied and seen to work. Empty while that is under way. */
  digest: string;
  needs: string[];
  /** For a chart. */
  release?: Release | undefined;
  /** The names of the CRDs in a chart's `crds/` folders. */
  crds?: string[] | undefined;
  /** Without it, nothing is known of who made its objects, and its release has no label. */
  format?: typeof FORMAT | undefined;
  /** When the add-on was first listed, which is before it made anything. */
  created?: string | undefined;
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
  /** Of its digests. Only a plan reads it. */
  key?: string | undefined;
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
  const entries = managedFields.filter((entry) => entry.manager === manager && !entry.subresource);
  // A release that Helm 3 installed is still applied on the client.
  const own = entries.find(({ operation }) => operation === "Apply") ?? entries[0];
  return own && sha256(JSON.stringify(own.fieldsV1)).slice(0, 16);
}

/** Whether an object is older than its add-on. API servers' clocks differ a little. */
export function predates({ creationTimestamp = "" }: Metadata, { created = "" }: Inventory): boolean {
  return Date.parse(creationTimestamp) < Date.parse(created) - 1000;
}

/** Whether somebody else made the object that now stands under an item's name. */
export function isFound(inventory: Inventory, item: Item, live: Metadata): boolean {
  const isReplaced = !!item.uid && live.uid !== item.uid && !isOneOff(item);
  return !!item.isFound || isReplaced || (!inventory.format && predates(live, inventory));
}

export async function readInventories(api: KubeClient): Promise<Inventory[]> {
  const maps = await api.list<{ metadata: Metadata; data?: { inventory?: string } }>(CONFIG_MAPS, {
    labelSelector: LABEL,
  });
  return maps.flatMap(({ metadata, data }) =>
    data?.inventory ? [{ ...(JSON.parse(data.inventory) as Inventory), created: metadata.creationTimestamp }] : [],
  );
}

export function writeInventory(api: KubeClient, { created: _, ...inventory }: Inventory): Promise<void> {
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
