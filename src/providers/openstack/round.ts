import { type Change, mergeChanges } from "../../engine/change.ts";
import type { Step } from "../../engine/step.ts";
import type { SshPool } from "../../host/ssh.ts";
import type { MachinePlan, Situation } from "../provider.ts";
import { type Arrival, Arrivals } from "./arrival.ts";
import { planDisposal } from "./disposal.ts";
import type { Slot } from "./fleet.ts";
import { failureOf, META, type Server, type ServerSpec } from "./kinds/server.ts";
import { type Lineup, lineUp } from "./lineup.ts";
import { balancerName } from "./names.ts";
import type { Wanted } from "./resource.ts";
import { planWrites, stepId } from "./steps.ts";
import type { Study } from "./study.ts";

export interface Run {
  pool: SshPool;
  /** The workers that have failed during this run, by id. */
  failed: Map<string, Server>;
}

/** The steps of one round, and the hosts that the cluster can count on in it. */
export function planPass(study: Study, { machinesOnly = false }: Situation, run: Run): MachinePlan {
  const { fleet, context, outcome, settings } = study;
  const lineup = lineUp(study, run.failed, machinesOnly);
  const { ready, pending, failed, retirees, access } = lineup;
  const writes = planWrites(outcome, context);
  const writeIds = new Set(writes.steps.map(({ id }) => id));
  const disposal = planDisposal(study, writes.steps, machinesOnly);
  const waits = new Arrivals(arrivalsOf(study, lineup, writeIds, machinesOnly), {
    context,
    access,
    pool: machinesOnly ? undefined : run.pool,
    writes: writeIds,
    onFailed: (server) => run.failed.set(server.id, server),
  });

  const booting = pending
    .filter((slot) => slot.server && !isStarting(slot, writeIds))
    .map(({ name }): Change => ({ action: "add", subject: name, reasons: ["wait until it is up"] }));
  const changes: Change[] = [];
  mergeChanges(changes, [...writes.changes, ...booting, ...disposal.changes]);
  const isWaiting = pending.length > 0 || failed.length > 0;
  const staying = [...ready, ...(isWaiting ? retirees : [])];
  const leavesPool =
    !!settings.loadBalancer?.enabled && retirees.some(({ server }) => server.metadata[META.role] === "control-plane");
  return {
    members: staying.flatMap((machine) => (machine.server ? access.member(machine, machine.server) : [])),
    targets: retirees.map((machine) => access.target(machine)),
    changes,
    before: [...disposal.before, ...waits.steps()],
    after: isWaiting ? (pending.length > 0 ? [] : failed.map(failureStep)) : disposal.after,
    isObservable: isObservable(lineup, writeIds, context.cloud.mark.cluster),
    isIncomplete: isWaiting && !machinesOnly,
    hasNextPass: !machinesOnly && (pending.length > 0 || fleet.outdated.length > 0 || leavesPool),
  };
}

/** It is off, and this round starts it. */
function isStarting({ name, server }: Slot, writeIds: Set<string>): boolean {
  return server?.status === "SHUTOFF" && writeIds.has(stepId(`server/${name}`));
}

function arrivalsOf(
  study: Study,
  { pending, access }: Lineup,
  writeIds: Set<string>,
  machinesOnly: boolean,
): Arrival[] {
  const { fleet, wanted, isInUse } = study;
  const servers = new Map(wanted.filter(({ kind }) => kind === "server").map((one) => [one.name, one]));
  const slots = new Set([...pending, ...fleet.slots.filter((slot) => isStarting(slot, writeIds))]);
  return [...slots].map((slot) => {
    const isKnown = !!slot.server && isInUse(slot.server);
    const isAwaited = slot.pool.group.role !== "worker" || slot.name === access.entrance?.name || isKnown;
    const isVital = isAwaited || machinesOnly || fleet.retiring.length > 0;
    return { slot, wanted: servers.get(slot.name) as Wanted<ServerSpec>, isVital, isKnown };
  });
}

/** Whether the cluster's round can be foreseen before any of this one has run. */
function isObservable({ ready, pending, access }: Lineup, writeIds: Set<string>, cluster: string): boolean {
  const getsAddress = (name: string): boolean => writeIds.has(stepId(`floating-ip/${name}`));
  // What a new address means for the certificates is known only once there is one.
  const balancer = balancerName(cluster);
  if (getsAddress(balancer) || writeIds.has(stepId(`load-balancer/${balancer}`))) return false;
  if (ready.some((slot) => isStarting(slot, writeIds) || getsAddress(slot.name))) return false;
  return !pending.some((slot) => slot === access.entrance);
}

function failureStep(server: Server): Step<unknown> {
  const host = server.name;
  return { id: `${host}/boot`, title: "boot", host, needs: [], run: () => Promise.reject(failureOf(server)) };
}
