import { isDeepStrictEqual } from "node:util";
import { type Change, mergeChanges } from "../../engine/change.ts";
import type { Problem } from "../../errors.ts";
import type { NodeInput } from "../../node/input.ts";
import { ownRegistry } from "../../spec/cluster.ts";
import { runsApiServer, runsStaticPods } from "../../spec/roles.ts";
import { sourceOf } from "../../spec/sources.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { guardDowngrades, replacesContainerd } from "../checks/downgrades.ts";
import { needBundles } from "../checks/enrolled.ts";
import { usesHelm } from "../checks/layers.ts";
import { guardQuorum } from "../checks/quorum.ts";
import { guardVersions, runningVersions, type Versions } from "../checks/upgrade.ts";
import { controlPlanesBehind, type Enrolled } from "../observe/enrolled.ts";
import type { HostSet } from "../observe/identify.ts";
import { hasHealthyEtcd, isLiveMember, type Membership } from "../observe/membership.ts";
import { factsOfOwn, hasJoined, isReachable, type World } from "../observe/world.ts";
import { wantedSystemObjects } from "../system-objects/digests.ts";
import { planEnrolled } from "./enrolled.ts";
import { manageFirewalls } from "./firewalls.ts";
import { type ClusterPlan, type Intent, variantFor } from "./intent.ts";
import { planLayersAndAddons } from "./layers.ts";
import { describeEnforcement } from "./network-policy.ts";
import type { NodePlan } from "./node/context.ts";
import { planNodes } from "./node/nodes.ts";
import { orderSystemObjects } from "./order.ts";
import { probeJoins } from "./port-probes.ts";
import { asStored, saving } from "./record.ts";
import { planRelay } from "./relay.ts";
import { planRemovals, type RemovalPlan } from "./remove.ts";
import { withReturns } from "./returning.ts";
import { Schedule } from "./schedule.ts";
import { planSystemObjects } from "./system-objects.ts";
import { endWithAddons } from "./verify.ts";
import { orderVirtualIp } from "./virtual-ip.ts";

// The phases that create.ts, update.ts, upgrade.ts and restore.ts share.

/** What one reconcile pass is planned from. */
export interface Pass {
  intent: Intent;
  world: World;
  hostSet: HostSet;
  /** Undefined with an external etcd. */
  membership: Membership | undefined;
  /** Those that the API servers are to dial. */
  etcdHosts: HostRecord[];
  /** The nodes that joined from a bundle. */
  enrolled: Enrolled[];
  /** Those of this pass's image. */
  versions: Versions;
  /** What the pass writes to the state before it touches a host. */
  record: ClusterRecord;
  isLast: boolean;
}

export type PassPlan = Omit<ClusterPlan, "unreachable" | "hasNextPass">;

/** A pass's plan, from each host's own steps on. The operation adds the cluster's steps, and the order. */
export interface Draft {
  pass: Pass;
  plan: Schedule;
  /** What every node's configuration is made from. */
  shared: Omit<NodeInput, "node" | "settings" | "profile">;
  /** The digest of each system object's settings. */
  wanted: ReturnType<typeof wantedSystemObjects>;
  servers: HostRecord[];
  /** The hosts through which etcd can be asked. */
  peers: HostRecord[];
  removals: RemovalPlan[];
  /** What each host holds that the image has dropped. */
  surplus: Map<HostRecord, string[]>;
  /** Beyond those of the nodes, the cluster and the removals. */
  changes: Change[];
  warnings: Problem[];
  /** What speaks against the removals. */
  problems: Problem[];
}

/** Plans each host by itself: it joins, is updated, is removed, or stays as it is. */
export function planHosts(pass: Pass): Draft {
  const { intent, world, hostSet, membership, enrolled, record } = pass;
  const { image, keys, status, content } = intent;
  const { cluster } = intent.file;
  const { api, found } = world;
  const shared = {
    ...{ cluster, status, keys, content },
    clusterId: record.id,
    controlPlanes: hostSet.nodes.filter(runsApiServer).sort((a, b) => (a.name < b.name ? -1 : 1)),
    etcdHosts: pass.etcdHosts,
    variant: variantFor(image),
    seededHosts: ownRegistry(cluster) ? intent.seededHosts : [],
    usesHelm: usesHelm(intent.addons, api),
  };

  // Neither a kubelet nor kube-proxy may be newer than an API server, and only a bundle upgrades an enrolled one.
  const behind = controlPlanesBehind(enrolled, image.kubernetes);
  const due = hostSet.nodes.filter(isReachable).filter((node) => runsStaticPods(node) || behind.length === 0);
  const wanted = {
    ...wantedSystemObjects(shared),
    ...(behind.length > 0 && { "kube-proxy": api?.systemObjects["kube-proxy"], coredns: api?.systemObjects.coredns }),
  };
  const why = `the workers wait until it runs ${image.kubernetes}`;
  const waiting = needBundles(cluster, behind, why, " after the apply. Then apply again");

  const servers = mostPromising(pass, runsApiServer);
  const peers = membership
    ? mostPromising(pass, ({ name }) => membership.holders.has(name) || membership.paths.has(name))
    : servers;
  const has = { kubeProxy: wanted["kube-proxy"] !== undefined, dns: wanted.coredns !== undefined };
  const { nodes, surplus } = planNodes(intent, due, { shared, membership, api, record, has, peers, found });
  const { removals, problems } = planRemovals(pass, peers);
  const current = enrolled.filter((node) => !behind.includes(node));
  const { steps, changes, warnings } = planEnrolled(
    current,
    { ...shared, variants: image.variants },
    image.kubernetes,
    intent.now,
  );

  const plan = new Schedule({ cluster, status }, withReturns(nodes, due, api), api);
  plan.add([steps, removals.map((removal) => removal.steps)]);
  return {
    pass,
    plan,
    shared,
    wanted,
    servers,
    peers,
    removals,
    surplus,
    changes,
    problems,
    warnings: [...waiting, ...warnings],
  };
}

