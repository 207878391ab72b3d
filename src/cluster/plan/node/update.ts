import { count } from "../../../errors.ts";
import { ADDED } from "../../../image/format.ts";
import { controllerOf, isReady, type Pod, podName } from "../../../kube/objects.ts";
import { CONFIG, type RestartTarget as Part } from "../../../node/input.ts";
import { formatList } from "../../../os/format.ts";
import { isStacked, type NodeSettings } from "../../../spec/cluster.ts";
import { minorOf } from "../../../spec/versions.ts";
import { describeEmptyDirs } from "../../checks/losses.ts";
import { hasMarker, type SeenHost } from "../../observe/world.ts";
import * as install from "../../steps/install.ts";
import * as kubeadm from "../../steps/kubeadm.ts";
import { installPackages, seedRegistry } from "../../steps/layers.ts";
import { awaitReady, labelNode, nodeUpdate } from "../../steps/node.ts";
import { awaitProbes } from "../../steps/probes.ts";
import { CORDONED, drain, uncordon } from "../../steps/remove.ts";
import { beginTurn, endTurn, undoable } from "../../steps/rollback.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import type { Difference } from "./compare.ts";
import { shrinksHugePages } from "./compare-settings.ts";
import {
  COPIES_PER_HOST,
  extras,
  kubeletIdentity,
  type NodeContext,
  type NodePlan,
  proof,
  proxy,
  Steps,
  servingCertificate,
} from "./context.ts";

const RESTARTS: Partial<Record<Part, string>> = {
  containerd: "containerd",
  proxy: "the API proxy",
  kubelet: "the kubelet",
  "virtual-ip": "keepalived",
  registry: "the registry",
  "control-plane": "control-plane components whose settings differ",
};

export function describeDrain(verb: string, pods: Pod[]): string[] {
  const lone = pods.filter((pod) => !controllerOf(pod)).map(podName);
  const loss = lone.length > 0 ? [`pods that nothing will start again: ${formatList(lone)}`] : [];
  return [`${verb} (${count(pods.length, "pod")} to evict)`, ...loss, ...describeEmptyDirs(pods)];
}

/** Without `settings`, its labels, taints and scripts are left alone. */
export function planRunning(
  node: SeenHost,
  settings: NodeSettings | undefined,
  difference: Difference,
  context: NodeContext,
): NodePlan {
  const { cluster, record, live, version } = context;
  const { parts, reasons, stopped } = difference;
  // A kubelet registers only when it starts.
  if (record.restore) difference.note("connect it to the restored cluster", "kubelet", "watcher");
  else if (live === null) difference.note("its Node object is missing", "kubelet", "watcher");

  const installed = /^kubernetesVersion: (.*)/m.exec(
    node.facts.installation?.texts[`${CONFIG}/kubelet.yaml`] ?? "",
  )?.[1];
  const runs = (live?.status.nodeInfo?.kubeletVersion ?? installed ?? version).replace(/^v/, "");
  // A control plane that is needed to bring the API back cannot wait for it, and a restore has nothing to go back to.
  const canWait = !record.restore && (live !== undefined || node.role === "worker");
  const isUpgrade = runs !== version && difference.layers.some(({ name }) => name === "kubelet");
  // With no other node, its pods would have nowhere to go.
  const leavesMinor = isUpgrade && minorOf(runs) !== minorOf(version) && record.hosts.length > 1;
  const losesPages = settings !== undefined && shrinksHugePages(settings, live, difference);
  const isDrained = (leavesMinor || losesPages || difference.needsDrain) && canWait;
  if (isUpgrade) {
    const rest = reasons.splice(0).filter((reason) => !difference.routine.has(reason));
    reasons.push(
      `Kubernetes ${runs} to ${version}`,
      ...(isDrained ? describeDrain("drain", context.pods) : []),
      ...rest,
    );
  } else if (isDrained) reasons.unshift(...describeDrain("drain", context.pods));
  const labels = live && settings ? nodeUpdate({ ...node, settings }, live).reasons : [];
  reasons.push(...labels);
  const isInterrupted = hasMarker(node.facts, "dirty/turn");
  const isCordoned = live ? live.metadata.annotations?.[CORDONED] !== undefined : isInterrupted;
  // As after a removal that is taken back: the drain had begun, and the host was never touched.
  const isOnlyCordoned = isCordoned && !isInterrupted && reasons.length === 0;
  if (isInterrupted) reasons.push("finish an interrupted change");
  else if (isCordoned) reasons.push("let pods back on");

  const restarted = [...parts].filter((part) => RESTARTS[part]);
  const disturbed = restarted.filter((part) => !stopped.has(part)).map((part) => RESTARTS[part]);
  const touched = [...difference.files.map(({ path }) => path), ...difference.removedFiles];
  const changesHost = difference.layers.some(({ name }) => name.startsWith(ADDED.files)) || parts.has("packages");
  const isRisky =
    isDrained ||
    disturbed.length > 0 ||
    changesHost ||
    labels.length > 0 ||
    touched.some((path) => !path.startsWith(CONFIG));
  const isNetworked = cluster.spec.network.plugin !== "none" || isReady(live ?? undefined);
  const hasWayBack = isInterrupted || (isRisky && canWait);
  const isUnproven = !hasMarker(node.facts, "done/verified");
  const isProved =
    isUnproven ||
    isCordoned ||
    hasWayBack ||
    parts.has("system") ||
    parts.has("watcher") ||
    (isNetworked && (restarted.length > 0 || !isReady(live ?? undefined)));
  if (isProved && (isUnproven || reasons.length === 0)) reasons.push("wait until it works");

  const steps = new Steps();
  const copies = planCopies(node, difference, steps, hasWayBack);
  for (const seed of difference.seeds) steps.add(seedRegistry(node, seed), steps.all.at(-COPIES_PER_HOST));
  const early = [...steps.all];
  const isAwaited = isNetworked && (isProved || hasWayBack) && !(isOnlyCordoned && isReady(live ?? undefined));
  const changes = [
    ...changeHost(node, difference, context, copies),
    settings !== undefined && (labels.length > 0 || !live) && labelNode({ ...node, settings }),
    isAwaited && awaitReady(node, parts.has("kubelet") || isInterrupted),
    isProved && !isOnlyCordoned && awaitProbes(node),
  ].filter((step) => step !== false);
  const turn = [
    ...(isDrained ? [undoable(drain(node, true), node, cluster, true)] : []),
    ...(hasWayBack
      ? [
          beginTurn(node, cluster),
          ...changes.map((step) => undoable(step, node, cluster, isDrained || isCordoned)),
          endTurn(node, cluster),
        ]
      : changes),
    ...(isDrained || isCordoned ? [uncordon(node)] : []),
  ];
  for (const step of [...turn, ...(isProved ? proof(node, settings, context) : [])]) steps.last(step);
  if (steps.all.length > 0 && reasons.length === 0) reasons.push("check its labels and taints");

  const effect = disturbed.length > 0 ? `restarts ${disturbed.join(", ")}` : undefined;
  const diffs = difference.diffs.length > 0 && !isUpgrade ? difference.diffs : undefined;
  const [first, last] = [turn[0], turn.at(-1)];
  const update =
    first && last && (hasWayBack || isCordoned)
      ? { copies: early, first, last, isUrgent: isInterrupted || isCordoned }
      : undefined;
  return {
    node,
    change: reasons.length > 0 ? { action: "change", subject: node.name, reasons, effect, diffs } : undefined,
    steps: steps.all,
    isJoining: false,
    restartsEtcd: difference.restartsEtcd && isStacked(cluster),
    turn: update,
    update,
  };
}

