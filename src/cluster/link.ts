import { after } from "../engine/step.ts";
import { isReady } from "../kube/objects.ts";
import type { Cluster } from "../spec/cluster.ts";
import { hasHealthyEtcd } from "./membership.ts";
import type { NodePlan } from "./node-plan.ts";
import type { RemovalPlan } from "./plan-removal.ts";
import type { ClusterStep } from "./steps/runtime.ts";
import type { ApiFacts } from "./world.ts";

// The needs that cross from one node to another, or to the cluster's own steps.

type Needs = (ClusterStep | undefined)[];

export interface Pieces {
  cluster: Cluster;
  nodes: NodePlan[];
  /** The cluster's own steps. */
  own: ClusterStep[];
  removals: RemovalPlan[];
  api: ApiFacts | undefined;
}

class Graph {
  private readonly steps: Map<string, ClusterStep>;

  constructor(steps: ClusterStep[]) {
    this.steps = new Map(steps.map((step) => [step.id, step]));
  }

  all(): ClusterStep[] {
    return [...this.steps.values()];
  }

  of(plans: NodePlan[], ...kinds: string[]): ClusterStep[] {
    return plans.flatMap(({ node }) => kinds.flatMap((kind) => this.steps.get(`${node.name}/${kind}`) ?? []));
  }

  own(...names: string[]): ClusterStep[] {
    return names.flatMap((name) => this.steps.get(`cluster/${name}`) ?? []);
  }

  hold(held: Needs, ...needs: Needs): void {
    for (const { id } of held.filter((step) => step !== undefined)) {
      const step = this.steps.get(id);
      if (step) this.steps.set(id, after(step, ...needs));
    }
  }

  /** A step that does nothing but pass once `enough` of the others have, whichever they are. */
  gate(name: string, title: string, others: Needs, enough?: number): ClusterStep | undefined {
    const needs = [...new Set(others.flatMap((step) => step?.id ?? []))];
    if (needs.length === 0) return undefined;
    const some = enough === undefined ? {} : { enough: Math.min(enough, needs.length) };
    const step = { id: `cluster/${name}`, title, needs, ...some, run: async () => {} };
    this.steps.set(step.id, step);
    return step;
  }
}

