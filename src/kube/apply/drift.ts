import { isDeepStrictEqual } from "node:util";
import { dig, isRecord } from "../../os/data.ts";
import { sha256 } from "../../os/files.ts";
import type { KubeObject, Metadata } from "../objects.ts";

// Whoever edits or removes a field takes it from its field manager, so `managedFields` shows drift without the values.
// Fields that others merely add are no drift.

/** What is remembered of an apply. Inventories in clusters store it, so its digests must not change. */
export interface Stamp {
  /** Of the manifest. */
  digest?: string | undefined;
  uid?: string | undefined;
  /** Of the fields that the manager owned afterwards. */
  fields?: string | undefined;
}

const digests = new WeakMap<KubeObject, string>();

/** Cached by identity, since a controller asks on every pass. A manifest must not be changed afterwards. */
export function manifestDigest(manifest: KubeObject): string {
  const digest = digests.get(manifest) ?? sha256(JSON.stringify(manifest));
  digests.set(manifest, digest);
  return digest;
}

/** The fields that a manager owns, in the notation of `fieldsV1`. Undefined if it owns none. */
export function ownedFields({ managedFields = [] }: Metadata, fieldManager: string): unknown {
  const entries = managedFields.filter(({ manager, subresource }) => manager === fieldManager && !subresource);
  // Helm still applies a release from Helm 3 client-side, which is recorded as an Update.
  return (entries.find(({ operation }) => operation === "Apply") ?? entries[0])?.fieldsV1;
}

/** The half of a stamp that is read from the live object. */
export function stampOf(live: Metadata, fieldManager: string): Stamp {
  const fields = ownedFields(live, fieldManager);
  return { uid: live.uid, fields: fields ? sha256(JSON.stringify(fields)).slice(0, 16) : undefined };
}

/** What has happened to an object since it was applied, if anything. */
export function driftOf(applied: Stamp, live: Stamp): "replaced" | "edited" | undefined {
  if (applied.uid && live.uid !== applied.uid) return "replaced";
  return live.fields === applied.fields ? undefined : "edited";
}

/**
 * For a caller that keeps no stamp, and so needs the whole object: whether it has the manifest's values, and the manager
 * owns no field that the manifest has dropped.
 */
export function matchesManifest(live: KubeObject, manifest: KubeObject, fieldManager: string): boolean {
  // An extra rule or subject grants access, so it is never tolerated as an addition.
  const hasSameRights = ["rules", "subjects"].every((key) => isDeepStrictEqual(live[key], manifest[key]));
  return hasSameRights && contains(live, manifest) && setsAll(manifest, ownedFields(live.metadata, fieldManager));
}

/** What the server or a webhook has added does not count. */
function contains(live: unknown, wanted: unknown): boolean {
  if (Array.isArray(wanted))
    return Array.isArray(live) && wanted.every((item) => live.some((one) => contains(one, item)));
  if (!isRecord(wanted)) return live === wanted;
  return isRecord(live) && Object.entries(wanted).every(([key, value]) => contains(live[key], value));
}

/** In `fieldsV1`, `f:NAME` is a field. The items of lists are not followed. */
function setsAll(manifest: unknown, fields: unknown): boolean {
  return Object.entries(fields ?? {}).every(([key, inner]) => {
    if (!key.startsWith("f:")) return true;
    const value = dig(manifest, key.slice("f:".length));
    return value !== undefined && setsAll(value, inner);
  });
}
