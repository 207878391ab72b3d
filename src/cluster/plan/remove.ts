import type { Change } from "../../engine/change.ts";
import { inOrder } from "../../engine/step.ts";
import { GarboardError, type Problem } from "../../errors.ts";
import { isReady, type NodeObject, type PersistentVolume } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import {
  describeHostPaths,
  describeStranded,
  guardStranding,
  type StrandedVolume,
  strandedVolumes,
  UNPROTECT,
} from "../checks/losses.ts";
import { isLiveMember, type Membership } from "../observe/membership.ts";
import { factsOfOwn, type World } from "../observe/world.ts";
import { expel } from "../steps/etcd.ts";
import { reset } from "../steps/install.ts";
import { deleteNodeObject, drain, forget, markLeaving, podsOn } from "../steps/remove.ts";
import { block } from "../steps/removed-hosts.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { enrolledNodes } from "./enrolled.ts";
import type { Intent } from "./intent.ts";
import { describeDrain } from "./node/update.ts";

export interface RemovalPlan {
  node: HostRecord;
  change: Change;
  /** In order. */
  steps: ClusterStep[];
  /** It serves nobody, so nothing is gained by waiting with it. */
  isDead: boolean;
  stranded: StrandedVolume[];
}

export interface Removing {
  intent: Intent;
  /** As this round writes it. */
  record: ClusterRecord;
  world: World;
  /** Undefined with an external etcd. */
  membership: Membership | undefined;
  peers: HostRecord[];
}

/** The protection that was last applied holds until its removal has been applied by itself. */
function isProtected({ record, file }: Intent): boolean {
  return !!(record.cluster.spec.deletionProtection || file.cluster.spec.deletionProtection);
}

/** `problems` refuse the plan. */
export function planRemovals(
  leaving: HostRecord[],
  removing: Removing,
): { removals: RemovalPlan[]; problems: Problem[] } {
  const { intent, record, world } = removing;
  const names = leaving.map(({ name }) => name);
  const removals = leaving.map((host) => planRemoval(host, names, removing));
  const stranded = removals.flatMap((removal) => removal.stranded);
  const problems = isProtected(intent) ? guardStranding(stranded, [], true) : [];

  const workers = removals.filter(({ node }) => node.role === "worker");
  const hasOthers =
    intent.file.cluster.spec.groups.some(({ role, hosts, size }) => role === "worker" && (hosts.length > 0 || size)) ||
    enrolledNodes(world.api?.nodes, record.hosts).some(({ role }) => role === "worker");
  if (workers.length > 0 && !hasOthers) {
    workers.at(-1)?.change.reasons.push("it is the last worker: pods can then run only on control planes");
    const message = `removing ${formatList(workers.map(({ node }) => node.name))} would leave no worker, and the cluster has deletionProtection`;
    if (isProtected(intent) && !record.restore) problems.push({ message, hint: `keep one, or ${UNPROTECT}` });
  }
  return { removals, problems };
}

function planRemoval(host: HostRecord, leaving: string[], removing: Removing): RemovalPlan {
  const { intent, record, world, membership, peers } = removing;
  const { api } = world;
  const facts = factsOfOwn(host, record, world);
  // A restore leaves the old cluster's hosts out of the new etcd.
  const isOld =
    record.restore !== undefined &&
    !host.etcdStarted &&
    !host.admitting &&
    !record.initialMembers.some(({ name }) => name === host.name);
  const isMember = host.role === "control-plane" && membership?.isBootstrapping === false && !isOld;
  const isDead = isMember
    ? !isLiveMember(facts, membership)
    : !facts && !isReady(api?.nodes.find((node) => node.metadata.name === host.name));
  // A restore must be able to finish without the hosts that were lost.
  const mayStrand = !record.restore || facts !== undefined;
  const pods = api?.podsOn[host.name] ?? [];
  const storage = { volumes: api?.volumes ?? [], nodes: api?.nodes ?? [], pods };
  const stranded = mayStrand ? strandedVolumes(host.name, leaving, storage) : [];
  const mayReturn = !facts && !world.others[host.name]?.failure?.isGone;

  const reasons = [
    ...describeDrain("drain and remove", pods),
    ...describeHostPaths(pods),
    ...describeStranded(stranded),
  ];
  if (isMember) reasons.push("remove its etcd member");
  if (mayReturn && !world.others[host.name]?.facts)
    reasons.push("it is unreachable, so it is not reset: it keeps its data and keys, and cannot register again");

  // A kubelet that has been stopped by an earlier attempt confirms nothing.
  const plain = drain(host, facts?.activeUnits.includes("kubelet") ?? false);
  const drained = mayStrand ? checkingVolumes(plain, host, leaving, intent) : plain;
  const expelled = isMember ? [expel(host, peers, facts !== undefined)] : [];
  const steps = inOrder(
    // Until it is marked, taking the removal back is only an uncordon.
    ...(isDead ? [markLeaving(host), ...expelled, drained] : [drained, markLeaving(host), ...expelled]),
    // Reset first: a running kubelet could register again.
    ...(facts ? [reset(host, record.id)] : []),
    ...(mayReturn ? [block(host)] : []),
    deleteNodeObject(host),
    forget(host),
  );
  return { node: host, steps, isDead, stranded, change: { action: "remove", subject: host.name, reasons } };
}

/** The plan may have been made while no API answered, or before a volume was bound. */
function checkingVolumes(step: ClusterStep, { name }: HostRecord, leaving: string[], intent: Intent): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const [volumes, nodes, pods] = await Promise.all([
      api.list<PersistentVolume>("/api/v1/persistentvolumes"),
      api.list<NodeObject>("/api/v1/nodes"),
      podsOn(api, name),
    ]);
    const stranded = strandedVolumes(name, leaving, { volumes, nodes, pods });
    const [problem] = guardStranding(stranded, intent.strandVolumes ?? [], isProtected(intent));
    if (problem) throw new GarboardError("refused", problem.message, problem);
    await step.run(runtime, control);
  };
  return { ...step, run };
}
