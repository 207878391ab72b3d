import type { Change } from "../../engine/change.ts";
import { pause } from "../../engine/retry.ts";
import { after } from "../../engine/step.ts";
import { GarboardError, messageOf, type Problem, refuse } from "../../errors.ts";
import { departure, stopController } from "../../federation/leave.ts";
import { publishedIn } from "../../federation/published.ts";
import { existingRecord, writeRecord } from "../../federation/record.ts";
import { step } from "../../federation/steps.ts";
import { FEDERATION_RECORD } from "../../state/document.ts";
import type { DeleteOptions, DeleteResult } from "../delete.ts";
import { Reach } from "./access.ts";

export interface FederationDeleteOptions extends DeleteOptions {
  /** What becomes of the workloads in the members. Default: the file's `onLeave`. */
  workloads?: "remove" | "keep" | undefined;
}

/** Revokes every credential, removes the federation's objects and records, and forgets it. The clusters stay. */
export function deleteFederation(options: FederationDeleteOptions): Promise<DeleteResult> {
  const { name } = options;
  return Reach.open(name, { name: "delete", changes: true, logged: true }, options, async (reach) => {
    const { session } = reach;
    const record = await existingRecord(session.store, name);
    const { id, settings, resources } = record;
    const sights = await Promise.all(record.sites.map((site) => reach.recall(site, id)));
    const lost = new Map(
      sights.flatMap(({ entry, failure }) => (failure === undefined ? [] : [[entry.name, failure]])),
    );
    const zones = [];
    for (const dns of [...record.formerDns, ...(settings.dns ? [settings.dns] : [])]) {
      try {
        await reach.withRegistry(dns, id, sights, (registry) => registry.load());
        zones.push(dns);
      } catch (error) {
        if (!(error instanceof GarboardError) || session.signal.aborted) throw error;
        lost.set(dns.name, messageOf(error));
      }
    }
    const hint = "bring it back, or add --skip-unreachable to leave it as it is.";
    const problems = [...lost].map(([subject, why]): Problem => ({ message: `${subject}: ${why}`, hint }));
    if (!options.skipUnreachable) refuse(problems);

    // While any controller runs, it would put back what is removed.
    const stops = sights.filter(({ entry, facts }) => entry.isController && facts).map(stopController);
    const departures = sights.map((sight) =>
      departure(sight, { id, resources, onLeave: options.workloads ?? record.onLeave }),
    );
    const leaves = departures.flatMap((one) => (one.step ? after(one.step, ...stops) : []));
    const mayRun = sights.some(({ entry, facts }) => entry.isController && !facts);
    const erasures = zones.map((dns, i) => {
      const erase = step(`dns/erase/${i}`, undefined, `erase the records below ${dns.name}`, async ({ signal }) => {
        if (mayRun) await pause(settings.leaseSeconds * 1000, signal);
        await reach.withRegistry(dns, id, sights, (registry) => registry.erase());
      });
      return after(erase, ...leaves);
    });
    const changes: Change[] = [
      ...departures.map(({ change }) => change),
      ...zones.map(
        (dns): Change => ({ action: "remove", subject: dns.name, reasons: ["erase the federation's records"] }),
      ),
      { action: "remove", subject: "federation", reasons: ["erase its keys, placements and state"] },
    ];
    const [steps, skipped] = [[...stops, ...leaves, ...erasures], [...lost.keys()]];
    session.announce({ changes, warnings: [], unreachable: skipped, steps });
    await session.confirm(`Delete the federation ${name}?`, options.yes);

    await writeRecord(session.store, { ...record, deleting: true });
    await session.run(steps);
    for (const { cluster } of sights) await publishedIn(cluster, session.folders)?.withdraw();
    await session.store.remove(name, FEDERATION_RECORD);
    return { cluster: name, skipped };
  });
}
