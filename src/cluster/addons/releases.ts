import { gunzipSync, gzipSync } from "node:zlib";
import type { KubeClient } from "../../kube/client.ts";
import { listMetadata } from "../../kube/metadata.ts";
import type { Metadata } from "../../kube/objects.ts";
import { type Inventory, LABEL, predates } from "./inventory.ts";

// Helm keeps each revision of a release in a Secret, as gzipped JSON in base64.

export interface Hook {
  kind: string;
  name: string;
  manifest: string;
  events?: string[];
  last_run?: { phase?: string };
}

export interface ReleaseRecord {
  info: { status: string };
  chart?: {
    metadata?: { name?: string; version?: string };
    templates?: { name: string; data?: string }[] | null;
    values?: Record<string, unknown> | null;
  };
  /** The values that it was given. */
  config?: Record<string, unknown>;
  manifest?: string;
  hooks?: Hook[];
}

export interface Revision {
  number: number;
  metadata: Metadata;
  path: string;
  stored: ReleaseRecord;
}

/** The JSON text in a Secret's `data.release`. */
export function unpackRelease(release: string): string {
  return gunzipSync(Buffer.from(atob(release), "base64")).toString();
}

function secretsIn(namespace: string): string {
  return `/api/v1/namespaces/${namespace}/secrets`;
}

/** The metadata of every revision, oldest first. The labels hold its `version` and `status`. */
export async function releaseHistory(api: KubeClient, name: string, namespace: string): Promise<Metadata[]> {
  const path = `${secretsIn(namespace)}?${new URLSearchParams({ labelSelector: `owner=helm,name=${name}` })}`;
  return (await listMetadata(api, path)).sort((a, b) => Number(a.labels?.version) - Number(b.labels?.version));
}

/** The revisions that are not superseded, oldest first. */
export async function revisionsOf(api: KubeClient, name: string, namespace: string): Promise<Revision[]> {
  const labelSelector = `owner=helm,name=${name},status notin (superseded,uninstalled)`;
  type Secret = { metadata: Metadata; data: { release: string } };
  const revisions = (await api.list<Secret>(secretsIn(namespace), { labelSelector })).map(({ metadata, data }) => ({
    number: Number(metadata.labels?.version),
    metadata,
    path: `${secretsIn(namespace)}/${metadata.name}`,
    stored: JSON.parse(unpackRelease(data.release)) as ReleaseRecord,
  }));
  return revisions.sort((a, b) => a.number - b.number);
}

export function rewrite(api: KubeClient, { path }: Revision, stored: ReleaseRecord): Promise<void> {
  const release = btoa(gzipSync(JSON.stringify(stored)).toString("base64"));
  return api.patch(path, { metadata: { labels: { status: stored.info.status } }, data: { release } });
}

/** Whether garboard has installed these revisions or taken them over. Helm copies the label to each new revision. */
export function isManaged(revisions: Metadata[], inventory: Inventory | undefined): boolean {
  const namespace = revisions[0]?.namespace;
  if (!inventory?.release || inventory.release.namespace !== namespace) return false;
  return !inventory.format || revisions.some(({ labels }) => labels?.[LABEL]);
}

export function wasInstalledByOthers(revisions: Metadata[], inventory: Inventory): boolean {
  if (revisions.length === 0) return false;
  const isOlder = !inventory.format && revisions.some((one) => predates(one, inventory));
  return !!inventory.release?.isFound || isOlder || !isManaged(revisions, inventory);
}

export async function labelAsManaged(api: KubeClient, name: string, revisions: Metadata[]): Promise<void> {
  for (const { namespace = "", name: secret } of revisions.filter(({ labels }) => !labels?.[LABEL])) {
    await api.patch(`${secretsIn(namespace)}/${secret}`, { metadata: { labels: { [LABEL]: name } } });
  }
}
