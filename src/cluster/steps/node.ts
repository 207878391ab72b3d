import { isIPv6 } from "node:net";
import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { EXCLUDED_LABEL } from "../../kube/load-balancer.ts";
import { isReady, type NodeObject, type NodeTaint, nodePath, readyCondition } from "../../kube/objects.ts";
import type { Probe } from "../../node/component.ts";
import type { Service } from "../../node/components/index.ts";
import { kubelet } from "../../node/components/kubelet.ts";
import { watcher } from "../../node/components/watcher.ts";
import { ENROLLED, formatTaint } from "../../node/kubelet.ts";
import { runtimeLabels } from "../../node/runtimes.ts";
import { nthAddress } from "../../spec/addresses.ts";
import { type Cluster, CONTROL_PLANE_LABEL, ETCD_LABEL, type Group, type NodeSettings } from "../../spec/cluster.ts";
import { releaseOf } from "../../spec/releases.ts";
import { isEtcdHost, runsApiServer, runsStaticPods } from "../../spec/roles.ts";
import type { Role, Taint } from "../../spec/schema.ts";
import type { HostRecord } from "../../state/state.ts";
import type { Node } from "../observe/world.ts";
import { kubeletStart, watchForCrashes } from "./probes.ts";
import { type ClusterStep, hostStep, scriptStep } from "./runtime.ts";

// Steps that set up a Node object, and verify that the node works.

/** These list what garboard put on a Node, so that it takes away only its own. */
export const OWN_LABELS = "garboard/labels";
const OWN_TAINTS = "garboard/taints";

type Labelled = HostRecord & Pick<Node, "settings">;

export interface NodeUpdate {
  patch: unknown;
  reasons: string[];
  /** Those of the reasons that are about a label or a taint itself. */
  differences: string[];
}

function labelsOf(role: Role, { labels, taints }: NodeSettings): Record<string, string> {
  const isTainted = taints.some((taint) => taint.key === CONTROL_PLANE_LABEL);
  return {
    ...(runsApiServer({ role }) && { [CONTROL_PLANE_LABEL]: "" }),
    ...(isEtcdHost({ role }) && { [ETCD_LABEL]: "", [EXCLUDED_LABEL]: "" }),
    ...(isTainted && { [EXCLUDED_LABEL]: "" }),
    ...labels,
  };
}

/** Of the labels in Kubernetes's own domains, a kubelet may set only these. */
const NOT_FOR_KUBELETS =
  /^(?!(.*\.)?(kubelet|node)\.kubernetes\.io\/|topology\.kubernetes\.io\/(region|zone)$)(.*\.)?(kubernetes|k8s)\.io\//;

/** The patch with which an enrolled machine labels its own Node. The next `apply` adds what a worker may not. */
export function ownLabels(group: Group): unknown {
  const all = Object.entries(labelsOf(group.role, group));
  const labels = Object.fromEntries(all.filter(([key]) => runsStaticPods(group) || !NOT_FOR_KUBELETS.test(key)));
  const annotations = { [OWN_LABELS]: Object.keys(labels).sort().join(), [OWN_TAINTS]: group.taints.map(slot).join() };
  return { metadata: { labels: { ...labels, [ENROLLED]: group.name }, annotations } };
}

function slot({ key, effect }: NodeTaint): string {
  return `${key}:${effect}`;
}

/** Whether it was adopted with the control planes' taint, but without the label that goes with that. */
function isBalancedAsFound({ asFound, settings }: Labelled, { metadata, spec }: NodeObject): boolean {
  const { labels = {}, annotations = {} } = metadata;
  if (EXCLUDED_LABEL in labels || EXCLUDED_LABEL in settings.labels) return false;
  if (!spec.taints?.some(({ key }) => key === CONTROL_PLANE_LABEL)) return false;
  const own = annotations[OWN_LABELS];
  if (own === undefined) return asFound !== undefined;
  return !own.includes(EXCLUDED_LABEL) && !!annotations[OWN_TAINTS]?.includes(CONTROL_PLANE_LABEL);
}

