import { isDeepStrictEqual } from "node:util";
import type { NodeIdentity } from "../bundle/input.ts";
import { mergeChanges } from "../engine/change.ts";
import { refuse } from "../errors.ts";
import { isControlPlane, isStacked, ownRegistry } from "../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../state/ledger.ts";
import { enrolledNodes, needBundles, planEnrolled, planesBehind } from "./enrolled.ts";
import type { Roster } from "./identify.ts";
import { type ClusterPlan, type Intent, variantFor, versionsOf } from "./intent.ts";
import { link } from "./link.ts";
import { guardQuorum, hasHealthyEtcd, isLiveMember, type Membership, readMembership } from "./membership.ts";
import { planCargo, usesHelm } from "./plan-cargo.ts";
import { planNodes } from "./plan-nodes.ts";
import { planParts } from "./plan-parts.ts";
import { asStored, nextRecord, saving } from "./plan-record.ts";
import { planRelay } from "./plan-relay.ts";
import { planRemovals } from "./plan-removal.ts";
import { withReturns } from "./plan-returning.ts";
import { guardEnrolled, planUpgrade } from "./plan-upgrade.ts";
import { restoreSteps } from "./restore.ts";
import { wantedParts } from "./steps/cluster.ts";
import { guardUpgrade, guardVersions, hasBegun, runningVersions } from "./upgrade.ts";
import { factsOfOwn, hasJoined, isReachable, type World } from "./world.ts";

/** The steps that can be planned from what is known now. `isLast`: no further round follows. */
export function planRound(
  intent: Intent,
  roster: Roster,
  world: World,
  isLast: boolean,
): Pick<ClusterPlan, "changes" | "steps" | "servers" | "warnings" | "stranded"> {
  const { file, image, keys } = intent;
  const { cluster } = file;
  const { api } = world;
  const membership = isStacked(cluster) ? readMembership(intent.record, roster, world) : undefined;
  const isNew = !intent.record.restore && (membership?.isFounding ?? intent.record.founders.length === 0);
  const versions = versionsOf(cluster, image);
  const isUpgrade =
    !isNew && (versions.kubernetes !== intent.record.kubernetes || versions.etcd !== intent.record.etcd);
  const record = {
    ...nextRecord(intent, roster, membership),
    ...(isNew && versions),
    ...(!isUpgrade && { upgrade: undefined }),
  };
  const servers = serversOf(record, roster, world, membership);

  const controlPlanes: NodeIdentity[] = roster.nodes.filter(isControlPlane).sort((a, b) => (a.name < b.name ? -1 : 1));
  const shared = {
    cluster,
    clusterId: record.id,
    keys,
    controlPlanes,
    variant: variantFor(image),
    content: intent.content,
    seededHosts: ownRegistry(cluster) ? intent.seededHosts : [],
    usesHelm: usesHelm(intent.addons, api),
  };
  const wanted = wantedParts(shared);
  const enrolled = record.restore ? [] : enrolledNodes(api?.nodes, [...roster.nodes, ...roster.leaving]);
  // Workers and kube-proxy may not be newer than any API server.
  const behind = planesBehind(enrolled, image.kubernetes);
  if (behind.length > 0) Object.assign(wanted, { "kube-proxy": api?.parts["kube-proxy"], coredns: api?.parts.coredns });
  const due = roster.nodes.filter(isReachable).filter(({ role }) => role === "control-plane" || behind.length === 0);
  const has = { kubeProxy: wanted["kube-proxy"] !== undefined, dns: wanted.coredns !== undefined };
  const planned = planNodes(intent, due, { shared, membership, api, record, has, peers: servers, found: world.found });
  const { surplus } = planned;
  const nodes = withReturns(planned.nodes, due, api);
  const { removals, problems } = planRemovals(roster.leaving, { intent, record, world, membership, peers: servers });

  const restarting = nodes.filter(({ restartsEtcd }) => restartsEtcd).map(({ node }) => node);
  const way = { next: image.kubernetes, last: intent.later.at(-1) ?? image.kubernetes };
  refuse([
    ...problems,
    ...(membership ? guardQuorum(intent.record, roster, world, membership, restarting) : []),
    ...(isNew ? [] : guardVersions(file, intent.record, runningVersions(intent.record, roster.nodes), versions)),
    ...guardEnrolled(intent, enrolled, isUpgrade),
    ...(isUpgrade ? guardUpgrade({ file, record: intent.record, nodes: roster.nodes, membership, api, ...way }) : []),
  ]);

  const { steps: own, action, reasons } = planParts(shared, wanted, nodes, api, isNew);
  if (isUpgrade) {
    const upgrade = planUpgrade(intent, record, versions, servers, hasBegun(record, roster.nodes));
    own.push(...upgrade.steps);
    reasons.unshift(...upgrade.reasons);
  }
  if (record.restore) {
    own.push(...restoreSteps(record, roster));
    reasons.splice(0, reasons.length, `finish restoring ${record.restore.path}`);
  }
  const final = planCargo(intent, { nodes, surplus, api, isNew, isLast });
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
  { nodes, leaving }: Roster,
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
