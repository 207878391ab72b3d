import type { Change } from "../../engine/change.ts";
import { inOrder } from "../../engine/step.ts";
import { GarboardError, type Problem } from "../../errors.ts";
import { isReady, type NodeObject, type PersistentVolume } from "../../kube/objects.ts";
import { virtualIp } from "../../node/components/virtual-ip.ts";
import { VOLUMES_PATH } from "../../node/volumes.ts";
import { destroysDisks } from "../../providers/lookup.ts";
import { isEtcdHost, runsWorkloads } from "../../spec/roles.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import {
  describeHostPaths,
  describeStranded,
  guardLastWorkers,
  guardStranding,
  orphanedVolumes,
  type Storage,
  type StrandedVolume,
  storageWithout,
  strandedVolumes,
} from "../checks/losses.ts";
import { enrolledNodes } from "../observe/enrolled.ts";
import { isLiveMember } from "../observe/membership.ts";
import { factsOfOwn } from "../observe/world.ts";
import { withdrawEndpoints } from "../steps/endpoints.ts";
import { removeMember } from "../steps/etcd.ts";
import { reset } from "../steps/install.ts";
import { deleteNodeForGood, drain, forget, markLeaving, podsOn } from "../steps/remove.ts";
import { block } from "../steps/removed-hosts.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { Sequence } from "./graph.ts";
import type { Intent } from "./intent.ts";
import { describeDrain } from "./node/describe.ts";
import type { Pass } from "./pass.ts";
import { planRescues, type Rescue } from "./rescue.ts";
import type { Schedule } from "./schedule.ts";

/** Takes one host out of the cluster. `peers` are the hosts through which etcd can be asked. */
function removeHost(leaving: Leaving, { intent, record }: Pass, peers: HostRecord[]): ClusterStep[] {
  const { node, isDead, isMember, isOurs, hasKubelet, mayReturn, rescues } = leaving;
  const drained = drainStep(leaving, intent);
  return inOrder(
    // 1. Drain it. Until it is marked as leaving, putting it back in the file only uncordons it.
    !isDead && drained,
    markLeaving(node),
    // 2. Leave etcd before the reset: a stopped member still counts towards quorum.
    isMember && removeMember(node, peers, isOurs),
    // A dead one is drained only now, because the API may need its member gone first.
    isDead && drained,
    // 3. Reset it before its Node goes, or its kubelet could register again. One that cannot be reset is kept out.
    ...rescues.map(({ step }) => step),
    hasKubelet && !isDead && withdrawEndpoints(node, true),
    isOurs && reset(node, record.id),
    mayReturn && block(node),
    // 4. Delete its Node, and drop it from the state.
    deleteNodeForGood(node),
    forget(node),
  );
}

/** Dead hosts go at once, and live ones last, one at a time. The `early` ones have been given their place already. */
export function removeNodes(plan: Schedule, removals: RemovalPlan[], early: RemovalPlan[] = []): void {
  // Pods are evicted through the API.
  plan.hold(plan.of(removals, "drain")).until(plan.apiIsUp);

  const live = removals.filter((removal) => !removal.isDead && !early.includes(removal));
  if (live.length === 0) return;
  // Evicted pods need somewhere to go, and every proxy must have dropped a control plane before that stops.
  const othersDone = [plan.of(plan.nodes, "finish", "backends"), plan.disruptions.end];
  const sequence = new Sequence(plan);
  sequence.waitFor(plan.gate("capacity", "wait for the other nodes", othersDone));
  for (const { steps } of live) sequence.next(steps[0], steps.at(-1));
}

export interface RemovalPlan {
  node: HostRecord;
  change: Change;
  /** In order. */
  steps: ClusterStep[];
  /** It serves nothing, so there is no reason to keep it until others are ready. */
  isDead: boolean;
  runsKeepalived: boolean;
  stranded: StrandedVolume[];
}

/** What is known of a host that the file no longer lists. */
interface Leaving extends Omit<RemovalPlan, "change" | "steps"> {
  /** The names of all hosts that leave. */
  all: ReadonlySet<string>;
  /** It answers, and is still this node. */
  isOurs: boolean;
  isMember: boolean;
  hasKubelet: boolean;
  /** It cannot be reset, and its machine may still exist. */
  mayReturn: boolean;
  /** Whether volumes that only it has can stop its removal. */
  guardsVolumes: boolean;
  rescues: Rescue[];
}

