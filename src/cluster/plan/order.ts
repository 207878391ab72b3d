import type { Cluster } from "../../spec/cluster.ts";
import type { ApiFacts } from "../observe/world.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { Graph } from "./graph.ts";
import type { NodePlan } from "./node/context.ts";
import type { RemovalPlan } from "./remove.ts";
import { goesBeforeWorkers, lineUp } from "./rolling-update.ts";
import { lateProof, withClusterProof } from "./verify.ts";

export interface Pieces {
  cluster: Cluster;
  nodes: NodePlan[];
  /** The cluster's own steps. */
  own: ClusterStep[];
  removals: RemovalPlan[];
  /** The add-ons' steps, and what follows them. */
  last?: ClusterStep[];
  api: ApiFacts | undefined;
}

/** Adds the needs that cross from one node to another, or to the cluster's own steps. */
export function link({ cluster, nodes: planned, own, removals, last = [], api }: Pieces): ClusterStep[] {
  const nodes = withClusterProof(cluster, planned, own, api);
  const tried = lateProof(cluster, nodes, last.length > 0, api);
  const planes = nodes.filter(({ node }) => node.role === "control-plane");
  const workers = nodes.filter(({ node }) => node.role === "worker");
  const graph = new Graph(
    [...planes, ...workers, { steps: own }, ...removals, { steps: last }, { steps: tried }].flatMap(
      ({ steps }) => steps,
    ),
  );
  const running = planes.filter(({ isJoining }) => !isJoining);
  const admitted = planes.filter((plan) => graph.of([plan], "admit").length > 0);
  const founding = planes.filter((plan) => plan.isJoining && !admitted.includes(plan));

  const starting = (founding.length > 0 ? founding : admitted).map(
    (plan) => graph.of([plan], "proxy", "kube-apiserver")[0],
  );
  const firstApi = running.length > 0 ? undefined : graph.gate("api", "wait for any control plane", starting, 1);
  const apiIsUp = [firstApi, ...(api ? [] : graph.of(running, "kubelet", "containerd"))];
  const turnsEnd = lineUp(graph, { cluster, running, founding, admitted, workers, removals, api });

  // kubeadm reads a control plane's own files, and uploads settings only once they have worked.
  const rolled = [
    ...graph.of(running, "files", "proxy", "copy/kubeadm", "control-plane"),
    ...running.map(({ turn }) => turn?.last),
  ];
  const settled = [...apiIsUp, ...graph.own("prune"), ...rolled];
  // With two working nodes, CoreDNS's two pods can keep apart.
  const isNewDns = graph.own("coredns").length > 0 && running.length === 0;
  const room = isNewDns ? graph.gate("room", "wait for two nodes", graph.of(nodes, "services"), 2) : undefined;
  graph.hold(graph.own("access", "prune"), ...apiIsUp);
  graph.hold(graph.own("joining", "config", "kube-proxy", "prepare-coredns"), ...settled);
  graph.hold(graph.own("kube-proxy-ready"), ...graph.own("kube-proxy"));
  graph.hold(graph.own("coredns"), ...settled, ...graph.own("prepare-coredns"), room);
  graph.hold(graph.own("coredns-ready"), ...apiIsUp, ...graph.own("prune", "coredns", "restart-addons"));
  graph.hold(
    graph.own("restart-addons"),
    ...graph.own("kube-proxy"),
    ...graph.of(nodes, "controllers", "kubelet", "join"),
  );
  const uploaded = graph.own("backup", "config", "kube-proxy", "coredns");
  graph.hold(graph.own("upgraded"), ...settled, ...uploaded, ...graph.of(planes, "controllers"));

  const joiningWorkers = workers.filter(({ isJoining }) => isJoining);
  graph.hold(graph.of(joiningWorkers, "proxy", "delete-node"), ...apiIsUp);
  graph.hold(graph.of(workers, "proxy", "backends"), ...graph.of(admitted, "controllers"));
  graph.hold(graph.of(workers, "join"), ...graph.own("joining", "config"));
  // A kubelet registers only when it starts, so its Node must not be deleted after that.
  graph.hold([...graph.of(planes, "controllers"), ...graph.of(workers, "kubelet")], ...graph.own("prune"));
  // Until the others know of it, a new keepalived would hear nobody, and take the address too.
  graph.hold(graph.of(admitted, "virtual-ip"), ...graph.of(running, "virtual-ip"));
  // Once the control planes have the new settings, no plan could tell that kube-proxy or CoreDNS was garboard's to remove.
  graph.hold(graph.of(running, "files"), ...graph.own("remove-kube-proxy", "remove-coredns"));
  graph.hold(graph.of(nodes, "watcher"), ...graph.own("access"));
  graph.hold(graph.of(nodes, "services"), ...graph.own("kube-proxy", "kube-proxy-ready", "restart-addons"));
  graph.hold(graph.of(nodes, "dns"), ...graph.own("coredns", "coredns-ready"));
  // The API server's own right to call kubelets comes with the admins'.
  graph.hold(graph.of(nodes, "probes"), ...graph.own("access"));

  const early = removals.filter((removal) => goesBeforeWorkers(graph, removal)).map(({ steps }) => steps.at(-1));
  graph.hold([...graph.of(workers, "join"), ...graph.own("upgraded")], ...early);
  // Pods get somewhere to go before a node is drained.
  const late = removals.filter((removal) => !removal.isDead && !goesBeforeWorkers(graph, removal));
  const capacity = [...apiIsUp, ...graph.of(nodes, "finish", "backends"), ...turnsEnd];
  let previous = late.length > 0 ? graph.gate("capacity", "wait for the other nodes", capacity) : undefined;
  for (const { steps } of late) {
    graph.hold([steps[0]], previous);
    previous = steps.at(-1);
  }
  graph.hold(graph.of(removals, "drain"), ...apiIsUp, ...graph.own("prune"));
  const [restored] = graph.own("restored");
  // An add-on's pods may land on any node.
  const after = new Set([restored, ...last, ...tried].map((step) => step?.id));
  const rest = graph.all().filter(({ id }) => !after.has(id));
  const ready = last.length + tried.length > 0 ? graph.gate("nodes", "wait for the nodes", rest) : undefined;
  graph.hold(last, ready);
  graph.hold(tried, ready, ...last);
  if (restored) graph.putLast(restored);
  return graph.all();
}
