import type { Change } from "../engine/change.ts";
import { inOrder } from "../engine/step.ts";
import { isReady } from "../kube/objects.ts";
import type { ClusterRecord, HostRecord } from "../state/ledger.ts";
import { isLiveMember, type Membership } from "./membership.ts";
import { describeDrain } from "./plan-running.ts";
import { expel } from "./steps/etcd.ts";
import { reset } from "./steps/install.ts";
import { deleteNodeObject, drain, forget, markLeaving } from "./steps/remove.ts";
import type { ClusterStep } from "./steps/runtime.ts";
import { factsOfOwn, type World } from "./world.ts";

export interface RemovalPlan {
  node: HostRecord;
  change: Change;
  /** In order. */
  steps: ClusterStep[];
  /** It serves nobody, so nothing is gained by waiting with it. */
  isDead: boolean;
}

/** `membership` is undefined with an external etcd. */
export function planRemoval(
  host: HostRecord,
  record: ClusterRecord,
  world: World,
  membership: Membership | undefined,
  peers: HostRecord[],
): RemovalPlan {
  const facts = factsOfOwn(host, record, world);
  // A restore leaves the old cluster's hosts out of the new etcd.
  const isOld =
    record.restore !== undefined &&
    !host.etcdStarted &&
    !host.admitting &&
    !record.founders.some(({ name }) => name === host.name);
  const isMember = host.role === "control-plane" && membership?.isFounding === false && !isOld;
  const isDead = isMember
    ? !isLiveMember(facts, membership)
    : !facts && !isReady(world.api?.nodes.find((node) => node.metadata.name === host.name));
  const reasons = describeDrain("drain and remove", world.api?.podsOn[host.name] ?? []);
  if (isMember) reasons.push("remove its etcd member");
  if (!world.others[host.name]?.facts)
    reasons.push("it is unreachable, so it is not reset: wipe it before it comes back");

  // A kubelet that has been stopped by an earlier attempt confirms nothing.
  const drained = drain(host, facts?.activeUnits.includes("kubelet") ?? false);
  const expelled = isMember ? [expel(host, peers, facts !== undefined)] : [];
  const steps = inOrder(
    markLeaving(host),
    ...(isDead ? [...expelled, drained] : [drained, ...expelled]),
    // Reset first: a running kubelet could register again.
    ...(facts ? [reset(host, record.id)] : []),
    deleteNodeObject(host),
    forget(host),
  );
  return { node: host, steps, isDead, change: { action: "remove", subject: host.name, reasons } };
}
