import type { Change } from "../../../engine/change.ts";
import { ADDED } from "../../../image/format.ts";
import type { Layer } from "../../../image/image.ts";
import type { NodeInput } from "../../../node/input.ts";
import { turnsSwapOff } from "../../../node/kubelet.ts";
import { isLateLayer } from "../../../node/layers.ts";
import { formatBytes } from "../../../os/format.ts";
import { trustBundle } from "../../../pki/keys.ts";
import { type EtcdPath, hasData } from "../../observe/membership.ts";
import { hasJoined, hasMarker, type ReachableNode } from "../../observe/world.ts";
import * as etcd from "../../steps/etcd.ts";
import * as install from "../../steps/install.ts";
import * as kubeadm from "../../steps/kubeadm.ts";
import { installPackages, seedRegistry } from "../../steps/layers.ts";
import { awaitReady, labelNode } from "../../steps/node.ts";
import { awaitProbes } from "../../steps/probes.ts";
import { deleteNodeObject } from "../../steps/remove.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import type { Difference } from "./compare.ts";
import {
  COPIES_PER_HOST,
  extras,
  kubeletIdentity,
  type NodeContext,
  type NodePlan,
  type Optional,
  proof,
  proxy,
  Steps,
  servingCertificate,
} from "./context.ts";

export interface Joining {
  /** With the facts that it will have once it is reset, if it is to be. */
  node: ReachableNode;
  input: NodeInput;
  difference: Difference;
  /** Undefined for a worker, and with an external etcd. */
  path: EtcdPath | undefined;
  isReset: boolean;
}

/** The layers that each stage of a new control plane adds, in the order in which they are copied. Others follow. */
const LAYERS_FOR = {
  etcd: ["base", "containerd", "kubeadm", "etcd-tools", "kubelet", "pause-image", "etcd-image"],
  "kube-apiserver": ["kube-apiserver-image", "kubectl"],
};
const COPY_ORDER = Object.values(LAYERS_FOR).flat();

/** Programs that can wait until the images of etcd and the API server are there. */
const LATE_PROGRAMS = ["kubectl", "cni-plugins"];

export function planJoining(joining: Joining, context: NodeContext): NodePlan {
  const { node, difference, path, isReset } = joining;
  const { cluster, keys, record, live, peers } = context;
  const steps = new Steps();
  const isClaimed = hasMarker(node.facts, "done/claimed");

  // Nothing on the host is stopped or erased while etcd still counts on it.
  const expelled = steps.add(path === "admit" && etcd.expel(node, peers, isReset || hasJoined(node)));
  if (isReset) steps.last(install.resetToRejoin(node, record.id));
  else if (expelled && isClaimed) steps.last(etcd.standDown(node));
  const first = isReset || isClaimed ? [...steps.all] : [];
  const claimed = steps.add(!isClaimed && install.claim(node, record), ...first);
  const cleared = [...first, claimed];
  const host = planHost(joining, context, steps, cleared);
  const wantsHook = node.settings.scripts.beforeJoin !== undefined && !hasMarker(node.facts, "done/beforeJoin");
  const hook = steps.last(wantsHook && install.runHook(node, "beforeJoin", cluster.metadata.name));

  // The Node of an earlier life would keep kubeadm from joining, and says nothing true about this one.
  const mayHaveNode = live !== null && node.known !== undefined;
  if (node.role === "worker") {
    steps.last(proxy(node, difference));
    steps.last((!!live || mayHaveNode) && deleteNodeObject(node));
    steps.last(kubeadm.join(node, record, trustBundle(keys)));
  } else {
    startControlPlane(joining, context, steps, host, { cleared, expelled, hook });
    steps.last(!!live && !isClaimed && deleteNodeObject(node));
    // It comes as late as it can: its health checks would slow API servers that are still starting.
    steps.last(proxy(node, difference));
    steps.last(kubeadm.startStage(node, record, "controllers"));
  }
  const joined = steps.all.at(-1);
  steps.add(labelNode(node), joined);
  steps.add(install.startService(node, "watcher"), joined);
  // Its registry starts only once it is full, so no node is told that an image is missing.
  for (const seed of difference.seeds) steps.add(seedRegistry(node, seed), steps.all.at(-COPIES_PER_HOST));
  for (const step of extras(node, context, difference)) steps.last(step);
  const isStale = node.role === "control-plane" && (mayHaveNode || record.restore !== undefined);
  steps.last(cluster.spec.network.plugin !== "none" && awaitReady(node, isStale));
  steps.last(awaitProbes(node));
  for (const step of proof(node, node.settings, context)) steps.last(step);
  return {
    node,
    steps: steps.all,
    change: describe(joining, context),
    isJoining: true,
    restartsEtcd: false,
    turn: undefined,
  };
}

interface HostSteps extends Record<"files" | "system" | "containerd" | "certificate", Optional> {
  layers: Map<string, ClusterStep>;
  /** The image's host files and OS packages, which its first pod may need. */
  cargo: Optional[];
}

