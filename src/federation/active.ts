import { pause } from "../engine/retry.ts";
import { controllerIn, type Lease, quorumLease } from "./leases.ts";
import { PATH } from "./names.ts";
import type { ObservedCluster } from "./observe.ts";

export interface Active {
  controller: string;
  lease: Lease;
}

/**
 * The leader: the controller that holds a quorum of the Leases and is seen to renew them. Watching for a renewal needs
 * no synchronised clocks. `clusters` are all the federation's.
 */
export async function findActive(
  clusters: readonly ObservedCluster[],
  leaseSeconds: number,
  signal: AbortSignal,
): Promise<Active | undefined> {
  const asked = clusters.map((cluster) => cluster.facts && cluster);
  const read = async (): Promise<Lease | undefined> => {
    const one = (cluster: ObservedCluster | undefined, i: number): Promise<Lease | undefined> | undefined =>
      cluster?.api.get<Lease>(PATH.lease).catch(() => {
        asked[i] = undefined;
        return undefined;
      });
    return quorumLease(await Promise.all(asked.map(one)));
  };
  const first = await read();
  for (const end = performance.now() + leaseSeconds * 500; first && performance.now() < end; ) {
    await pause(200, signal);
    const lease = await read();
    const controller = controllerIn(lease?.spec?.holderIdentity);
    if (lease && controller && lease.spec?.renewTime !== first.spec?.renewTime) return { controller, lease };
  }
  signal.throwIfAborted();
  return undefined;
}
