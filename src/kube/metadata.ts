import { type KubeClient, parse } from "./client.ts";
import type { Metadata } from "./objects.ts";
import { METADATA, METADATA_LIST } from "./watch.ts";

// Reads objects without their bodies, which can be large.

/** Null if there is no such object. */
export async function getMetadata(api: KubeClient, path: string): Promise<Metadata | null> {
  const reply = await api.send({ method: "GET", path, accept: `${METADATA}, application/json` });
  return reply.status === 404 ? null : parse<{ metadata: Metadata }>(reply, path).metadata;
}

/** A page at a time. The API lets a listing go on for only five minutes. `collection` may have a query. */
export async function* metadataIn(api: KubeClient, collection: string): AsyncGenerator<Metadata> {
  type Page = { items: { metadata: Metadata }[] | null; metadata: { continue?: string } };
  let next = "";
  do {
    const path = `${collection}${collection.includes("?") ? "&" : "?"}${new URLSearchParams({ limit: "500", continue: next })}`;
    const page = parse<Page>(await api.send({ method: "GET", path, accept: METADATA_LIST }), path);
    for (const { metadata } of page.items ?? []) yield metadata;
    next = page.metadata.continue ?? "";
  } while (next);
}

export async function listMetadata(api: KubeClient, collection: string): Promise<Metadata[]> {
  const all = [];
  for await (const metadata of metadataIn(api, collection)) all.push(metadata);
  return all;
}
