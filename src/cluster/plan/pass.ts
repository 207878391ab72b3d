import { isDeepStrictEqual } from "node:util";
import { mergeChanges } from "../../engine/change.ts";
import { refuse } from "../../errors.ts";
import type { NodeIdentity } from "../../node/input.ts";
import { isControlPlane, isStacked, ownRegistry } from "../../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { guardUpgrade, guardVersions, hasBegun, runningVersions } from "../checks/upgrade.ts";
import type { HostSet } from "../observe/identify.ts";
import { guardQuorum, hasHealthyEtcd, isLiveMember, type Membership, readMembership } from "../observe/membership.ts";
import { factsOfOwn, hasJoined, isReachable, type World } from "../observe/world.ts";
import { wantedSystemObjects } from "../steps/cluster.ts";
import { enrolledNodes, needBundles, planEnrolled, planesBehind } from "./enrolled.ts";
import { type ClusterPlan, type Intent, variantFor, versionsOf } from "./intent.ts";
import { planLayersAndAddons, usesHelm } from "./layers.ts";
import { planNodes } from "./node/nodes.ts";
import { link } from "./order.ts";
import { asStored, nextRecord, saving } from "./record.ts";
import { planRelay } from "./relay.ts";
import { planRemovals } from "./remove.ts";
import { restoreSteps } from "./restore.ts";
import { withReturns } from "./returning.ts";
import { planSystemObjects } from "./system-objects.ts";
import { guardEnrolled, planUpgrade } from "./upgrade.ts";

/** The steps that can be planned from what is known now. `isLast`: no further round follows. */
export function planPass(
  intent: Intent,
  hostSet: HostSet,
  world: World,
  isLast: boolean,
): Pick<ClusterPlan, "changes" | "steps" | "servers" | "warnings" | "stranded"> {
  const { file, image, keys } = intent;
  const { cluster } = file;
  const { api } = world;
  const membership = isStacked(cluster) ? readMembership(intent.record, hostSet, world) : undefined;
  const isNew = !intent.record.restore && (membership?.isBootstrapping ?? intent.record.initialMembers.length === 0);
  const versions = versionsOf(cluster, image);
  const isUpgrade =
    !isNew && (versions.kubernetes !== intent.record.kubernetes || versions.etcd !== intent.record.etcd);
  const record = {
    ...nextRecord(intent, hostSet, membership),
    ...(isNew && versions),
    ...(!isUpgrade && { upgrade: undefined }),
  };
  const servers = serversOf(record, hostSet, world, membership);

  const controlPlanes: NodeIdentity[] = hostSet.nodes.filter(isControlPlane).sort((a, b) => (a.name < b.name ? -1 : 1));
  const shared = {
    cluster,
    status: intent.status,
    clusterId: record.id,
    keys,
    controlPlanes,
    variant: variantFor(image),
    content: intent.content,
    seededHosts: ownRegistry(cluster) ? intent.seededHosts : [],
    usesHelm: usesHelm(intent.addons, api),
  };
  const wanted = wantedSystemObjects(shared);
  const enrolled = record.restore ? [] : enrolledNodes(api?.nodes, [...hostSet.nodes, ...hostSet.leaving]);
  // Workers and kube-proxy may not be newer than any API server.
  const behind = planesBehind(enrolled, image.kubernetes);
  if (behind.length > 0)
    Object.assign(wanted, { "kube-proxy": api?.systemObjects["kube-proxy"], coredns: api?.systemObjects.coredns });
  const due = hostSet.nodes.filter(isReachable).filter(({ role }) => role === "control-plane" || behind.length === 0);
  const has = { kubeProxy: wanted["kube-proxy"] !== undefined, dns: wanted.coredns !== undefined };
  const planned = planNodes(intent, due, { shared, membership, api, record, has, peers: servers, found: world.found });
  const { surplus } = planned;
  const nodes = withReturns(planned.nodes, due, api);
  const { removals, problems } = planRemovals(hostSet.leaving, { intent, record, world, membership, peers: servers });

  const restarting = nodes.filter(({ restartsEtcd }) => restartsEtcd).map(({ node }) => node);
  const way = { next: image.kubernetes, last: intent.later.at(-1) ?? image.kubernetes };
  refuse([
    ...problems,
    ...(membership ? guardQuorum(intent.record, hostSet, world, membership, restarting) : []),
    ...(isNew ? [] : guardVersions(file, intent.record, runningVersions(intent.record, hostSet.nodes), versions)),
    ...guardEnrolled(intent, enrolled, isUpgrade),
    ...(isUpgrade ? guardUpgrade({ file, record: intent.record, nodes: hostSet.nodes, membership, api, ...way }) : []),
  ]);

  const { steps: own, action, reasons } = planSystemObjects(shared, wanted, nodes, api, isNew);
  if (isUpgrade) {
    const upgrade = planUpgrade(intent, record, versions, servers, hasBegun(record, hostSet.nodes));
    own.push(...upgrade.steps);
    reasons.unshift(...upgrade.reasons);
  }
  if (record.restore) {
    own.push(...restoreSteps(record, hostSet));
    reasons.splice(0, reasons.length, `finish restoring ${record.restore.path}`);
  }
  const final = planLayersAndAddons(intent, { nodes, surplus, api, isNew, isLast });
  const groups = { ...shared, variants: image.variants };
  const outside = planEnrolled(
    enrolled.filter((node) => !behind.includes(node)),
    groups,
    image.kubernetes,
    intent.now,
  );
  const warnings = [
    ...needBundles(
      cluster,
      behind,
      `the workers wait until it runs ${image.kubernetes}`,
      " after the apply. Then apply again",
    ),
    ...outside.warnings,
  ];
  const linked = link({ cluster, nodes, own: [...own, ...outside.steps], removals, last: final.steps, api });
  const { steps, changes: leftovers } = planRelay(cluster, nodes, linked);
  const changes = [
    ...nodes.flatMap(({ change }) => change ?? []),
    ...(reasons.length > 0 ? [{ action, subject: "cluster", reasons }] : []),
    ...removals.map(({ change }) => change),
  ];
  mergeChanges(changes, [...outside.changes, ...final.changes, ...leftovers]);
  const stranded = removals.flatMap((removal) => removal.stranded);
  if (isDeepStrictEqual(asStored(record), asStored(intent.record)))
    return { changes, steps, servers, warnings, stranded };
  if (changes.length === 0)
    changes.push({ action: "change", subject: "cluster", reasons: ["note the file's new settings in the state"] });
  return { changes, steps: saving(record, steps), servers, warnings, stranded };
}

/** Healthy control planes that stay, then those that are on their way out, then those that are not up yet. */
function serversOf(
  record: ClusterRecord,
  { nodes, leaving }: HostSet,
  world: World,
  membership: Membership | undefined,
): HostRecord[] {
  const planes = nodes.filter(isReachable).filter(isControlPlane);
  const working = planes.filter((node) => hasJoined(node) && (!membership || hasHealthyEtcd(node.facts)));
  const outgoing = leaving.filter((host) => {
    const facts = host.role === "control-plane" ? factsOfOwn(host, record, world) : undefined;
    return facts && (!membership || isLiveMember(facts, membership));
  });
  return [...working, ...outgoing, ...planes.filter((node) => !working.includes(node))];
}