export function link(pieces: Pieces): ClusterStep[] {
  const { nodes, own, removals, api } = pieces;
  const planes = nodes.filter(({ node }) => node.role === "control-plane");
  const workers = nodes.filter(({ node }) => node.role === "worker");
  const graph = new Graph(
    [...planes, ...workers]
      .flatMap(({ steps }) => steps)
      .concat(
        own,
        removals.flatMap(({ steps }) => steps),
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
  const changed = takeTurns(graph, pieces, { running, admitted, workers }, founding.length > 0 ? firstApi : undefined);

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
  graph.hold(graph.own("joining", "config", "kube-proxy"), ...settled);
  graph.hold(graph.own("kube-proxy-ready"), ...graph.own("kube-proxy"));
  graph.hold(graph.own("coredns"), ...settled, room);
  graph.hold(graph.own("coredns-ready"), ...apiIsUp, ...graph.own("prune", "coredns"));
  graph.hold(
    graph.own("upgraded"),
    ...settled,
    ...graph.of(planes, "controllers"),
    ...graph.own("backup", "config", "kube-proxy", "coredns"),
  );

  const joiningWorkers = workers.filter(({ isJoining }) => isJoining);
  graph.hold(graph.of(joiningWorkers, "proxy", "delete-node"), ...apiIsUp);
  graph.hold(graph.of(workers, "proxy", "backends"), ...graph.of(admitted, "controllers"));
  graph.hold(graph.of(workers, "join"), ...graph.own("joining", "config"));
  // A kubelet registers only when it starts, so its Node must not be deleted after that.
  graph.hold([...graph.of(planes, "controllers"), ...graph.of(workers, "kubelet")], ...graph.own("prune"));
  // Until the others know of it, a new keepalived would hear nobody, and take the address too.
  graph.hold(graph.of(admitted, "virtual-ip"), ...graph.of(running, "virtual-ip"));
  graph.hold(graph.of(nodes, "watcher"), ...graph.own("access"));
  graph.hold(graph.of(nodes, "services"), ...graph.own("kube-proxy"));
  graph.hold(graph.of(nodes, "dns"), ...graph.own("coredns-ready"));

  const early = removals.filter((removal) => goesBeforeWorkers(graph, removal)).map(({ steps }) => steps.at(-1));
  graph.hold([...graph.of(workers, "join"), ...graph.own("upgraded")], ...early);
  // Pods get somewhere to go before a node is drained.
  const late = removals.filter((removal) => !removal.isDead && !goesBeforeWorkers(graph, removal));
  let previous =
    late.length > 0
      ? graph.gate("capacity", "wait for the other nodes", [
          ...apiIsUp,
          ...graph.of(nodes, "finish", "backends"),
          changed,
        ])
      : undefined;
  for (const { steps } of late) {
    graph.hold([steps[0]], previous);
    previous = steps.at(-1);
  }
  for (const { steps } of removals)
    graph.hold(
      steps.filter(({ id }) => id.endsWith("/drain")),
      ...apiIsUp,
      ...graph.own("prune"),
    );
  const [restored] = graph.own("restored");
  graph.hold([restored], ...graph.all().filter(({ id }) => id !== restored?.id));
  return graph.all();
}

/** No worker may be newer than an API server. */
function goesBeforeWorkers(graph: Graph, { host, isDead }: RemovalPlan): boolean {
  return !isDead && host.role === "control-plane" && graph.own("upgraded").length > 0;
}

export function workersAtOnce({ spec }: Cluster, workers: number): number {
  const written = spec.upgrade?.maxUnavailable ?? "1";
  const number = Number.parseInt(written, 10);
  return written.endsWith("%") ? Math.max(1, Math.floor((workers * number) / 100)) : number;
}

/**
 * Puts all that could cost etcd a member, or the cluster a node, in one line, where a failure stops the rest: repairs,
 * the removal of dead members, new members, control planes one at a time, and workers in waves. Returns its end.
 */
function takeTurns(
  graph: Graph,
  { cluster, nodes, removals, api }: Pieces,
  groups: Record<"running" | "admitted" | "workers", NodePlan[]>,
  firstApi: ClusterStep | undefined,
): ClusterStep | undefined {
  const { running, admitted, workers } = groups;
  const hasMajority = running.some(({ node }) => hasHealthyEtcd(node.facts));
  // These disturb nothing, and each may be needed to bring the majority back.
  const ailing = running.filter(({ node }) => !api || (hasMajority && !hasHealthyEtcd(node.facts)));
  const restarts = api || hasMajority ? graph.of(ailing, "control-plane") : [];
  for (const [i, step] of restarts.entries()) graph.hold([step], restarts[i - 1]);
  graph.hold(
    ailing.map(({ turn }) => turn?.first),
    ...graph.own("backup"),
  );

  let tail: Needs = [firstApi, ...graph.of(ailing, "control-plane", "kubelet", "containerd")];
  const queue = (first: Needs, last: Needs): void => {
    graph.hold(first, ...tail);
    if (last.some(Boolean)) tail = last;
  };
  const dead = removals
    .filter(({ isDead }) => isDead)
    .flatMap(({ steps }) => steps.filter(({ id }) => id.endsWith("/expel")));
  for (const step of [...dead, ...graph.of(admitted, "expel")]) queue([step], [step]);
  tail.push(
    ...graph.of(
      nodes.filter((plan) => !admitted.includes(plan)),
      "promote",
    ),
    ...graph.own("backup"),
  );
  for (const plan of admitted) queue(graph.of([plan], "admit"), graph.of([plan], "promote"));

  const turns = (plans: NodePlan[]): NonNullable<NodePlan["turn"]>[] =>
    plans.flatMap(({ turn }) => turn ?? []).sort((a, b) => Number(b.isUrgent) - Number(a.isUrgent));
  const copies = nodes.flatMap(({ steps, turn }) =>
    turn
      ? steps.slice(
          0,
          steps.findIndex(({ id }) => id === turn.first.id),
        )
      : [],
  );
  tail.push(...graph.of(admitted, "controllers"), graph.gate("copied", "wait for every copy", copies));
  if (api) tail.push(...ailing.map(({ turn }) => turn?.last));
  for (const { first, last } of turns(running.filter((plan) => !ailing.includes(plan)))) queue([first], [last]);
  for (const { steps } of removals.filter((removal) => goesBeforeWorkers(graph, removal)))
    queue([steps[0]], [steps.at(-1)]);

  // A worker that is down already takes no other's place, and holds none up.
  const ready = new Set(api?.nodes.filter(isReady).map(({ metadata }) => metadata.name));
  const isUp = ({ node, turn }: NodePlan): boolean => ready.has(node.name) || turn?.isUrgent === true;
  const start =
    tail.filter(Boolean).length > 1 && workers.some(({ turn }) => turn)
      ? [graph.gate("planes", "wait for the control planes", tail)]
      : tail;
  tail = start;
  graph.hold(
    turns(workers.filter((plan) => !isUp(plan))).map(({ first }) => first),
    ...tail,
  );
  // While a node's kube-proxy is away, its Services still lead to pods that a drain has evicted.
  tail = [...tail, ...graph.own("kube-proxy-ready")];
  const waiting = turns(workers.filter(isUp));
  const size = workersAtOnce(cluster, workers.length);
  for (let i = 0; i < waiting.length; i += size) {
    const wave = waiting.slice(i, i + size);
    const ends = wave.map(({ last }) => last);
    queue(
      wave.map(({ first }) => first),
      size > 1 ? [graph.gate(`wave-${i / size + 1}`, "wait for a wave of workers", ends)] : ends,
    );
  }
  return removals.length > 0 ? graph.gate("turns", "wait for every turn", tail) : undefined;
}
