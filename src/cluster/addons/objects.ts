import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { type Call, parse } from "../../kube/client.ts";
import type { Address, Kinds } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { hasFailed } from "../../kube/readiness.ts";
import { MASK } from "../../masking.ts";
import type { Work } from "./helm.ts";
import { labelOf, metadataAt } from "./inventory.ts";

// Finding, writing and deleting one object.

/** How long a kind may take to appear, once its CRD is applied or its operator runs. */
const PATIENCE_WITH_KINDS = 30_000;

export async function locate({ control }: Work, kinds: Kinds, object: KubeObject, namespace: string): Promise<Address> {
  const end = performance.now() + PATIENCE_WITH_KINDS;
  let address: Address | undefined;
  await waitUntil(control, async () => {
    address = await kinds.locate(object, namespace);
    if (address || performance.now() < end) return address ? undefined : `the kind ${object.kind}`;
    throw new GarboardError("failed", `the cluster has no kind ${object.kind} in ${object.apiVersion}`, {
      hint: "check the spelling and the version. If another add-on brings it, list that one in `needs`.",
    });
  });
  return address as Address;
}

/** A server-side apply. */
export function applying(manager: string, object: KubeObject, { path, namespace }: Address): Call {
  // These come with objects that were exported from a cluster.
  const exported = {
    uid: undefined,
    resourceVersion: undefined,
    managedFields: undefined,
    creationTimestamp: undefined,
  };
  return {
    method: "PATCH",
    path: `${path}?fieldManager=${manager}&force=true`,
    body: { ...object, metadata: { ...object.metadata, ...exported, namespace } },
    type: "application/apply-patch+yaml",
  };
}

export async function applyObject(work: Work, manager: string, object: KubeObject, address: Address): Promise<void> {
  await waitUntil(work.control, async () => {
    const reply = await work.api.send(applying(manager, object, address));
    // A manifest that does not fit its schema is answered with 500, and no waiting helps it.
    const isMalformed = reply.status === 500 && reply.body.includes("failed to create typed patch object");
    // The API quotes what it rejects.
    const body = object.kind === "Secret" && reply.status >= 300 ? withoutData(reply.body, object) : reply.body;
    parse({ status: isMalformed ? 422 : reply.status, body }, labelOf(address));
    return undefined;
  });
}

function withoutData(answer: string, { data, stringData }: KubeObject): string {
  const { message = answer } = answer.startsWith("{") ? (JSON.parse(answer) as { message?: string }) : {};
  const texts = [data, stringData].flatMap((map) => Object.values(map ?? {}).map(String)).filter(Boolean);
  return JSON.stringify({ message: texts.reduce((rest, text) => rest.replaceAll(text, MASK), message) });
}

/** Deletes objects, and waits until they are gone. */
export async function erase({ api, control }: Work, addresses: Address[]): Promise<void> {
  for (const { path } of addresses) await api.delete(`${path}?propagationPolicy=Background`);
  for (const address of addresses) {
    await waitUntil(control, async () => {
      const live = await metadataAt(api, address.path);
      const held = live?.finalizers ? ` (${live.finalizers.join(", ")})` : "";
      return live?.deletionTimestamp && `${labelOf(address)} to go${held}`;
    });
  }
}

/** A Job or a Pod that has failed never runs again, unless it is made anew. */
export async function eraseIfFailed(work: Work, address: Address): Promise<void> {
  const live = /^(Job|Pod)$/.test(address.kind) ? await work.api.get<KubeObject>(address.path) : undefined;
  if (live && hasFailed(live)) await erase(work, [address]);
}
