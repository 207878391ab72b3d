import { gzipSync } from "node:zlib";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { sha256 } from "../../os/files.ts";

// What an add-on replaces and did not make is first copied to a Secret, which nothing ever prunes.

export const COPY_LABEL = "garboard/copy-for";

/** A Secret holds 1 MiB. */
const LARGEST_PLAIN = 500_000;

export async function keepCopy(api: KubeClient, addon: string, of: string, object: KubeObject): Promise<void> {
  const { uid, resourceVersion, managedFields: _, creationTimestamp: __, ...metadata } = object.metadata;
  const text = Buffer.from(JSON.stringify({ ...object, metadata, status: undefined }));
  const [key, content] = text.length > LARGEST_PLAIN ? ["copy.json.gz", gzipSync(text)] : ["copy.json", text];
  await api.apply({
    apiVersion: "v1",
    kind: "Secret",
    metadata: {
      name: `garboard-copy-${addon}-${sha256(`${uid} ${resourceVersion}`).slice(0, 10)}`,
      namespace: "kube-system",
      labels: { [COPY_LABEL]: addon },
      annotations: { "garboard/copy-of": of },
    },
    data: { [key]: content.toString("base64") },
  });
}
