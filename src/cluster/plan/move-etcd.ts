import type { Change } from "../../engine/change.ts";
import { inOrder } from "../../engine/step.ts";
import { refuse } from "../../errors.ts";
import { isEtcdHost, runsApiServer } from "../../spec/roles.ts";
import type { HostRecord } from "../../state/state.ts";
import { adviseOnMove } from "../checks/etcd-hosts.ts";
import { hasData, hasHealthyEtcd, hasVote, isMemberOf, type Membership } from "../observe/membership.ts";
import { hasMarker, type SeenHost } from "../observe/world.ts";
import * as etcd from "../steps/etcd.ts";
import { startStage } from "../steps/kubeadm.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { NodePlan } from "./node/context.ts";
import { orderJoins } from "./order.ts";
import {
  checkChange,
  type Draft,
  finishPlan,
  installAddons,
  installSystemObjects,
  type Pass,
  type PassPlan,
  planHosts,
} from "./pass.ts";
import { removeNodes } from "./remove.ts";
import { rollControlPlanes, rollEtcdHosts, rollWorkers } from "./rolling-update.ts";
import { verifyNodes } from "./verify.ts";

/**
 * The first of the two passes that move etcd between the control planes and etcd hosts. Throughout it the API servers
 * are set to dial the etcd hosts, so a control plane's member can come or go while its API server serves. The second
 * pass is an ordinary update. After a move back, it is the one that has each API server dial its own member, and then
 * removes the etcd hosts.
 */
export function planMove(pass: Pass, membership: Membership): PassPlan {
  const draft = planHosts(pass);
  const { plan, removals } = draft;
  refuse(checkChange(draft));
  const controlPlanes = plan.controlPlanes.filter(({ node }) => runsApiServer(node));
  const isComing = membership.move === "to-control-planes";

  // 1. Members that a fault or an interruption has left broken on control planes go. etcd would take no learner.
  const broken = controlPlanes.filter(({ node }) => isBroken(node, membership, pass));
  for (const one of broken) clearMember(draft, one, membership);
  const others = controlPlanes.filter((one) => !broken.includes(one) || isComing);

  // 2. The etcd hosts join one at a time, and then each API server is sent to them.
  rollControlPlanes(plan, removals);
  rollEtcdHosts(plan);
  const reasons = installSystemObjects(draft);
  orderJoins(plan);
  rollWorkers(plan);
  verifyNodes(plan);

  // 3. Each control plane gains its member, or gives it up, one at a time.
  const earlier = plan.controlPlanes.map(({ steps }) => steps);
  plan.disruptions.waitFor(earlier, plan.of(controlPlanes, "probes", "stand-down"));
  if (isComing) addMembers(draft, others, broken, membership);
  else retireMembers(draft, others, membership);

  removeNodes(plan, removals);
  installAddons(draft);
  draft.changes.push(...describeMove(controlPlanes, membership), ...describeWaiting(draft));
  draft.warnings.push(...adviseOnMove(pass));
  const goal = isComing ? "from its hosts to the control planes" : "from the control planes to its own hosts";
  return finishPlan(draft, { action: "change", reasons: [`move etcd ${goal}, one member at a time`, ...reasons] });
}

function isListed(node: HostRecord, { members, holders }: Membership): boolean {
  return members?.some(isMemberOf(node)) ?? holders.has(node.name);
}

function isLearner(node: HostRecord, { members }: Membership): boolean {
  return members?.find(isMemberOf(node))?.isLearner === true;
}

/** It has a member or what is left of one, and no restart would make that serve. */
function isBroken(node: SeenHost, membership: Membership, { world }: Pass): boolean {
  const { facts } = node;
  const [listed, hasMember] = [isListed(node, membership), hasData(facts)];
  if (!listed || !hasMember) return listed || hasMember || facts.installation?.versions.etcd !== undefined;
  // A learner needs its node to run, and the node's repair would wait for it to vote.
  if (isLearner(node, membership)) return true;
  if (membership.move === "to-control-planes")
    return membership.paths.get(node.name) === "learner" && !hasHealthyEtcd(facts) && !!world.api;
  // It may be all that its own API server has, and a member is removed under a Lease.
  return !!world.api && !!membership.members && !hasHealthyEtcd(facts);
}

