import { releaseLease, takeLease } from "../../kube/lease.ts";
import type { Runtime } from "./runtime.ts";

/**
 * Holds a Lease around one check and change of etcd's members, which keeps out enrolling machines, and runs that use
 * another copy of the state. Returns what it is waiting for, if another has it.
 */
export async function withMembersLock(
  runtime: Runtime,
  use: () => Promise<string | undefined>,
): Promise<string | undefined> {
  const api = await runtime.api();
  const claim = { name: "garboard-etcd-members", holder: runtime.holder, seconds: 120 };
  const other = await takeLease(api, claim);
  if (other !== undefined) return `${other} to finish changing etcd's members`;
  try {
    return await use();
  } finally {
    await releaseLease(api, claim);
  }
}