/** Copies what it can while the node runs undisturbed. Returns the steps that are left for its turn. */
function planCopies(
  node: SeenHost,
  { layers, stopped }: Difference,
  steps: Steps,
  isEarly: boolean,
): Record<"programs" | "images", ClusterStep[]> {
  const { layers: intact = {}, staged = {} } = node.facts.installation ?? {};
  const [programs, images] = [
    layers.filter(({ container }) => !container),
    layers.filter(({ container }) => container),
  ];
  // An adopted node's own containerd takes images too, and kube-proxy is updated before the workers have their turns.
  const canImport = isEarly && !stopped.has("containerd") && (!!intact.containerd || node.asFound !== undefined);
  const canStage = canImport && !!intact.base && !!intact.containerd;
  const unstaged = canStage ? programs.filter(({ name, digest }) => staged[name] !== digest) : [];
  for (const layer of [...unstaged, ...(canImport ? images : [])]) {
    steps.add(install.copyLayer(node, layer, "stage"), steps.all.at(-COPIES_PER_HOST));
  }
  // The base layer brings what unpacks the rest.
  programs.sort((a, b) => Number(b.name === "base") - Number(a.name === "base"));
  return {
    programs: programs.map((layer) => (canStage ? install.installLayer : install.copyLayer)(node, layer)),
    images: canImport ? [] : images.map((layer) => install.copyLayer(node, layer)),
  };
}

function changeHost(
  node: SeenHost,
  difference: Difference,
  context: NodeContext,
  copies: Record<"programs" | "images", ClusterStep[]>,
): (ClusterStep | false)[] {
  const { parts, stopped } = difference;
  const { cluster } = context;
  const service = (part: "system" | "containerd" | "watcher"): ClusterStep | false =>
    parts.has(part) && install.startService(node, part);
  // A kubelet that has only just started takes minutes to replace a static pod, so a running one restarts last.
  const order = stopped.has("kubelet")
    ? (["kubelet", "control-plane"] as const)
    : (["control-plane", "kubelet"] as const);
  return [
    difference.unlisted.size > 0 && install.noteRestarts(node, difference.unlisted),
    difference.filesDiffer && install.writeFiles(node, difference),
    ...copies.programs,
    parts.has("packages") && installPackages(node, difference),
    service("system"),
    service("containerd"),
    ...copies.images,
    servingCertificate(node, context, difference),
    kubeletIdentity(node, context, difference),
    proxy(node, difference),
    (parts.has("kubelet") || parts.has("control-plane")) && kubeadm.render(node, cluster, difference.certificates),
    ...order.map((part) => parts.has(part) && kubeadm.reconfigure(node, cluster, part)),
    service("watcher"),
    ...extras(node, context, difference),
  ];
}
