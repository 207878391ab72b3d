import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { CLUSTER_RECORD, FEDERATION_RECORD, parseDocument, unusable } from "./document.ts";
import { GrantStore } from "./grants.ts";
import { State } from "./state.ts";
import type { Store } from "./store.ts";

// The caller holds the cluster's lock in both stores.

type Documents = Map<string, string>;

/** The record comes last, since it makes the copy count. It also goes last, so that a move can resume. */
function recordLast(keys: Iterable<string>): string[] {
  return [...keys].sort((a, b) => Number(a === CLUSTER_RECORD) - Number(b === CLUSTER_RECORD));
}

async function documentsOf(store: Store, name: string): Promise<Documents> {
  const documents: Documents = new Map();
  for (const key of await store.keys(name)) {
    const text = await store.read(name, key);
    if (text !== undefined) documents.set(key, text);
  }
  return documents;
}

function idOf(store: Store, name: string, documents: Documents): string | undefined {
  const key = documents.has(FEDERATION_RECORD) ? FEDERATION_RECORD : CLUSTER_RECORD;
  const text = documents.get(key);
  const schema = z.object({ id: z.string() });
  return text === undefined ? undefined : parseDocument<{ id: string }>(store, name, key, text, schema).id;
}

/** Refuses a copy that would lose something, and otherwise returns the function that makes and verifies it. */
export async function prepareCopy(
  from: Store,
  to: Store,
  name: string,
  replace: boolean | undefined,
): Promise<() => Promise<void>> {
  const [ours, theirs] = [await documentsOf(from, name), await documentsOf(to, name)];
  const [id, theirId] = [idOf(from, name, ours), idOf(to, name, theirs)];
  if (id === undefined) throw unusable(from, name, CLUSTER_RECORD, "is missing");
  // A move would otherwise leave only a damaged copy, and --replace put one over a good one.
  if (ours.has(CLUSTER_RECORD)) await new State(from, name).keys();
  const differs = [...theirs].some(([key, text]) => ours.has(key) && ours.get(key) !== text);
  const extra = [...theirs.keys()].filter((key) => !ours.has(key));
  if (theirId !== id && (differs || extra.length > 0)) {
    const what = theirId === undefined ? "documents of another cluster" : "another cluster";
    throw new GarboardError("refused", `${to.location} holds ${what} named ${name}; nothing was copied`, {
      hint: "copy it to another folder or prefix.",
    });
  }
  if (differs && !replace) {
    throw new GarboardError("refused", `${to.location} holds a different state of ${name}; nothing was copied`, {
      hint: "it may be the newer one: compare `garboard history` in both. To overwrite it, add --replace.",
    });
  }
  return async () => {
    await new GrantStore(from, name).copyTo(new GrantStore(to, name));
    for (const key of differs ? extra : []) await to.remove(name, key);
    for (const key of recordLast(ours.keys())) {
      const text = ours.get(key) ?? "";
      if (theirs.get(key) !== text) await to.write(name, key, text);
      if ((await to.read(name, key)) !== text) throw unusable(to, name, key, "is not what was written");
    }
  };
}

export async function eraseCopied(store: Store, name: string): Promise<void> {
  await new GrantStore(store, name).erase();
  for (const key of recordLast(await store.keys(name))) await store.remove(name, key);
}
