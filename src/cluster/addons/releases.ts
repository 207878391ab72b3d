import { type KubeClient, parse } from "../../kube/client.ts";
import type { Metadata } from "../../kube/objects.ts";

// Helm keeps each revision of a release in a Secret, as gzipped JSON in base64.

const METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

function secretsIn(namespace: string): string {
  return `/api/v1/namespaces/${namespace}/secrets`;
}

/** Of every revision, oldest first. The labels hold its `version` and `status`. */
export async function listMetadata(api: KubeClient, name: string, namespace: string): Promise<Metadata[]> {
  const path = `${secretsIn(namespace)}?${new URLSearchParams({ labelSelector: `owner=helm,name=${name}` })}`;
  const reply = await api.send({ method: "GET", path, accept: METADATA_LIST });
  const all = (parse<{ items: { metadata: Metadata }[] | null }>(reply, path).items ?? []).map((one) => one.metadata);
  return all.sort((a, b) => Number(a.labels?.version) - Number(b.labels?.version));
}
