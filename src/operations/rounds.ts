import { join } from "node:path";
import { seedsOf } from "../bundle/registry.ts";
import type { ClusterPlan } from "../cluster/intent.ts";
import { observe, refuseOlderState } from "../cluster/observe.ts";
import { planCluster } from "../cluster/plan.ts";
import type { World } from "../cluster/world.ts";
import { mergeChanges } from "../engine/change.ts";
import { count, GarboardError } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { minorOf } from "../spec/versions.ts";
import type { Finding } from "../support/evidence.ts";
import type { Course } from "./course.ts";
import { faultsOfWorld } from "./health.ts";
import { providerAddons, withCurrentRoutes, withoutGhosts } from "./machines.ts";
import type { Session } from "./session.ts";
import type { Plan } from "./types.ts";

// Plans one round, the provider's or the cluster's, and changes nothing.

export type Round = ClusterPlan & { world?: World; faults?: Finding[] };

/** Machines that do not run cannot be observed, so the rest is planned once they do. */
export function startsWithMachines({ machines, machinesOnly }: Course): boolean {
  return machines.before.length > 0 || !!machinesOnly;
}

export function machineRound({ machines: { changes, before } }: Course): Round {
  return { changes, steps: before, warnings: [], unreachable: [], servers: [], hasNextRound: false };
}

/** The first round. Where it is the provider's, it also tells what it can of the changes to the nodes that run. */
export async function firstRound(session: Session, course: Course): Promise<Round> {
  const { machines, record, machinesOnly } = course;
  if (!startsWithMachines(course)) return clusterRound(session, course);
  const round = machineRound(course);
  if (record.founders.length === 0 || machinesOnly) return round;
  if (!machines.isObservable || record.restore) {
    await refuseOlderState(withCurrentRoutes(record, machines), session.observer(0));
    return round;
  }
  try {
    const ahead = await clusterRound(session, { ...course, machines: { ...machines, changes: [] } });
    const changes = structuredClone(round.changes);
    mergeChanges(changes, ahead.changes);
    const { world, warnings, unreachable, stranded, faults } = ahead;
    return { ...round, changes, world, warnings, unreachable, stranded, faults, hasNextRound: true };
  } catch (error) {
    if (!(error instanceof GarboardError) || error.code !== "preflight") throw error;
    // The provider's steps may be the cure. If they are not, the next round refuses.
    const warnings = error.problems.map((problem) => ({ ...problem, message: `as things stand, ${problem.message}` }));
    return { ...round, warnings };
  }
}

export async function clusterRound(session: Session, course: Course): Promise<Round> {
  const { file, keys, content, machines, way } = course;
  const { cluster } = file;
  const record = withCurrentRoutes(course.record, machines);
  const ahead = way.filter((next, i) => i === way.length - 1 || minorOf(next.kubernetes) > minorOf(record.kubernetes));
  const [image, ...later] = ahead as [ClusterImage, ...ClusterImage[]];
  const addons = [...providerAddons(machines, (later.at(-1) ?? image).kubernetes), ...course.addons];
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
      keys,
      content,
      record,
      image,
      later: later.map(({ kubernetes }) => kubernetes),
      addons,
      isIncomplete: machines.isIncomplete,
      takeOver: course.takeOver,
      strandVolumes: course.strandVolumes,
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

export function announce(session: Session, { file, machines }: Course, round: Round): Plan {
  const warnings = [...file.warnings, ...(machines.warnings ?? []), ...round.warnings];
  return session.announce({ ...round, warnings }, round.faults);
}
