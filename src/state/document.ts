import type { z } from "zod";
import { GarboardError } from "../errors.ts";
import { isRecord } from "../os/data.ts";
import { sha256 } from "../os/files.ts";
import type { Store } from "./store.ts";

/** docs/state.md says how the earlier formats differ. */
const FORMAT = 3;

/** Brings the content of a document of an earlier format up to this one. */
export type Migration = (content: Record<string, unknown>) => Record<string, unknown>;

/** Of the objects that a store keeps for itself, such as its lock. */
export const STORE_FORMAT = 1;

/** A store has a cluster once it has this document. */
export const CLUSTER_RECORD = "cluster.json";

/** A name that has this document is a federation's, and it has no other. */
export const FEDERATION_RECORD = "federation.json";

export function unusable(store: Store, cluster: string, key: string, why: string): GarboardError {
  return new GarboardError("bad-state", `${cluster}/${key} in ${store.location} ${why}`, {
    hint: "restore it from a copy, or rebuild the state in an empty store with `garboard adopt`. The cluster keeps running.",
  });
}

export function formatDocument(content: object, indent?: number): string {
  return JSON.stringify({ format: FORMAT, checksum: sha256(JSON.stringify(content)), ...content }, null, indent);
}

/** Refuses a document that is damaged, or of a later format. No message quotes it, since it may hold keys. */
export function parseDocument<T>(
  store: Store,
  cluster: string,
  key: string,
  text: string,
  schema: z.ZodType,
  migrate?: Migration,
): T {
  const damaged = (why: string): GarboardError => unusable(store, cluster, key, `is damaged: ${why}`);
  let document: unknown;
  try {
    document = JSON.parse(text);
  } catch {
    throw damaged("it is not whole JSON");
  }
  const { format, checksum, ...stored } = isRecord(document) ? document : {};
  if (typeof format !== "number") throw damaged("it names no format");
  if (!Number.isInteger(format) || format < 1 || format > FORMAT) {
    throw new GarboardError("bad-state", `the state of ${cluster} has format ${format}`, {
      hint: `this release reads formats 1 to ${FORMAT}. Upgrade garboard.`,
    });
  }
  if ((format > 1 || checksum !== undefined) && checksum !== sha256(JSON.stringify(stored))) {
    throw damaged("it does not match its checksum");
  }
  const content = migrate && format < FORMAT ? migrate(stored) : stored;
  const [issue] = schema.safeParse(content).error?.issues ?? [];
  if (issue) {
    const why = issue.code === "custom" ? issue.message : "is missing or malformed";
    throw damaged(`${issue.path.join(".")} ${why}`);
  }
  // The schema's own output would have its keys in another order, which digests of the document would notice.
  return content as T;
}
