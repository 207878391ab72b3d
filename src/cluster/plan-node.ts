import { type Bundle, makeBundle } from "../bundle/bundle.ts";
import type { BundleInput, Part } from "../bundle/input.ts";
import { turnsSwapOff } from "../bundle/kubelet.ts";
import type { Change } from "../engine/change.ts";
import { after } from "../engine/step.ts";
import type { Layer } from "../image/image.ts";
import { isReady, type NodeObject } from "../kube/objects.ts";
import { formatBytes } from "../os/format.ts";
import type { ClusterRecord } from "../state/ledger.ts";
import { compare, type Difference } from "./compare.ts";
import * as install from "./steps/install.ts";
import * as kubeadm from "./steps/kubeadm.ts";
import { awaitReady, finish, labelNode, nodeUpdate, verifyDns, verifyServices } from "./steps/node.ts";
import { deleteNodeObject } from "./steps/remove.ts";
import type { ClusterStep } from "./steps/runtime.ts";
import { hasJoined, hasMarker, type ReachableNode } from "./world.ts";

export interface NodeContext {
  input: BundleInput;
  record: ClusterRecord;
  /** Its Node object: null if the API has none, undefined if the API does not answer. */
  live: NodeObject | null | undefined;
  has: { kubeProxy: boolean; dns: boolean };
}

export interface NodePlan {
  node: ReachableNode;
  change: Change | undefined;
  /** Needs on other nodes' and the cluster's steps are added by the caller. */
  steps: ClusterStep[];
  /** Whether it restarts something that runs, and so must take its turn. */
  disruptive: boolean;
}

const RESTARTS: Partial<Record<Part, string>> = {
  containerd: "containerd",
  proxy: "the API proxy",
  kubelet: "the kubelet",
  "control-plane": "control-plane components whose settings differ",
};

/** The layers that each stage of a new control plane adds, in the order in which they are copied. Others follow. */
const LAYERS_FOR = {
  etcd: ["base", "containerd", "kubeadm", "etcd-tools", "kubelet", "pause-image", "etcd-image"],
  "kube-apiserver": ["kube-apiserver-image", "kubectl"],
};
const COPY_ORDER = Object.values(LAYERS_FOR).flat();

/** Leaves room on a host's connection for its short steps. */
const COPIES_PER_HOST = 2;

type Optional = ClusterStep | undefined;

/** Collects steps. Each is ordered after the given ones, of which any may not be needed and so be undefined. */
class Steps {
  readonly all: ClusterStep[] = [];

  add(step: ClusterStep | false, ...earlier: Optional[]): Optional {
    if (!step) return undefined;
    this.all.push(after(step, ...earlier));
    return step;
  }

  /** Adds a step that follows everything so far. */
  last(step: ClusterStep | false): Optional {
    return this.add(step, ...this.all);
  }
}

export function planNode(original: ReachableNode, context: NodeContext): NodePlan {
  const { input, record, live } = context;
  const steps = new Steps();
  // A host whose removal had begun starts again from nothing.
  const restart = original.known?.leaving === true;
  const node = restart ? { ...original, facts: { ...original.facts, installation: undefined } } : original;
  if (restart) steps.last(install.reset(node, record.id));

  const bundle = makeBundle(input);
  const difference = compare(input, bundle, node.facts);
  if (hasJoined(node)) return planRunning(node, context, bundle, difference);

  // The Node of an earlier life would keep kubeadm from joining, and says nothing true about this one.
  if (node.role === "worker" && live) steps.last(deleteNodeObject(node));
  planJoining(node, context, steps, bundle, difference);
  return { node, steps: steps.all, disruptive: false, change: describeJoining(node, context, difference) };
}

function planJoining(
  node: ReachableNode,
  context: NodeContext,
  steps: Steps,
  bundle: Bundle,
  difference: Difference,
): void {
  const { input, record } = context;
  const { cluster, keys } = input;
  const wanted = (hook: "beforeJoin" | "afterJoin"): boolean =>
    node.settings.scripts[hook] !== undefined && !hasMarker(node.facts, `done/${hook}`);

  steps.last(!hasMarker(node.facts, "done/claimed") && install.claim(node, record));
  const host = planHost(node, context, steps, bundle, difference);
  const layers = (...names: string[]): Optional[] => names.map((name) => host.layers.get(name));
  const prepared = [host.files, host.system, host.containerd, host.certificate];
  const hook = steps.last(wanted("beforeJoin") && install.runHook(node, "beforeJoin", cluster.metadata.name));

  let joined: Optional;
  if (node.role === "worker") {
    planProxy(node, steps, difference);
    joined = steps.last(kubeadm.join(node, cluster, keys.ca.cert));
  } else {
    const render = kubeadm.render(node, cluster, difference.apiCertificate);
    const rendered = steps.add(render, host.files, host.system, hook, ...layers("kubeadm"));
    const seed = !node.etcdStarted && kubeadm.seedEtcd(node, record);
    const seeded = steps.add(seed, ...prepared, hook, ...layers("base", "etcd-tools"));
    const start = (stage: keyof typeof LAYERS_FOR, ...earlier: Optional[]): Optional =>
      steps.add(kubeadm.startStage(node, cluster, stage), ...earlier, ...layers(...LAYERS_FOR[stage]));
    start("kube-apiserver", start("etcd", rendered, seeded, ...prepared));
    planProxy(node, steps, difference);
    joined = steps.last(kubeadm.startStage(node, cluster, "controllers"));
  }
  steps.add(labelNode(node), joined);
  steps.add(install.startService(node, "watcher"), joined);
  planProof(node, context, steps);
}

interface HostSteps extends Record<"files" | "system" | "containerd" | "certificate", Optional> {
  layers: Map<string, ClusterStep>;
}

