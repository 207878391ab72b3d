import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { retry } from "../engine/retry.ts";
import { GarboardError, hasCode, messageOf } from "../errors.ts";
import { formatDocument, parseDocument } from "./document.ts";
import type { Store } from "./store.ts";

/** A role that was given to a person, or to a group of the identity provider. */
export interface Grant {
  id: string;
  /** It has either a user or a group. */
  user?: string | undefined;
  group?: string | undefined;
  /** A ClusterRole. */
  role: string;
  /** Empty for the whole cluster. */
  namespaces: string[];
  /** ISO 8601. A group's grant does not expire. */
  created: string;
  expires?: string | undefined;
  /** The fingerprint of the CA that signed the user's certificate. */
  ca?: string | undefined;
  /** A certificate in `system:masters`. It has no bindings, and cannot be revoked. */
  isEmergency?: boolean | undefined;
}

/** One that has ended is kept until it would have expired, since a backup may still hold its bindings. */
export interface StoredGrant extends Grant {
  hasEnded?: boolean | undefined;
}

const optional = z.string().optional();
const flag = z.boolean().optional();
const schema = z.object({
  id: z.string(),
  grants: z.array(
    z.object({
      ...{ id: z.string(), user: optional, group: optional, role: z.string(), namespaces: z.array(z.string()) },
      ...{ created: z.string(), expires: optional, ca: optional, isEmergency: flag, hasEnded: flag },
    }),
  ),
});

const KEY = "grants.json";

/** Longer than the lock of a run that was killed lasts. */
const LOCK_PATIENCE = 70_000;

/**
 * A cluster's grants as the state has them, which decides what outlasts a restore. They have a lock of their own, so
 * that one can be made or revoked during an apply, and never makes an apply fail.
 */
export class GrantStore {
  private readonly store: Store;
  private readonly name: string;

  constructor(store: Store, cluster: string) {
    this.store = store;
    this.name = `.access.${cluster}`;
  }

  /** What an earlier cluster of the same name has left does not count. */
  async read(clusterId: string): Promise<StoredGrant[]> {
    const document = await this.document();
    return document?.id === clusterId ? document.grants : [];
  }

  async update(
    clusterId: string,
    change: (grants: StoredGrant[]) => StoredGrant[],
    signal: AbortSignal,
  ): Promise<void> {
    const known = await this.read(clusterId);
    // Whoever may only read the store can still list.
    if (isDeepStrictEqual(change(known), known)) return;
    const take = () =>
      this.store.lock(this.name, "access").catch((error: unknown) => {
        throw hasCode(error, "locked") ? new GarboardError("locked", messageOf(error), { transient: true }) : error;
      });
    const lock = await retry(take, { signal, within: LOCK_PATIENCE, firstDelay: 50 });
    try {
      const grants = change(await this.read(clusterId));
      await this.store.write(this.name, KEY, formatDocument({ id: clusterId, grants }));
    } finally {
      await lock.release();
    }
  }

  /** A grant that has ended in either store has ended in the copy. */
  async copyTo(other: GrantStore): Promise<void> {
    const document = await this.document();
    if (!document) return;
    const merge = (theirs: StoredGrant[]): StoredGrant[] => {
      const all = [...theirs, ...document.grants].sort((a, b) => Number(!!a.hasEnded) - Number(!!b.hasEnded));
      return [...new Map(all.map((grant) => [grant.id, grant])).values()];
    };
    await other.update(document.id, merge, new AbortController().signal);
  }

  async erase(): Promise<void> {
    if ((await this.store.keys(this.name)).includes(KEY)) await this.store.remove(this.name, KEY);
  }

  private async document(): Promise<{ id: string; grants: StoredGrant[] } | undefined> {
    const text = await this.store.read(this.name, KEY);
    if (text === undefined) return undefined;
    try {
      return parseDocument(this.store, this.name, KEY, text, schema);
    } catch (cause) {
      const hint =
        "put back a copy, or delete it. Without it, grants still work and can be revoked, and end at a restore.";
      throw new GarboardError("bad-state", messageOf(cause), { hint, cause });
    }
  }
}
