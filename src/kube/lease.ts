import { type KubeClient, parse } from "./client.ts";
import type { Metadata } from "./objects.ts";

/** A lock, as a Lease in kube-system. */
export interface LeaseClaim {
  name: string;
  /** A Lease that names the same holder is taken over at once, so an interrupted run does not wait for itself. */
  holder: string;
  seconds: number;
}

interface Lease {
  metadata: Metadata;
  spec: { holderIdentity?: string; renewTime?: string; leaseDurationSeconds?: number };
}

export function leasePath(name: string): string {
  return `/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/${name}`;
}

/** Takes or renews it. Resolves to whoever holds it instead. */
export async function takeLease(api: KubeClient, claim: LeaseClaim): Promise<string | undefined> {
  const { name, holder, seconds } = claim;
  const path = leasePath(name);
  const found = await api.get<Lease>(path);
  const { holderIdentity, renewTime = "", leaseDurationSeconds = 0 } = found?.spec ?? {};
  if (holderIdentity !== holder && Date.parse(renewTime) + leaseDurationSeconds * 1000 > Date.now())
    return holderIdentity;

  const now = new Date().toISOString().replace("Z", "000Z");
  const spec = { holderIdentity: holder, leaseDurationSeconds: seconds, renewTime: now };
  const body = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: found?.metadata ?? { name }, spec };
  // A PUT also creates a Lease, and unlike a POST it can be allowed for one name alone.
  const reply = await api.send({ method: "PUT", path, body });
  // Of two that try at once, one has a resourceVersion that is stale (409) or missing (422).
  if ([409, 422].includes(reply.status)) return "another run";
  parse(reply, path);
  return undefined;
}

/** Never fails: a Lease that cannot be deleted now expires by itself. */
export async function releaseLease(api: KubeClient, claim: LeaseClaim): Promise<void> {
  const found = await api.get<Lease>(leasePath(claim.name)).catch(() => undefined);
  if (found?.spec.holderIdentity === claim.holder) await api.delete(leasePath(claim.name)).catch(() => {});
}