/** `problems` refuse the plan. */
export function planRemovals(pass: Pass, peers: HostRecord[]): { removals: RemovalPlan[]; problems: Problem[] } {
  const { intent, hostSet, record, world } = pass;
  const names = new Set(hostSet.leaving.map(({ name }) => name));
  const storage = storageWithout(names, world.api?.nodes ?? [], world.api?.volumes ?? []);
  const lastWorkers = keepsWorkers(pass) ? [] : hostSet.leaving.filter(runsWorkloads);
  // The API servers need the etcd hosts until a later pass has sent them to their own members.
  const isNeeded = ({ node, isDead }: Leaving): boolean =>
    pass.membership?.move === "to-control-planes" && isEtcdHost(node) && !isDead;
  const due = hostSet.leaving.map((node) => assess(node, names, storage, pass)).filter((leaving) => !isNeeded(leaving));
  const removals = due.map((leaving): RemovalPlan => {
    const { node } = leaving;
    const reasons = describeRemoval(leaving, pass);
    if (node === lastWorkers.at(-1)) reasons.push("it is the last worker: pods can then run only on control planes");
    return {
      ...leaving,
      steps: removeHost(leaving, pass, peers),
      change: { action: "remove", subject: node.name, reasons },
    };
  });
  if (!isProtected(intent)) return { removals, problems: [] };
  const stranded = removals.flatMap((removal) => removal.stranded);
  return {
    removals,
    problems: [...guardStranding(stranded, [], true), ...(record.restore ? [] : guardLastWorkers(lastWorkers))],
  };
}

/** The protection that was last applied holds until an apply of its own has turned it off. */
function isProtected({ record, file }: Intent): boolean {
  return !!(record.cluster.spec.deletionProtection || file.cluster.spec.deletionProtection);
}

function keepsWorkers({ intent, world, record }: Pass): boolean {
  return (
    intent.file.cluster.spec.groups.some((group) => runsWorkloads(group) && (group.hosts.length > 0 || group.size)) ||
    enrolledNodes(world.api?.nodes, record.hosts).some(runsWorkloads)
  );
}

function assess(
  node: HostRecord,
  all: Leaving["all"],
  storage: Storage,
  { intent, hostSet, record, world, membership }: Pass,
): Leaving {
  const { api } = world;
  const facts = factsOfOwn(node, record, world);
  const isMember =
    membership?.isBootstrapping === false && membership.holders.has(node.name) && !predatesRestore(node, record);
  const isDead = isMember ? !isLiveMember(facts, membership) : !facts && !isReady(storage.nodes.get(node.name));
  // A restore must be able to finish without the hosts that were lost.
  const guardsVolumes = !record.restore || facts !== undefined;
  const pods = api?.podsOn[node.name] ?? [];
  const orphans =
    destroysDisks(record.cluster) && api?.volumes ? orphanedVolumes(node.name, facts?.volumes ?? [], api.volumes) : [];
  return {
    ...{ node, all, isMember, isDead, guardsVolumes },
    isOurs: facts !== undefined,
    rescues: planRescues(intent, node, facts, hostSet.nodes),
    hasKubelet: facts?.activeUnits.includes("kubelet") ?? false,
    runsKeepalived: facts?.activeUnits.includes(virtualIp.unit) ?? false,
    mayReturn: !facts && !world.others[node.name]?.failure?.isGone,
    stranded: guardsVolumes ? [...strandedVolumes(node.name, pods, storage), ...orphans] : [],
  };
}

/** A restore leaves the old cluster's hosts out of the new etcd. */
function predatesRestore(
  { name, etcdStarted, admitting }: HostRecord,
  { restore, initialMembers }: ClusterRecord,
): boolean {
  return restore !== undefined && !etcdStarted && !admitting && !initialMembers.some((member) => member.name === name);
}

function describeRemoval({ node, stranded, isMember, mayReturn, rescues }: Leaving, { world }: Pass): string[] {
  const pods = world.api?.podsOn[node.name] ?? [];
  const unreachable = "it is unreachable, so it is not reset: it keeps its data and keys, and cannot register again";
  return [
    ...describeDrain("drain and remove", pods),
    ...describeHostPaths(pods),
    ...describeStranded(stranded),
    ...(isMember ? ["remove its etcd member"] : []),
    ...rescues.map(({ reason }) => reason),
    ...(mayReturn && !world.others[node.name]?.facts ? [unreachable] : []),
  ];
}

/** It looks at the volumes again: the plan may have been made while no API answered, or before one was bound. */
function drainStep({ node, all, hasKubelet, guardsVolumes }: Leaving, intent: Intent): ClusterStep {
  const step = drain(node, hasKubelet);
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const [volumes, nodes, pods] = await Promise.all([
      api.list<PersistentVolume>(VOLUMES_PATH),
      api.list<NodeObject>("/api/v1/nodes"),
      podsOn(api, node.name),
    ]);
    const stranded = strandedVolumes(node.name, pods, storageWithout(all, nodes, volumes));
    const [problem] = guardStranding(stranded, intent.strandVolumes ?? [], isProtected(intent));
    if (problem) throw new GarboardError("refused", problem.message, problem);
    await step.run(runtime, control);
  };
  return guardsVolumes ? { ...step, run } : step;
}
