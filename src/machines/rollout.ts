import { type Change, mergeChanges } from "../engine/change.ts";
import { isNodeGroup } from "../spec/cluster.ts";
import { isEtcdHost, runsApiServer, runsStaticPods } from "../spec/roles.ts";
import { orderDeletions } from "./disposal.ts";
import type { MachineDriver, Provisioning } from "./driver.ts";
import { type Awaited, bootStep, type ContactContext, FirstContact } from "./first-contact.ts";
import type { Fleet, Removal, Slot } from "./fleet.ts";
import type { MachinePlan, MachineStep } from "./plan.ts";
import { type Destination, Routes } from "./routes.ts";

export interface RolloutContext extends Omit<ContactContext, "routes"> {
  /** Nobody logs in to a machine, and none that is in use is deleted. */
  machinesOnly: boolean;
}

/** Plans one pass towards `fleet`: create machines, wait for them, hand them to the cluster, and delete the retired. */
export function planRollout(planned: Fleet, context: RolloutContext): MachinePlan<never> {
  const { driver, keys, machinesOnly } = context;
  const fleet = { ...planned, retiring: planned.retiring.map((one) => asAddressed(one, driver)) };
  const { provisioning } = driver;
  const { ready, pending, failed } = sortSlots(fleet, context);
  const routes = new Routes(jumpHostCandidates(fleet, ready, pending), driver, keys);
  const deletions = orderDeletions(fleet, driver, machinesOnly);

  const poweredOn = fleet.slots.filter((slot) => slot.machine?.state === "stopped" && provisioning.stepFor(slot.name));
  const awaited = [...new Set([...pending, ...poweredOn])].map(
    (slot): Awaited => ({ slot, isRequired: machinesOnly || isRequired(slot, fleet, routes) }),
  );
  const contact = new FirstContact(awaited, { ...context, routes });
  const booting = pending
    .filter((slot) => slot.machine && !poweredOn.includes(slot))
    .map(({ name }): Change => ({ action: "add", subject: name, reasons: ["wait until it is up"] }));
  const changes: Change[] = [];
  mergeChanges(changes, [...provisioning.changes, ...booting, ...deletions.changes]);

  // A retiring machine stays in the cluster until every replacement is up.
  const isWaiting = pending.length > 0 || failed.length > 0;
  const members = [...ready, ...(isWaiting ? fleet.retiring : [])].flatMap((one) => routes.member(one) ?? []);
  // The load balancer lists a retiring API server until it is deleted, and drops it in the pass after.
  const hasStaleBackend = driver.hasApiLoadBalancer && fleet.retiring.some(isApiServer);
  // Likewise, the cloud's firewall has rules for etcd hosts until the last is deleted.
  const hasStaleRules =
    fleet.retiring.some(({ machine }) => isForEtcd(machine)) && !fleet.slots.some(({ pool }) => isForEtcd(pool.group));
  const isRolling = fleet.outdated.length > 0 || hasStaleBackend || hasStaleRules;
  return {
    members,
    changes,
    provision: [...deletions.provision, ...(machinesOnly ? contact.bootSteps() : contact.steps())],
    // A failure is reported last, so that it does not keep the other machines from joining.
    dispose: pending.length > 0 ? [] : failed.length > 0 ? failed : deletions.dispose,
    progress: isWaiting ? "booting" : isRolling ? "rolling" : "settled",
    reachable: keepsRoutes(ready, pending, poweredOn, routes.jumpHost, provisioning) ? "now" : "after-provisioning",
    retiring: fleet.retiring.map((one) => routes.target(one)),
    surplus: [...fleet.retiring.map(({ machine }) => machine), ...fleet.ignored].map(({ id, name, role }) => ({
      name,
      role,
      hostKey: keys.host(id).publicKey,
    })),
  };
}

/** A machine that is being retired gets no public address that its pool has only now come to need. */
function asAddressed(removal: Removal, driver: MachineDriver): Removal {
  const { name, pool } = removal;
  if (!pool || driver.lookUp(name).publicAddress) return removal;
  return { ...removal, pool: { ...pool, hasPublicAddress: false } };
}

/** `failed` has a step that reports the error of each machine that failed to boot earlier in this run. */
function sortSlots(
  { slots }: Fleet,
  { failures, machinesOnly }: RolloutContext,
): { ready: Slot[]; pending: Slot[]; failed: MachineStep[] } {
  const isReady = ({ machine }: Slot): boolean => (machinesOnly ? machine?.state === "running" : !!machine?.isInUse);
  const failureOf = ({ machine }: Slot): Error | undefined => machine && failures.get(machine.id);
  return {
    ready: slots.filter(isReady),
    pending: slots.filter((slot) => !isReady(slot) && !failureOf(slot)),
    failed: slots.filter(failureOf).map((slot) => bootStep(slot.name, () => Promise.reject(failureOf(slot)))),
  };
}

/** Running and up to date is best. A retiring machine comes before its replacement, which is not up yet. */
function jumpHostCandidates({ outdated, retiring }: Fleet, ready: Slot[], pending: Slot[]): Destination[] {
  const old = new Set(outdated.map(({ name }) => name));
  const score = ({ name, machine }: Slot): number => 2 * Number(machine?.state === "running") + Number(!old.has(name));
  // The nodes stop admitting bastions in the pass in which the last one goes.
  const admitted = retiring.filter(({ pool }) => pool && (isNodeGroup(pool.group) || pool.group.size));
  return [...ready.toSorted((a, b) => score(b) - score(a)), ...admitted, ...pending];
}

/** Only a new worker may be late, and only if nothing is reached through it and nothing waits to be retired. */
function isRequired({ name, pool: { group }, machine }: Slot, { retiring }: Fleet, { jumpHost }: Routes): boolean {
  const isWorker = isNodeGroup(group) && !runsStaticPods(group);
  return !isWorker || !!machine?.isInUse || name === jumpHost?.name || retiring.length > 0;
}

function isApiServer({ machine: { role } }: Removal): boolean {
  return role !== undefined && role !== "bastion" && runsApiServer({ role });
}

function isForEtcd({ role }: Pick<Removal["machine"], "role">): boolean {
  return role !== undefined && role !== "bastion" && isEtcdHost({ role });
}

/** Whether the members can be observed, and their certificates planned, before the provisioning has run. */
function keepsRoutes(
  ready: Slot[],
  pending: Slot[],
  poweredOn: Slot[],
  jumpHost: Destination | undefined,
  provisioning: Provisioning,
): boolean {
  if (provisioning.changesApiAddress || pending.some((slot) => slot === jumpHost)) return false;
  return !ready.some((slot) => poweredOn.includes(slot) || provisioning.changesAddressOf(slot.name));
}
