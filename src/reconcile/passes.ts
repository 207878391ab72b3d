import { join } from "node:path";
import { checkAddons } from "../cluster/checks/addons.ts";
import { observe, refuseOlderState } from "../cluster/observe/observe.ts";
import type { World } from "../cluster/observe/world.ts";
import { planCluster } from "../cluster/plan/cluster.ts";
import type { ClusterPlan } from "../cluster/plan/intent.ts";
import { mergeChanges } from "../engine/change.ts";
import { count, GarboardError, type Problem } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { seedsOf } from "../node/registry.ts";
import { afterCloudClass } from "../platform/storage.ts";
import { adviseOnSupport } from "../spec/releases.ts";
import { minorOf } from "../spec/versions.ts";
import type { Finding } from "../support/evidence.ts";
import type { DesiredState } from "./desired-state.ts";
import { faultsOfWorld } from "./health.ts";
import { withSupplements } from "./images.ts";
import { providerAddons, statusWith, withCurrentRoutes, withoutDeletedMachines } from "./machines.ts";
import { previewsFor } from "./previews.ts";
import type { Session } from "./session.ts";
import type { Plan } from "./types.ts";

// Plans one reconcile pass, the provider's or the cluster's, and changes nothing.

export type Pass = ClusterPlan & { world?: World; faults?: Finding[] };

const NODES_UNSEEN: Problem = {
  message: "the nodes are looked at only after these changes, so this plan lacks any that they or the add-ons need",
  hint: "`apply` shows those next. A saved plan may stop there, and ask for a new one.",
};

/** Machines that do not run cannot be observed, so the cluster's steps are planned once they do. */
export function needsProvisioning({ machines, options }: DesiredState): boolean {
  return machines.provision.length > 0 || options.machinesOnly;
}

/** The pass that `plan` shows, and with which `apply` begins. */
export function firstPass(session: Session, desired: DesiredState): Promise<Pass> {
  return needsProvisioning(desired) ? firstProvisioningPass(session, desired) : clusterPass(session, desired);
}

export function provisioningPass({ machines: { changes, provision } }: DesiredState): Pass {
  return { changes, steps: provision, warnings: [], unreachable: [], servers: [], hasNextPass: false };
}

/** Where the existing nodes can be reached already, it also shows their changes, so that one confirmation covers both. */
export async function firstProvisioningPass(session: Session, desired: DesiredState): Promise<Pass> {
  const { machines, record, options } = desired;
  const pass = provisioningPass(desired);
  if (options.machinesOnly) return pass;
  if (record.initialMembers.length === 0) {
    const previews = await previewsFor(session, desired, desired.addons);
    checkAddons(desired.file, { wanted: desired.addons, installed: [], previews, isApiChanging: false });
    return pass;
  }
  if (machines.reachable === "after-provisioning" || record.restore) {
    await refuseOlderState(withCurrentRoutes(record, machines), session.observer(0));
    return record.restore ? pass : { ...pass, warnings: [NODES_UNSEEN] };
  }
  try {
    const next = await clusterPass(session, { ...desired, machines: { ...machines, changes: [] } });
    const changes = structuredClone(pass.changes);
    mergeChanges(changes, next.changes);
    const { world, warnings, unreachable, stranded, faults } = next;
    return { ...pass, changes, world, warnings, unreachable, stranded, faults, hasNextPass: true };
  } catch (error) {
    if (!(error instanceof GarboardError) || error.code !== "preflight") throw error;
    // The provisioning may fix this. If it does not, the next pass refuses.
    const warnings = error.problems.map((problem) => ({ ...problem, message: `as things stand, ${problem.message}` }));
    return { ...pass, warnings };
  }
}

export async function clusterPass(session: Session, desired: DesiredState): Promise<Pass> {
  const { file, keys, content, machines, images, options } = desired;
  const { cluster } = file;
  const record = withCurrentRoutes(desired.record, machines);
  const ahead = images.filter(
    (next) => next === images.at(-1) || minorOf(next.kubernetes) > minorOf(record.kubernetes),
  );
  const [image, ...later] = ahead as [ClusterImage, ...ClusterImage[]];
  const addons = afterCloudClass(providerAddons(machines, (later.at(-1) ?? image).kubernetes), desired.addons);
  session.emit({ type: "stage", message: `looking at ${count(machines.members.length, "host")}` });
  const seen = await observe(
    { cluster, record, version: image.kubernetes, addons },
    machines.members,
    session.observer(),
    (hosts) => session.client(session.routes(hosts, cluster), keys),
  );
  const { previews, unmanaged } = await options.dryRuns(async () => ({
    previews: await previewsFor(session, desired, addons, seen),
    unmanaged: seen.api?.unmanaged,
  }));
  const world = withoutDeletedMachines({ ...seen, api: seen.api && { ...seen.api, unmanaged } }, record, machines);
  const backupFolder = join(session.folders.backups, session.name);
  const planned = planCluster(
    {
      file,
      status: statusWith(record, machines),
      keys,
      content,
      record,
      image: await withSupplements(session, { cluster, status: record.status }, image, world),
      later: later.map(({ kubernetes }) => kubernetes),
      addons,
      previews,
      isIncomplete: machines.progress === "booting",
      takeOver: options.takeOver,
      strandVolumes: options.strandVolumes,
      seededHosts: images.flatMap(seedsOf).map(({ host }) => host),
      backupFolder,
      now: Date.now(),
    },
    world,
  );
  const changes = [...planned.changes];
  mergeChanges(changes, structuredClone(machines.changes.filter(({ action }) => action === "remove")));
  return { ...planned, changes, world, faults: faultsOfWorld(session, record, keys, world) };
}

export function announce(session: Session, { file, machines, images, record }: DesiredState, pass: Pass): Plan {
  const support = adviseOnSupport(images.at(-1)?.kubernetes ?? record.kubernetes, Date.now());
  const warnings = [...file.warnings, ...(machines.warnings ?? []), ...pass.warnings, ...support];
  return session.announce({ ...pass, warnings }, pass.faults);
}
