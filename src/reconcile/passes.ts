import { join } from "node:path";
import { observe, refuseOlderState } from "../cluster/observe/observe.ts";
import type { World } from "../cluster/observe/world.ts";
import { planCluster } from "../cluster/plan/cluster.ts";
import type { ClusterPlan } from "../cluster/plan/intent.ts";
import { mergeChanges } from "../engine/change.ts";
import { count, GarboardError } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { seedsOf } from "../node/registry.ts";
import { minorOf } from "../spec/versions.ts";
import type { Finding } from "../support/evidence.ts";
import type { DesiredState } from "./desired-state.ts";
import { faultsOfWorld } from "./health.ts";
import { providerAddons, statusWith, withCurrentRoutes, withoutGhosts } from "./machines.ts";
import type { Session } from "./session.ts";
import type { Plan } from "./types.ts";

// Plans one round, the provider's or the cluster's, and changes nothing.

export type Pass = ClusterPlan & { world?: World; faults?: Finding[] };

/** Machines that do not run cannot be observed, so the rest is planned once they do. */
export function startsWithMachines({ machines, machinesOnly }: DesiredState): boolean {
  return machines.before.length > 0 || !!machinesOnly;
}

export function machinePass({ machines: { changes, before } }: DesiredState): Pass {
  return { changes, steps: before, warnings: [], unreachable: [], servers: [], hasNextPass: false };
}

/** The first round. Where it is the provider's, it also tells what it can of the changes to the nodes that run. */
export async function firstPass(session: Session, desired: DesiredState): Promise<Pass> {
  const { machines, record, machinesOnly } = desired;
  if (!startsWithMachines(desired)) return clusterPass(session, desired);
  const round = machinePass(desired);
  if (record.initialMembers.length === 0 || machinesOnly) return round;
  if (!machines.isObservable || record.restore) {
    await refuseOlderState(withCurrentRoutes(record, machines), session.observer(0));
    return round;
  }
  try {
    const ahead = await clusterPass(session, { ...desired, machines: { ...machines, changes: [] } });
    const changes = structuredClone(round.changes);
    mergeChanges(changes, ahead.changes);
    const { world, warnings, unreachable, stranded, faults } = ahead;
    return { ...round, changes, world, warnings, unreachable, stranded, faults, hasNextPass: true };
  } catch (error) {
    if (!(error instanceof GarboardError) || error.code !== "preflight") throw error;
    // The provider's steps may be the cure. If they are not, the next round refuses.
    const warnings = error.problems.map((problem) => ({ ...problem, message: `as things stand, ${problem.message}` }));
    return { ...round, warnings };
  }
}

export async function clusterPass(session: Session, desired: DesiredState): Promise<Pass> {
  const { file, keys, content, machines, way } = desired;
  const { cluster } = file;
  const record = withCurrentRoutes(desired.record, machines);
  const ahead = way.filter((next, i) => i === way.length - 1 || minorOf(next.kubernetes) > minorOf(record.kubernetes));
  const [image, ...later] = ahead as [ClusterImage, ...ClusterImage[]];
  const addons = [...providerAddons(machines, (later.at(-1) ?? image).kubernetes), ...desired.addons];
  session.emit({ type: "stage", message: `looking at ${count(machines.members.length, "host")}` });
  const seen = await observe(
    { cluster, record, version: image.kubernetes, addons },
    machines.members,
    session.observer(),
    (hosts) => session.client(session.routes(hosts, cluster), keys),
  );
  const world = withoutGhosts(seen, record, machines);
  const backupFolder = join(session.folders.backups, session.name);
  const planned = planCluster(
    {
      file,
      status: statusWith(record, machines),
      keys,
      content,
      record,
      image,
      later: later.map(({ kubernetes }) => kubernetes),
      addons,
      isIncomplete: machines.isIncomplete,
      takeOver: desired.takeOver,
      strandVolumes: desired.strandVolumes,
      seededHosts: way.flatMap(seedsOf).map(({ host }) => host),
      backupFolder,
      now: Date.now(),
    },
    world,
  );
  const changes = [...planned.changes];
  mergeChanges(changes, structuredClone(machines.changes.filter(({ action }) => action === "remove")));
  return { ...planned, changes, world, faults: faultsOfWorld(session, record, keys, world) };
}

export function announce(session: Session, { file, machines }: DesiredState, round: Pass): Plan {
  const warnings = [...file.warnings, ...(machines.warnings ?? []), ...round.warnings];
  return session.announce({ ...round, warnings }, round.faults);
}
