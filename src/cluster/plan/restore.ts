import type { Change } from "../../engine/change.ts";
import { after, inOrder } from "../../engine/step.ts";
import { refuse } from "../../errors.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { describeRole, isEtcdMember, runsApiServer, runsStaticPods } from "../../spec/roles.ts";
import type { Role } from "../../spec/schema.ts";
import type { HostRecord, RestoreRecord } from "../../state/state.ts";
import { guardRestoredEtcd } from "../checks/restore.ts";
import { type HostSet, successions } from "../observe/identify.ts";
import { hasData } from "../observe/membership.ts";
import { factsOfOwn, isReachable, type Node, type ReachableNode, type World } from "../observe/world.ts";
import { stopControlPlane } from "../steps/etcd.ts";
import { applyGrants } from "../steps/grants.ts";
import { reset } from "../steps/install.ts";
import { forgetClientCas, restartAddons } from "../steps/pods.ts";
import { forget } from "../steps/remove.ts";
import { noteRestored, noteStopped, pruneNodes } from "../steps/restore.ts";
import { revokeRestoredTokens } from "../steps/tokens.ts";
import { endExemption } from "../steps/webhooks.ts";
import { afterCopies, guardRestoredNodes } from "../take-over/restore.ts";
import type { ClusterPlan, Intent } from "./intent.ts";
import { checkChange, finishPlan, installAddons, type Pass, type PassPlan, planHosts } from "./pass.ts";
import { recordOf, saving } from "./record.ts";
import { planRescues, type Rescue } from "./rescue.ts";
import { updateCluster } from "./update.ts";

// A restore takes two passes. The first stops every old etcd member. The second bootstraps etcd as for a new cluster,
// with the snapshot in place of an empty database.

/** The first pass. `hostSet` is `everyone` but the new hosts that take a leaving one's name or address. */
export function planStop(
  intent: Intent,
  restore: RestoreRecord,
  world: World,
  { everyone, hostSet }: Record<"everyone" | "hostSet", HostSet>,
): Pick<ClusterPlan, "steps" | "changes"> {
  const { record, file, status } = intent;
  const { nodes, leaving } = everyone;
  refuse(guardRestoredNodes(intent, hostSet, world.found));
  const alive = leaving.filter((host) => factsOfOwn(host, record, world));
  const replaced = new Set([...successions(everyone).values()].flat());

  // 1. Stop every old control plane and etcd host. It keeps its data until the restored cluster works.
  const old = [...nodes.filter(hadStaticPods), ...alive.filter((host) => runsStaticPods(host) && !replaced.has(host))];
  const stops = old.map(stopControlPlane);

  // 2. A host whose place a new one takes cannot wait for that, and is reset now.
  const rescues = new Map(
    [...replaced].map((host) => [host, planRescues(intent, host, factsOfOwn(host, record, world), hostSet.nodes)]),
  );
  const resets = [...rescues].flatMap(([host, own]) =>
    inOrder(...own.map(({ step }) => step), alive.includes(host) && reset(host, record.id), forget(host)),
  );

  // 3. Only then does the state allow a new etcd cluster.
  const stopped = after(noteStopped(restore, leaving), ...stops, ...resets);

  const hosts = [...hostSet.nodes.map((node) => ({ ...recordOf(node), leaving: node.known?.leaving })), ...leaving];
  return {
    steps: saving(
      { ...record, cluster: file.cluster, status, hosts },
      afterCopies(hostSet, [...stops, ...resets, stopped]),
    ),
    changes: [
      describeRestore(restore, record.kubernetes),
      ...nodes.filter(isReachable).map((node) => describeNode(node, file.cluster)),
      ...leaving.map((host) => describeLeaving(host, alive.includes(host), replaced.has(host), rescues.get(host))),
    ],
  };
}