/** Files, programs, host settings, containerd and its images. */
function planHost({ node, difference }: Joining, context: NodeContext, steps: Steps, first: Optional[]): HostSteps {
  const { parts } = difference;
  const layers = new Map<string, ClusterStep>();
  const place = ({ name }: Layer): number => (COPY_ORDER.indexOf(name) + 1 || COPY_ORDER.length + 1) - 1;
  const copy = (late: boolean, ...forImages: Optional[]): void => {
    const due = difference.layers.filter(
      (layer) => (!!layer.container || isLateLayer(layer) || LATE_PROGRAMS.includes(layer.name)) === late,
    );
    for (const layer of due.sort((a, b) => place(a) - place(b))) {
      // Every control plane gets what its API server needs before any gets the rest.
      const isUrgent = node.role === "control-plane" && COPY_ORDER.includes(layer.name);
      const step = { ...install.copyLayer(node, layer), ...(isUrgent && { rank: -1 }) };
      const earlier = layer.container ? forImages : [];
      steps.add(step, ...first, ...earlier, layers.get("base"), [...layers.values()].at(-COPIES_PER_HOST));
      layers.set(layer.name, step);
    }
  };

  const files = steps.add(difference.filesDiffer && install.writeFiles(node, difference), ...first);
  copy(false);
  const cargo = [...layers]
    .filter(([name]) => name.startsWith(ADDED.files) || name.startsWith(ADDED.packages))
    .map(([, step]): Optional => step);
  cargo.push(steps.add(parts.has("packages") && installPackages(node, difference), ...first, ...cargo));
  const system = steps.add(parts.has("system") && install.startService(node, "system"), ...first, files);
  const runtime = parts.has("containerd") && install.startService(node, "containerd");
  const containerd = steps.add(runtime, ...first, files, system, layers.get("base"), layers.get("containerd"));
  copy(true, containerd, layers.get("containerd"));
  const certificate = steps.add(servingCertificate(node, context, difference), ...first);
  return { files, system, containerd, layers, certificate, cargo };
}

/** Up to its API server. Each stage waits only for the layers that it needs. */
function startControlPlane(
  { node, difference, path }: Joining,
  context: NodeContext,
  steps: Steps,
  host: HostSteps,
  { cleared, expelled, hook }: { cleared: Optional[]; expelled: Optional; hook: Optional },
): void {
  const { cluster, record, peers } = context;
  const layers = (...names: string[]): Optional[] => names.map((name) => host.layers.get(name));
  const basis = [...cleared, host.files, host.system, hook];
  const rendered = steps.add(kubeadm.render(node, cluster, difference.certificates), ...basis, ...layers("kubeadm"));
  const identity = steps.add(kubeletIdentity(node, context, difference), ...basis);
  const prepared = [
    ...basis,
    expelled,
    host.containerd,
    host.certificate,
    ...host.cargo,
    ...layers("base", "etcd-tools"),
  ];
  const all = [...prepared, rendered, identity, ...layers(...LAYERS_FOR.etcd)];

  let isUp: Optional;
  if (path === undefined) {
    isUp = steps.add(
      kubeadm.startStage(node, record, "kubelet"),
      ...all,
      steps.add(etcd.claimExternalEtcd(node, record), ...prepared),
    );
  } else if (path === "seed") {
    isUp = steps.add(
      kubeadm.startStage(node, record, "etcd"),
      ...all,
      steps.add(etcd.seedEtcd(node, record), ...prepared),
    );
  } else {
    const admitted = steps.add(path === "admit" && etcd.admit(node, peers), ...all);
    isUp = steps.add(
      etcd.promote(node, peers),
      steps.add(kubeadm.startStage(node, record, "learner"), ...all, admitted),
    );
  }
  steps.add(kubeadm.startStage(node, record, "kube-apiserver"), isUp, ...layers(...LAYERS_FOR["kube-apiserver"]));
}

function describe({ node, input, difference, path, isReset }: Joining, { record }: NodeContext): Change {
  const { facts } = node;
  const bytes = [...difference.layers, ...difference.seeds.map(({ layer }) => layer)].reduce(
    (sum, layer) => sum + layer.content.size,
    0,
  );
  const role = node.role === "worker" ? "a worker" : "a control plane";
  const verb =
    hasJoined(node) || (facts.installation && record.restore)
      ? "join again"
      : facts.installation
        ? "finish joining"
        : "join";
  const reasons = [`${verb} as ${role} at ${node.nodeAddress}${bytes > 0 ? ` (${formatBytes(bytes)} to copy)` : ""}`];
  if (isReset) reasons.push("reset it first: it had left the cluster, or was leaving");
  if (path === "admit") {
    const isGone = !isReset && node.known?.etcdStarted && !hasData(facts);
    reasons.push(
      `${isGone ? "its etcd data is gone: remove its member, and " : ""}add it to etcd as a learner, then give it a vote`,
    );
  }
  if (facts.hostname !== node.name) reasons.push(`change its hostname from ${facts.hostname}`);
  if (facts.swap && turnsSwapOff(input)) reasons.push("turn swap off");
  if (facts.runtime) {
    const found = [facts.runtime.version, ...facts.runtime.notes].join(", ");
    reasons.push(`take over its containerd (${found}); its settings and data are kept for delete`);
  }
  return { action: "add", subject: node.name, reasons };
}
