import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { applyObject, deleteObject } from "../../kube/apply/index.ts";
import { type Address, displayName, type Kinds } from "../../kube/kinds.ts";
import { getMetadata } from "../../kube/metadata.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { hasFailed } from "../../kube/readiness.ts";
import type { AddonContext } from "./context.ts";

// What a step does to one object: each of these waits, within the step's deadline.

/** How long a kind may take to appear, once its CRD is applied or its operator runs. */
const KIND_TIMEOUT = 30_000;

export async function locate(
  { control }: AddonContext,
  kinds: Kinds,
  object: KubeObject,
  namespace: string,
): Promise<Address> {
  const end = performance.now() + KIND_TIMEOUT;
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

/** Retries for as long as the refusal is transient, as it is while a webhook starts. */
export function applyWithRetry(
  context: AddonContext,
  fieldManager: string,
  object: KubeObject,
  address: Address,
): Promise<void> {
  return waitUntil(
    context.control,
    async () => void (await applyObject(context.api, object, address, { fieldManager })),
  );
}

/** Deletes objects, and waits until they are gone. */
export async function deleteAndWait(context: AddonContext, addresses: Address[]): Promise<void> {
  for (const { path } of addresses) await deleteObject(context.api, path);
  for (const address of addresses) await awaitDeletion(context, address);
}

export function awaitDeletion({ api, control }: AddonContext, address: Address): Promise<void> {
  return waitUntil(control, async () => {
    const live = await getMetadata(api, address.path);
    const finalizers = live?.finalizers ? ` (${live.finalizers.join(", ")})` : "";
    return live?.deletionTimestamp && `${displayName(address)} to go${finalizers}`;
  });
}

/** A Job or a Pod that has failed runs again only if it is re-created. */
export async function deleteIfFailed(context: AddonContext, address: Address): Promise<void> {
  const live = /^(Job|Pod)$/.test(address.kind) ? await context.api.get<KubeObject>(address.path) : undefined;
  if (live && hasFailed(live)) await deleteAndWait(context, [address]);
}
