import { z } from "zod";
import { withoutValues } from "../spec/addon-values.ts";
import type { Cluster } from "../spec/cluster.ts";
import { pack } from "../spec/packed.ts";
import { whoAmI } from "./claim.ts";
import { formatDocument, parseDocument } from "./document.ts";
import { migrateHistory } from "./migrations.ts";
import { storedCluster } from "./schemas.ts";
import type { Store } from "./store.ts";

export interface Revision {
  /** Counts from 1, and is never used again. */
  revision: number;
  /** When its first run began to change things. */
  applied: string;
  user: string;
  machine: string;
  cluster: Cluster;
}

/** `contents` is the digest of the files and add-ons that the file names, which can change while it does not. */
type Stored = Revision & { contents?: string | undefined };

const revision = z.object({ revision: z.int(), applied: z.string(), cluster: storedCluster });
const schema = z.object({ id: z.string(), revisions: z.array(revision) });

const HISTORY = "history.json";
const MOST_REVISIONS = 100;
const MOST_BYTES = 16e6;

/** Oldest first. */
export async function readHistory(store: Store, name: string, id: string): Promise<Revision[]> {
  return (await readStored(store, name, id)).map(({ contents: _, ...revision }) => revision);
}

/** What an earlier cluster of the same name has left is not its history. */
async function readStored(store: Store, name: string, id: string): Promise<Stored[]> {
  const text = await store.read(name, HISTORY);
  if (text === undefined) return [];
  const history = parseDocument<{ id: string; revisions: Stored[] }>(
    store,
    name,
    HISTORY,
    text,
    schema,
    migrateHistory,
  );
  return history.id === id ? history.revisions : [];
}

/** Adds the file, unless it is the latest already. */
export async function noteHistory(store: Store, id: string, applied: Cluster, contents?: string): Promise<void> {
  const cluster = pack(withoutValues(applied)) as Cluster;
  const { name } = cluster.metadata;
  const earlier = await readStored(store, name, id);
  const last = earlier.at(-1);
  if (JSON.stringify([last?.cluster, last?.contents]) === JSON.stringify([cluster, contents])) return;
  const about = { revision: (last?.revision ?? 0) + 1, applied: new Date().toISOString(), ...whoAmI() };
  const latest = { ...about, cluster, contents };
  const revisions = [...earlier.map((one) => ({ ...one, cluster: withoutValues(one.cluster) })), latest].slice(
    -MOST_REVISIONS,
  );
  while (revisions.length > 2 && JSON.stringify(revisions).length > MOST_BYTES) revisions.shift();
  await store.write(name, HISTORY, formatDocument({ id, revisions }));
}
