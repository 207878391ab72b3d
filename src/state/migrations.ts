import { isRecord } from "../os/data.ts";
import type { Migration } from "./document.ts";

// Formats 1 and 2 keep the status inside the spec. What is damaged stays so here, and the schema then refuses it.

function split(cluster: unknown): { cluster: unknown; status: Record<string, unknown> } {
  if (!isRecord(cluster)) return { cluster, status: {} };
  const { adopted, provided, ...spec } = cluster;
  const { apiNames, ...provider } = isRecord(provided) ? provided : { apiNames: undefined };
  return {
    cluster: spec,
    status: { ...(adopted !== undefined && { adopted }), ...(provided !== undefined && { apiNames, provider }) },
  };
}

export const migrateRecord: Migration = ({ founders, ...record }) => ({
  ...record,
  ...split(record.cluster),
  initialMembers: founders,
});

export const migrateHistory: Migration = (history) => {
  const migrate = (one: unknown): unknown => (isRecord(one) ? { ...one, cluster: split(one.cluster).cluster } : one);
  return Array.isArray(history.revisions) ? { ...history, revisions: history.revisions.map(migrate) } : history;
};
