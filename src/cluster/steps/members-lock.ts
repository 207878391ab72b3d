import { parse } from "../../kube/client.ts";
import type { Metadata } from "../../kube/objects.ts";
import type { Runtime } from "./runtime.ts";

const NAME = "garboard-etcd-members";
const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const SECONDS = 120;

interface Lease {
  metadata: Metadata;
  spec: { holderIdentity?: string; renewTime?: string; leaseDurationSeconds?: number };
}

/**
 * Holds a Lease around one check and change of etcd's members, which keeps out runs that use another copy of the state.
 * One that was left by a run with this store is taken over at once. Returns what it is waiting for, if another has it.
 */
export async function withMembersLock(
  runtime: Runtime,
  use: () => Promise<string | undefined>,
): Promise<string | undefined> {
  const api = await runtime.api();
  const path = `${LEASES}/${NAME}`;
  const found = await api.get<Lease>(path);
  const { holderIdentity, renewTime = "", leaseDurationSeconds = 0 } = found?.spec ?? {};
  if (holderIdentity !== runtime.holder && Date.parse(renewTime) + leaseDurationSeconds * 1000 > Date.now()) {
    return `${holderIdentity} to finish changing etcd's members`;
  }
  const spec = {
    holderIdentity: runtime.holder,
    leaseDurationSeconds: SECONDS,
    renewTime: new Date().toISOString().replace("Z", "000Z"),
  };
  const body = {
    apiVersion: "coordination.k8s.io/v1",
    kind: "Lease",
    metadata: found?.metadata ?? { name: NAME },
    spec,
  };
  // Of two that try at once, one gets a conflict.
  parse(await api.send(found ? { method: "PUT", path, body } : { method: "POST", path: LEASES, body }), path);
  try {
    return await use();
  } finally {
    // A Lease that cannot be deleted now expires by itself.
    await api.delete(path).catch(() => {});
  }
}