/** Files, programs, host settings, containerd and its images. */
function planHost(
  node: ReachableNode,
  { input }: NodeContext,
  steps: Steps,
  bundle: Bundle,
  difference: Difference,
): HostSteps {
  const { parts } = difference;
  const first = [...steps.all];
  const layers = new Map<string, ClusterStep>();
  const place = ({ name }: Layer): number => (COPY_ORDER.indexOf(name) + 1 || COPY_ORDER.length + 1) - 1;
  const copy = (containers: boolean, ...earlier: Optional[]): void => {
    const due = difference.layers.filter(({ container }) => (container !== undefined) === containers);
    for (const layer of due.sort((a, b) => place(a) - place(b))) {
      // Control planes have the longer way to go, so they get the link first.
      const step = { ...install.copyLayer(node, layer), rank: node.role === "worker" ? 1 : 0 };
      steps.add(step, ...first, ...earlier, layers.get("base"), [...layers.values()].at(-COPIES_PER_HOST));
      layers.set(layer.name, step);
    }
  };

  const files = steps.add(difference.filesDiffer && install.writeFiles(node, bundle, difference.files), ...first);
  copy(false);
  const system = steps.add(parts.has("system") && install.startService(node, "system"), ...first, files);
  const runtime = parts.has("containerd") && install.startService(node, "containerd");
  const containerd = steps.add(runtime, ...first, files, system, layers.get("base"), layers.get("containerd"));
  copy(true, containerd, layers.get("containerd"));
  const issue = difference.servingCertificate && install.issueServingCertificate(node, input.keys.ca);
  return { files, system, containerd, layers, certificate: steps.add(issue, ...first) };
}

/** It comes as late as it can: its health checks would slow API servers that are still starting. */
function planProxy(node: ReachableNode, steps: Steps, { parts }: Difference): void {
  steps.last(parts.has("proxy") && install.startService(node, "proxy"));
  steps.last(parts.has("backends") && !parts.has("proxy") && install.updateBackends(node));
}

/** A node is done when it has been seen to work. */
function planProof(node: ReachableNode, { input: { cluster }, has }: NodeContext, steps: Steps): void {
  const networked = cluster.spec.network.plugin !== "none";
  const wantsHook = node.settings.scripts.afterJoin !== undefined && !hasMarker(node.facts, "done/afterJoin");
  steps.last(networked && awaitReady(node));
  steps.last(has.kubeProxy && verifyServices(node, cluster));
  steps.last(networked && has.kubeProxy && has.dns && verifyDns(node, cluster));
  steps.last(wantsHook && install.runHook(node, "afterJoin", cluster.metadata.name));
  steps.last(finish(node));
}

function describeJoining(node: ReachableNode, { input }: NodeContext, difference: Difference): Change {
  const { facts } = node;
  const bytes = difference.layers.reduce((sum, layer) => sum + layer.content.size, 0);
  const role = node.role === "worker" ? "a worker" : "a control plane";
  const verb = facts.installation ? "finish joining" : "join";
  const reasons = [`${verb} as ${role} at ${node.nodeAddress}${bytes > 0 ? ` (${formatBytes(bytes)} to copy)` : ""}`];
  if (facts.hostname !== node.name) reasons.push(`change its hostname from ${facts.hostname}`);
  if (facts.swap && turnsSwapOff(input)) reasons.push("turn swap off");
  if (facts.runtime) {
    const found = [facts.runtime.version, ...facts.runtime.notes].join(", ");
    reasons.push(`take over its containerd (${found}); its settings and data are kept for delete`);
  }
  return { action: "add", subject: node.name, reasons };
}

function planRunning(node: ReachableNode, context: NodeContext, bundle: Bundle, difference: Difference): NodePlan {
  const { input, live } = context;
  const { cluster } = input;
  const { parts, reasons, stopped } = difference;
  const steps = new Steps();
  if (live === null) {
    // A kubelet registers only when it starts.
    reasons.push("its Node object is missing");
    parts.add("kubelet");
    parts.add("watcher");
  }

  planHost(node, context, steps, bundle, difference);
  planProxy(node, steps, difference);
  steps.last(
    (parts.has("kubelet") || parts.has("control-plane")) && kubeadm.render(node, cluster, difference.apiCertificate),
  );
  // A kubelet that has only just started takes minutes to replace a static pod, so a running one restarts last.
  const order = stopped.has("kubelet")
    ? (["kubelet", "control-plane"] as const)
    : (["control-plane", "kubelet"] as const);
  for (const part of order) steps.last(parts.has(part) && kubeadm.reconfigure(node, cluster, part));
  steps.last(parts.has("watcher") && install.startService(node, "watcher"));

  const labels = live ? nodeUpdate(node, live).reasons : [];
  reasons.push(...labels);
  steps.last((labels.length > 0 || !live) && labelNode(node));

  const restarted = [...parts].filter((part) => RESTARTS[part]);
  const networked = cluster.spec.network.plugin !== "none";
  const isUnproven = !hasMarker(node.facts, "done/verified");
  if (isUnproven || (networked && (restarted.length > 0 || !isReady(live ?? undefined)))) {
    if (isUnproven || reasons.length === 0) reasons.push("wait until it works");
    planProof(node, context, steps);
  }
  if (steps.all.length > 0 && reasons.length === 0) reasons.push("check its labels and taints");

  const disturbed = restarted.filter((part) => !stopped.has(part)).map((part) => RESTARTS[part]);
  const effect = disturbed.length > 0 ? `restarts ${disturbed.join(", ")}` : undefined;
  const change: Change | undefined =
    reasons.length > 0 ? { action: "change", subject: node.name, reasons, effect } : undefined;
  return { node, change, steps: steps.all, disruptive: disturbed.length > 0 };
}