/** What speaks against any change to a cluster that exists. */
export function checkChange({ pass, plan, shared, wanted, problems }: Draft): Problem[] {
  const { intent, hostSet, world, membership, versions } = pass;
  const { file, record } = intent;
  const restarting = plan.nodes.filter(({ restartsEtcd }) => restartsEtcd).map(({ node }) => node);
  return [
    ...problems,
    ...(membership ? guardQuorum(record, hostSet, world, membership, restarting) : []),
    ...guardVersions(file, record, runningVersions(record, hostSet.nodes), versions),
    ...guardDowngrades({
      file,
      input: shared,
      api: record.restore ? undefined : world.api,
      steps: plan.all(),
      coredns: wanted.coredns,
    }),
  ];
}

/** RBAC, kubeadm's ConfigMaps, kube-proxy and CoreDNS. Returns the reasons to show for them. */
export function installSystemObjects({ plan, shared, wanted }: Draft, { isNew = false } = {}): string[] {
  const { steps, reasons } = planSystemObjects(shared, wanted, plan.nodes, plan.api, isNew);
  plan.add(steps);
  orderSystemObjects(plan);
  return reasons;
}

/** After every step so far. */
export function installAddons({ pass, plan, surplus, changes, warnings }: Draft, { isNew = false } = {}): void {
  const { nodes, api } = plan;
  const addons = planLayersAndAddons(pass.intent, { nodes, surplus, api, isNew, isLast: pass.isLast });
  endWithAddons(plan, addons.steps, { isNew });
  changes.push(...addons.changes);
  warnings.push(...addons.warnings);
}

/**
 * Adds the firewalls' rules, the probes of ports and the order of keepalived's changes, routes the copies from host to
 * host, and puts the write of the state first. `own` is the cluster's own change.
 */
export function finishPlan(draft: Draft, own: Omit<Change, "subject">): PassPlan {
  const { pass, plan, removals, servers, warnings } = draft;
  manageFirewalls(draft);
  probeJoins(draft);
  orderVirtualIp(plan, removals);
  const relayed = planRelay(plan.cluster, plan.nodes, plan.all());
  const reasons = [...describeMove(draft), ...own.reasons, ...describeEnforcement(plan)];
  const changes = [
    ...plan.nodes.flatMap(({ change }) => change ?? []),
    ...(reasons.length > 0 ? [{ action: own.action, subject: "cluster", reasons }] : []),
    ...removals.map(({ change }) => change),
  ];
  mergeChanges(changes, [...draft.changes, ...relayed.changes]);

  const isStored = isDeepStrictEqual(asStored(pass.record), asStored(pass.intent.record));
  if (!isStored && changes.length === 0)
    changes.push({ action: "change", subject: "cluster", reasons: ["note the file's new settings in the state"] });
  const usesNewBuild = relayed.steps.length > 0 && !isDeepStrictEqual(pass.record.stock, pass.intent.record.stock);
  const steps = isStored && !usesNewBuild ? relayed.steps : saving(pass.record, relayed.steps);
  return { changes, steps, servers, warnings, stranded: removals.flatMap(({ stranded }) => stranded) };
}

/** Only if binaries change: an older state does not have the source of an `image`. */
function describeMove({ pass: { record }, plan }: Draft): string[] {
  const isMoved = ({ node, isJoining, steps }: NodePlan): boolean => !isJoining && replacesContainerd(node, steps);
  if (!record.movingFrom || !plan.nodes.some(isMoved)) return [];
  return [`move from the source ${sourceOf(record.movingFrom)} to ${sourceOf(record.cluster.spec)}`];
}

/** Of the hosts that fit: healthy ones that stay, then those that are to be removed, then those that are not up yet. */
function mostPromising(
  { record, hostSet, world, membership }: Pass,
  fits: (host: HostRecord) => boolean,
): HostRecord[] {
  const staying = hostSet.nodes.filter(isReachable).filter(fits);
  const working = staying.filter(
    (node) => hasJoined(node) && (!membership?.holders.has(node.name) || hasHealthyEtcd(node.facts)),
  );
  const leaving = hostSet.leaving.filter(fits).filter((host) => {
    const facts = factsOfOwn(host, record, world);
    // In a move, its API server may well serve without its own member.
    const needsMember = membership?.holders.has(host.name) && !(membership.move && fits === runsApiServer);
    return facts && (!membership || !needsMember || isLiveMember(facts, membership));
  });
  return [...working, ...leaving, ...staying.filter((node) => !working.includes(node))];
}
