import { type KubeClient, parse } from "./client.ts";
import type { Metadata } from "./objects.ts";
import { METADATA } from "./watch.ts";

// Reads objects without their bodies, which can be large.

/** Null if there is no such object. */
export async function getMetadata(api: KubeClient, path: string): Promise<Metadata | null> {
  const reply = await api.send({ method: "GET", path, accept: `${METADATA}, application/json` });
  return reply.status === 404 ? null : parse<{ metadata: Metadata }>(reply, path).metadata;
}

export async function listMetadata(api: KubeClient, path: string): Promise<Metadata[]> {
  const reply = await api.send({ method: "GET", path, accept: METADATA.replace(";g=", "List;g=") });
  return (parse<{ items: { metadata: Metadata }[] | null }>(reply, path).items ?? []).map(({ metadata }) => metadata);
}
