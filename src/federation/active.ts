import { pause } from "../engine/retry.ts";
import { controllerIn, type Lease, quorumLease } from "./leases.ts";
import { PATH } from "./names.ts";
import type { Sight } from "./observe.ts";

export interface Active {
  controller: string;
  lease: Lease;
}

/**
 * The controller that holds a majority of the Leases and is seen to renew them, which needs no agreement of clocks.
 * `sights` are all the federation's clusters.
 */
export async function findActive(
  sights: readonly Sight[],
  leaseSeconds: number,
  signal: AbortSignal,
): Promise<Active | undefined> {
  const asked = sights.map((sight) => sight.facts && sight);
  const read = async (): Promise<Lease | undefined> => {
    const one = (site: Sight | undefined, i: number): Promise<Lease | undefined> | undefined =>
      site?.api.get<Lease>(PATH.lease).catch(() => {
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