function clearMember({ plan, peers }: Draft, one: NodePlan, membership: Membership): void {
  const { node, steps, update } = one;
  const isInstalled = hasMarker(node.facts, "done/claimed") && plan.of([one], "reset").length === 0;
  const stop = isInstalled && etcd.stopMember(node);
  const expel = etcd.retireMember(node, peers, false);
  // Nothing is erased while etcd may still count on it. `rollControlPlanes` gives the removal its place.
  // A removal needs the API, though, so without one a learner stops first.
  const isExpelledFirst =
    isListed(node, membership) && hasData(node.facts) && (!!plan.api || !isLearner(node, membership));
  const order = inOrder(...(isExpelledFirst ? [expel, stop] : [stop, expel]));
  plan.add(membership.move === "to-control-planes" ? order : forgettingMember(node, order));
  // Its own steps would wait for the pod to be healthy.
  plan.hold(steps.length > 0 && plan.of([one], "begin-turn", "control-plane", "probes")).until(stop);
  // Its API server may be down, so the others cannot be spared before it is back.
  if (update) update.isUrgent = true;
}

function addMembers(draft: Draft, controlPlanes: NodePlan[], cleared: NodePlan[], { paths }: Membership): void {
  const { peers, pass } = draft;
  const isAdded = (one: NodePlan): boolean => paths.get(one.node.name) === "member" && !cleared.includes(one);
  // The state has yet to note its vote. If etcd could not be asked it may be a learner, of which etcd allows only one.
  for (const { node } of controlPlanes.filter((one) => isAdded(one) && !hasVote(one.node)))
    inTurn(draft, inOrder(startStage(node, pass.record, "member"), etcd.promote(node, peers)));
  for (const { node } of controlPlanes.filter((one) => !isAdded(one))) {
    const steps = [etcd.addLearner(node, peers), startStage(node, pass.record, "member"), etcd.promote(node, peers)];
    inTurn(draft, inOrder(...steps));
  }
}

function retireMembers(draft: Draft, controlPlanes: NodePlan[], { holders }: Membership): void {
  for (const { node } of controlPlanes.filter((one) => holders.has(one.node.name))) {
    // Leave etcd before the stop: a stopped member still counts towards quorum.
    inTurn(draft, forgettingMember(node, inOrder(etcd.retireMember(node, draft.peers, true), etcd.stopMember(node))));
  }
}

function inTurn({ plan }: Draft, steps: ClusterStep[]): void {
  plan.add(steps);
  plan.disruptions.next(steps[0], steps.at(-1));
}

/** The move is over once the state knows of no member on any control plane. */
function forgettingMember(node: HostRecord, steps: ClusterStep[]): ClusterStep[] {
  return steps.map((step) => (step === steps.at(-1) ? etcd.thenForgetMember(node, step) : step));
}

function describeMove(controlPlanes: NodePlan[], { move, paths, holders }: Membership): Change[] {
  const isComing = move === "to-control-planes";
  const reason = isComing
    ? "add it to etcd as a learner, give it a vote, and then have its API server dial it"
    : "remove its etcd member, and set its data aside";
  return controlPlanes
    .filter(({ node }) => (isComing ? paths.get(node.name) === "learner" || !hasVote(node) : holders.has(node.name)))
    .map(({ node }) => ({ action: "change", subject: node.name, reasons: [reason] }));
}

/** So that one confirmation covers both passes. */
function describeWaiting({ pass, removals }: Draft): Change[] {
  const reasons = ["remove it and its etcd member, once the control planes run etcd"];
  return pass.hostSet.leaving
    .filter((host) => isEtcdHost(host) && !removals.some(({ node }) => node === host))
    .map(({ name }) => ({ action: "remove", subject: name, reasons }));
}