/** The second pass. */
export function planRestore(pass: Pass, restore: RestoreRecord): PassPlan {
  const { intent, record, hostSet } = pass;
  const draft = planHosts(pass);
  const { plan, removals } = draft;
  refuse([...checkChange(draft), ...guardRestoredEtcd(intent.file, intent.record, pass.versions)]);
  const stayed = new Set(hostSet.nodes.filter(isInstalled).map(({ name }) => name));
  const prune = plan.add(pruneNodes(record, hostSet.nodes));
  const restart = plan.add(stayed.size > 0 && restartAddons(stayed));

  // 4. etcd starts from the snapshot, then the control planes, and the workers' kubelets restart. The rest is as in any update.
  updateCluster(draft);

  // 5. The first thing that the new API does is to drop the Nodes of hosts that are gone. A kubelet registers only when
  //    it starts, so its Node must not be deleted after that, and no pod should be placed on a Node that is gone.
  //    That step also keeps the user's webhooks, which have no pods yet, from refusing what the restore writes.
  plan.hold(prune).until(plan.apiIsUp);
  plan.hold(plan.of(plan.controlPlanes, "controllers", "join"), plan.of(plan.workers, "kubelet")).until(prune);
  plan
    .hold(
      plan.ofCluster("access", "joining", "config", "kube-proxy", "coredns", "coredns-ready"),
      plan.of(removals, "drain"),
    )
    .until(prune);

  // 6. kube-proxy and CoreDNS would go on serving what they knew, so they restart once every kubelet is back.
  plan.hold(restart).until(plan.ofCluster("kube-proxy"), plan.of(plan.nodes, "controllers", "kubelet", "join"));
  plan.hold(plan.ofCluster("coredns-ready"), plan.of(plan.nodes, "services")).until(restart);

  // 7. What was withdrawn since the backup stays out: grants, CAs that extension API servers trust, and bootstrap tokens.
  plan.hold(plan.add(applyGrants(record)), plan.add(forgetClientCas())).until(prune);
  plan.hold(plan.add(!!intent.keys.keyRotation && revokeRestoredTokens(restore.revision))).until(prune);

  // 8. The webhooks judge everything again, add-ons included. Until all has succeeded, any apply goes on with the restore.
  const nodesWork = plan.all();
  plan.hold(plan.add(endExemption())).until(nodesWork);
  installAddons(draft);
  const everything = plan.all();
  plan.hold(plan.add(noteRestored())).until(everything);
  return finishPlan(draft, { action: "change", reasons: [`finish restoring ${restore.path}`] });
}

function isInstalled({ facts }: Node): boolean {
  return facts?.installation !== undefined;
}

/** Without the state, the file may give a host another role than the one that it has. */
function hadStaticPods({ facts }: Node): boolean {
  return !!facts?.installation && runsStaticPods({ role: facts.installation.role as Role });
}

function describeRestore({ path }: RestoreRecord, kubernetes: string): Change {
  return {
    action: "change",
    subject: "cluster",
    reasons: [`restore ${path}, with Kubernetes ${kubernetes}`],
    effect: "stops the API, and loses all that was written since that backup",
  };
}

function describeNode(node: ReachableNode, cluster: Cluster): Change {
  const { name: subject, nodeAddress } = node;
  if (!isInstalled(node))
    return { action: "add", subject, reasons: [`join as ${describeRole(node)} at ${nodeAddress}`] };
  return { action: "change", subject, reasons: [describeRestart(node, cluster)] };
}

/** The file says where the restored etcd runs, wherever the old one did. */
function describeRestart(node: ReachableNode, cluster: Cluster): string {
  const hasMember = hasData(node.facts);
  if (isEtcdMember(node, { cluster }))
    return hasMember
      ? "set its etcd data aside, and give it the backup's"
      : "start an etcd member with the backup's data";
  if (!runsApiServer(node)) return "restart its kubelet";
  return `${hasMember ? "set its etcd data aside, and " : ""}restart its control plane on the restored etcd hosts`;
}

function describeLeaving({ name }: HostRecord, isAlive: boolean, isReplaced: boolean, rescues: Rescue[] = []): Change {
  const when = isReplaced ? "first: a new host takes its place" : "once the restored cluster works";
  const reason = isAlive ? `reset it ${when}` : "forget it: it keeps its data and keys until you wipe it";
  return { action: "remove", subject: name, reasons: [...rescues.map((one) => one.reason), reason] };
}
