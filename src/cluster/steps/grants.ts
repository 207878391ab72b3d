import { isDeepStrictEqual } from "node:util";
import { currentIn } from "../../access/registry.ts";
import { restoreGrants } from "../../access/restore.ts";
import { waitUntil } from "../../engine/retry.ts";
import type { Grant } from "../../state/grants.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { type ClusterStep, clusterStep, hostStep, type Runtime } from "./runtime.ts";

// A backup holds the grants of its day. After a restore, the state's are in force and no others.

async function currentGrants({ state }: Runtime, { id }: ClusterRecord): Promise<Grant[]> {
  return currentIn(await state.grants(id), await state.keys(), Date.now());
}

/** Before the host's API server starts, so that a restore which stops halfway lets no revoked person in. */
export function endRevokedGrants(host: HostRecord, record: ClusterRecord): ClusterStep {
  return hostStep(host, "end-grants", "delete the backup's revoked grants", async (runtime, control) => {
    const args = (await currentGrants(runtime, record)).map(({ id }) => id);
    await runtime.perform(host, { script: "end-grants", args }, control);
  });
}

export function applyGrants(record: ClusterRecord): ClusterStep {
  return clusterStep("grants", "give people the access that they had", (runtime, control) =>
    waitUntil(control, async () => {
      const wanted = await currentGrants(runtime, record);
      await restoreGrants(await runtime.api(), wanted);
      // `access` takes no lock on the cluster.
      return isDeepStrictEqual(wanted, await currentGrants(runtime, record)) ? undefined : "grants that have changed";
    }),
  );
}
