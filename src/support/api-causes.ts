import { addonFaults } from "../cluster/addons/health.ts";
import { enrolledNodes } from "../cluster/observe/enrolled.ts";
import { OWN_LABELS } from "../cluster/steps/node.ts";
import { CORDONED } from "../cluster/steps/remove.ts";
import { awaitedNode, isFinished, isMirror, isReady, type Pod, podName, readyCondition } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import { APPLY, type DraftFinding, type Evidence, quote } from "./evidence.ts";

// The faults that the API shows. Nodes in `explained` have a known fault on their host, so their symptoms are left out.

type Api = NonNullable<Evidence["api"]>;
type OnNode = DraftFinding & { node?: string | undefined };

/** The leader renews its lease every two seconds. This leaves room for a restart, and for clocks that differ. */
const LEASE_STALE_AFTER = 150_000;

function* checkNodes(api: Api, { hosts }: Evidence, explained: Set<string | undefined>): Generator<OnNode> {
  const live = new Map(api.nodes.map((object) => [object.metadata.name, object]));
  for (const { host } of hosts) {
    if (explained.has(host.name)) continue;
    if (!live.has(host.name)) yield { cause: "node", node: host.name, message: "it has no Node", hint: APPLY };
  }
  const listed = new Set([...hosts.map(({ host }) => host), ...enrolledNodes(api.nodes, [])].map(({ name }) => name));
  for (const [node, object] of live) {
    if (!listed.has(node) && object.metadata.annotations?.[OWN_LABELS] !== undefined) {
      const hint = "list it in the file and apply, to keep it or to remove it properly.";
      yield { cause: "node", node, message: "garboard made this node, and the state does not list it", hint };
    }
    if (!isReady(object) && !explained.has(node)) {
      const log = quote(hosts.find(({ host }) => host.name === node)?.sections["journal/kubelet"]);
      const message = `it is not Ready: ${readyCondition(object)?.message ?? "its kubelet has not reported"}`;
      const hint = "check that it reaches the control planes, and its pod network.";
      yield { cause: "node", node, message, log, hint };
      explained.add(node);
    }
    for (const { type, status, message } of object.status.conditions ?? []) {
      if (status !== "True" || !/Pressure$|^NetworkUnavailable$/.test(type)) continue;
      yield { cause: "node", node, message: `${type}: ${message}`, hint: "free what it lacks, or move pods away." };
    }
    if (!object.spec.unschedulable) continue;
    if (object.metadata.annotations?.[CORDONED] === undefined) {
      const hint = "`kubectl uncordon` lets pods back on.";
      yield { cause: "cordoned", level: "warning", node, message: "it is cordoned", hint };
    } else {
      const hint = "finish the `garboard reboot` or `garboard apply` that drained it.";
      yield { cause: "cordoned", node, message: "it is still cordoned from a drain", hint };
    }
  }
}

/** The cluster itself does not work without these. */
function isCritical(pod: Pod): boolean {
  const { tier, "k8s-app": app } = pod.metadata.labels ?? {};
  return (tier === "control-plane" && isMirror(pod)) || app === "kube-proxy";
}

function* checkPods(api: Api, explained: Set<string | undefined>): Generator<OnNode> {
  for (const pod of api.pods) {
    if (isReady(pod) || isFinished(pod) || pod.metadata.deletionTimestamp) continue;
    const { nodeName: node } = pod.spec;
    if (node && explained.has(node)) continue;
    // A DaemonSet's pod for a Node that is gone is missed nowhere.
    const awaited = awaitedNode(pod);
    if (awaited && !api.nodes.some(({ metadata }) => metadata.name === awaited)) continue;
    const { containerStatuses = [], initContainerStatuses = [], conditions = [] } = pod.status;
    const waiting = [...initContainerStatuses, ...containerStatuses].map(({ state }) => state?.waiting?.message);
    const why = [...waiting, ...conditions.map(({ message }) => message)].find(Boolean) ?? "it is starting";
    const hint = `see \`kubectl -n kube-system describe pod ${pod.metadata.name}\`.`;
    const level = isCritical(pod) ? undefined : "warning";
    yield { cause: "pod", level, node, message: `${podName(pod)} is not ready: ${why}`, hint };
  }
  if (api.dnsReplicas === 0) {
    const hint = "see `kubectl -n kube-system describe deployment coredns`, and its pods.";
    yield { cause: "pod", message: "no pod of CoreDNS is ready, so no Service's name resolves", hint };
  }
}

function* checkControllerManager({ leaderRenewed, pods }: Api, { now }: Evidence): Generator<OnNode> {
  const skipsLeaderElection = (pod: Pod): boolean =>
    String(dig(pod, "spec", "containers", 0, "command")).includes("elect=false");
  if (!leaderRenewed || now - Date.parse(leaderRenewed) < LEASE_STALE_AFTER || pods.some(skipsLeaderElection)) return;
  const hint =
    "the API may be taking no writes, as when etcd is full. The logs that `garboard diagnose` reads say why.";
  yield { cause: "component", message: `no controller manager has held its lease since ${leaderRenewed}`, hint };
}

export function* checkApi(evidence: Evidence, explained: Set<string | undefined>): Generator<OnNode> {
  const { api } = evidence;
  if (!api) return;
  yield* checkControllerManager(api, evidence);
  yield* checkNodes(api, evidence, explained);
  yield* checkPods(api, explained);
  for (const { message, log } of addonFaults(api.addons ?? [])) {
    yield { cause: "addon", message, log, hint: "correct it, and run `garboard apply`." };
  }
}