/** The merge patch that gives a Node the file's labels and taints. No reasons means that there is nothing to do. */
export function nodeUpdate(node: Labelled, live: NodeObject): NodeUpdate {
  const { labels: now = {}, annotations = {}, resourceVersion } = live.metadata;
  const wanted = labelsOf(node.role, node.settings);
  if (isBalancedAsFound(node, live)) delete wanted[EXCLUDED_LABEL];
  const reasons: string[] = [];
  const labels: Record<string, string | null> = { ...wanted };
  for (const [key, value] of Object.entries(wanted)) if (now[key] !== value) reasons.push(`label + ${key}=${value}`);
  for (const key of annotations[OWN_LABELS]?.split(",") ?? []) {
    if (!Object.hasOwn(now, key) || Object.hasOwn(wanted, key)) continue;
    labels[key] = null;
    reasons.push(`label - ${key}`);
  }
  for (const [key, value] of Object.entries(runtimeLabels(node.settings, now))) {
    if (Object.hasOwn(wanted, key)) continue;
    labels[key] = value;
    if (now[key] !== value) reasons.push(value ? `label + ${key}=${value}` : `label - ${key}`);
  }

  const show = (taint: NodeTaint): string => formatTaint(taint as Taint);
  const owned = new Set([...(annotations[OWN_TAINTS]?.split(",") ?? []), ...node.settings.taints.map(slot)]);
  const before = live.spec.taints ?? [];
  const taints = [...before.filter((taint) => !owned.has(slot(taint))), ...node.settings.taints];
  for (const taint of taints.map(show)) if (!before.map(show).includes(taint)) reasons.push(`taint + ${taint}`);
  for (const taint of before.map(show)) if (!taints.map(show).includes(taint)) reasons.push(`taint - ${taint}`);

  const differences = [...reasons];
  const ownership = {
    [OWN_LABELS]: Object.keys(wanted).sort().join(),
    [OWN_TAINTS]: node.settings.taints.map(slot).join(),
  };
  if (reasons.length === 0 && Object.entries(ownership).some(([key, value]) => annotations[key] !== value)) {
    reasons.push("note its labels and taints as the file's");
  }
  // kubeadm sets this only on the node where it uploads its settings.
  const isOld = releaseOf(live.status.nodeInfo?.kubeletVersion ?? "").socketAnnotation;
  const socket = isOld && { "kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/containerd/containerd.sock" };
  return {
    reasons,
    differences,
    patch: { metadata: { resourceVersion, labels, annotations: { ...ownership, ...socket } }, spec: { taints } },
  };
}

export function labelNode(node: Labelled): ClusterStep {
  return hostStep(node, "label", "set labels and taints", async (runtime, control) => {
    const checkUnits = watchForCrashes(node, runtime, control);
    await waitUntil(control, async () => {
      const api = await runtime.api();
      const live = await api.get<NodeObject>(nodePath(node.name));
      if (!live) {
        await checkUnits();
        return "the kubelet to register";
      }
      await api.patch(nodePath(node.name), nodeUpdate(node, live).patch);
      return undefined;
    });
  });
}

const READY_WITHIN = 3 * 60_000;

/** Where the Node may be `stale`, only what the kubelet has said since it started counts. */
export function awaitReady(host: HostRecord, stale: boolean): ClusterStep {
  return hostStep(host, "ready", "become Ready", async (runtime, control) => {
    const started = stale ? await kubeletStart(host, runtime, control) : 0;
    const end = performance.now() + READY_WITHIN;
    const checkUnits = watchForCrashes(host, runtime, control);
    await waitUntil(control, async () => {
      await checkUnits();
      const live = await (await runtime.api()).get<NodeObject>(nodePath(host.name));
      const isFresh = !stale || Date.parse(readyCondition(live)?.lastHeartbeatTime ?? "") >= started;
      if (isFresh && isReady(live)) return undefined;
      const reason = (isFresh && readyCondition(live)?.message) || "a report from the kubelet";
      if (performance.now() < end) return reason.includes("NetworkReady=false") ? "the pod network" : reason;
      const { unit } = reason.includes("NetworkReady=false") ? watcher : kubelet;
      const log = await runtime.perform(host, { script: "journal", args: [unit] }, control);
      throw new GarboardError("deadline", `it did not become Ready; still waiting: ${reason}`, {
        log: runtime.secrets.redact(log.trim()),
      });
    });
  });
}

export function verifyServices(host: HostRecord, cluster: Cluster): ClusterStep {
  const args = ["services", nthAddress(cluster.spec.network.services, 1)];
  return scriptStep(host, "services", "reach a Service", { script: "verify", args });
}

/** The server to ask, a name, the address that it must give, and that one's type. */
export function dnsCheck({ spec: { network } }: Cluster): string[] {
  const api = nthAddress(network.services, 1);
  return [
    nthAddress(network.services, 10),
    `kubernetes.default.svc.${network.dnsDomain}.`,
    api,
    isIPv6(api) ? "aaaa" : "a",
  ];
}

export function probeService(host: HostRecord, { name, unit }: Service, probe: Probe): ClusterStep {
  const { title, address, port, failure, hint = "", pidFile = "" } = probe;
  const args = ["port", unit, address, String(port), failure, hint, pidFile];
  return scriptStep(host, `reach-${name}`, title, { script: "verify", args });
}

export function finish(host: HostRecord): ClusterStep {
  return scriptStep(host, "finish", "flush its disk", { script: "verify", args: ["done"] });
}
