import type { ClusterWithProviders } from "../cluster-file/schema.ts";
import { GarboardError } from "../errors.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { masked } from "../spec/masked.ts";
import { pack, ROOM, repeatedBytes, unpack } from "../spec/packed.ts";
import { readHistory, type Revision as StoredRevision } from "../state/history.ts";

export interface Revision extends StoredRevision {
  cluster: ClusterWithProviders;
}

export interface HistoryOptions extends Options {
  name: string;
}

function stored(options: HistoryOptions): Promise<StoredRevision[]> {
  return Session.open(options.name, { name: "history" }, options, async (session) =>
    readHistory(session.store, session.name, (await session.existingRecord()).id),
  );
}

/** Past `room`, hosts are marked `inherits` and do not repeat their group's settings. */
function shown(revision: StoredRevision, room: number): Revision {
  const { cluster } = revision;
  const sized = repeatedBytes(cluster) > room ? pack(cluster) : unpack(cluster);
  return { ...revision, cluster: masked(sized as ClusterWithProviders) };
}

/** The files that were applied to a cluster, oldest first, completed and with secrets masked. */
export async function history(options: HistoryOptions): Promise<Revision[]> {
  const revisions = await stored(options);
  return revisions.map((one) => shown(one, ROOM.json / revisions.length));
}

export async function showRevision(options: HistoryOptions & { revision: number }): Promise<Revision> {
  const found = (await stored(options)).find(({ revision }) => revision === options.revision);
  if (found) return shown(found, ROOM.yaml);
  throw new GarboardError("not-found", `${options.name} has no revision ${options.revision}`, {
    hint: `\`garboard history ${options.name}\` lists those that are kept.`,
  });
}
