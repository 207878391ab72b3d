import { readyNames } from "../../kube/objects.ts";
import { type Cluster, waveSize } from "../../spec/cluster.ts";
import { hasHealthyEtcd } from "../observe/membership.ts";
import type { ApiFacts } from "../observe/world.ts";
import type { Graph, Needs } from "./graph.ts";
import type { NodePlan } from "./node/context.ts";
import type { RemovalPlan } from "./remove.ts";

// All that could cost etcd a member, or the cluster a node, stands in one line, where a failure stops the rest.

export interface Lineup extends Record<"running" | "founding" | "admitted" | "workers", NodePlan[]> {
  cluster: Cluster;
  removals: RemovalPlan[];
  api: ApiFacts | undefined;
}

class Line {
  /** What the next in line waits for. */
  end: Needs = [];
  readonly graph: Graph;

  constructor(graph: Graph) {
    this.graph = graph;
  }

  alsoWaitFor(...steps: Needs): void {
    this.end = [...this.end, ...steps];
  }

  add(first: Needs, last: Needs = first): void {
    this.graph.hold(first, ...this.end);
    this.end = last;
  }
}

/** One that was interrupted goes first: it may be down. */
function turnsOf(plans: NodePlan[]): NonNullable<NodePlan["turn"]>[] {
  return plans.flatMap(({ turn }) => turn ?? []).sort((a, b) => Number(b.isUrgent) - Number(a.isUrgent));
}

/** No worker may be newer than an API server. */
export function goesBeforeWorkers(graph: Graph, { node, isDead }: RemovalPlan): boolean {
  return !isDead && node.role === "control-plane" && graph.own("upgraded").length > 0;
}

/** Repairs, the removal of dead members, new members, control planes in turn, and workers in waves. Returns the end. */
export function lineUp(graph: Graph, lineup: Lineup): Needs {
  const { running, founding, admitted, workers, removals, api } = lineup;
  const line = new Line(graph);
  const hasQuorum = running.some(({ node }) => hasHealthyEtcd(node.facts));
  // These disturb nothing, and each may be needed to bring the majority back.
  const ailing = running.filter(({ node }) => !api || (hasQuorum && !hasHealthyEtcd(node.facts)));
  const repairs = turnsOf(ailing);
  for (const { first } of repairs) graph.hold([first], ...graph.own("backup"));
  if (api || hasQuorum) for (const step of graph.of(ailing, "control-plane")) line.add([step]);
  line.alsoWaitFor(...graph.of(ailing, "control-plane", "kubelet", "containerd"));
  if (founding.length > 0) line.alsoWaitFor(...graph.own("api"));

  const dead = removals.filter(({ isDead }) => isDead);
  for (const step of graph.of([...dead, ...admitted], "expel")) line.add([step]);
  line.alsoWaitFor(...graph.of(founding, "promote"), ...graph.own("backup"));
  for (const plan of admitted) line.add(graph.of([plan], "admit"), graph.of([plan], "promote"));

  const copies = [...running, ...workers].flatMap(({ turn }) => turn?.copies ?? []);
  line.alsoWaitFor(...graph.of(admitted, "controllers"), graph.gate("copied", "wait for every copy", copies));
  line.alsoWaitFor(...repairs.map(({ last }) => last));
  for (const { first, last } of turnsOf(running.filter((plan) => !ailing.includes(plan)))) line.add([first], [last]);
  for (const { steps } of removals.filter((one) => goesBeforeWorkers(graph, one))) line.add([steps[0]], [steps.at(-1)]);
  if (workers.some(({ turn }) => turn)) lineUpWorkers(line, lineup);
  return line.end;
}

function lineUpWorkers(line: Line, { cluster, workers, api }: Lineup): void {
  const { graph } = line;
  const ready = readyNames(api?.nodes);
  const isUp = ({ node, turn }: NodePlan): boolean =>
    turn?.isUrgent || (api ? ready.has(node.name) : node.facts.activeUnits.includes("kubelet"));
  line.end = [graph.gate("planes", "wait for the control planes", line.end)];
  // A worker that is down already takes no other's place, and holds none up.
  for (const { first } of turnsOf(workers.filter((plan) => !isUp(plan)))) graph.hold([first], ...line.end);
  // While a node's kube-proxy is away, its Services still lead to pods that a drain has evicted.
  line.alsoWaitFor(...graph.own("kube-proxy-ready"));

  // A change that cuts pods off stops at the first wave. Other nodes' pods are not asked for: a later wave may mend them.
  // After a restore, Services wait for every kubelet.
  const gated = graph.own("restart-addons").length > 0 ? [] : workers;
  const served = new Map(gated.map((plan) => [plan.turn, graph.of([plan], "services")]));
  const size = waveSize(cluster, workers.length);
  const waiting = turnsOf(workers.filter(isUp));
  for (let i = 0; i < waiting.length; i += size) {
    const wave = waiting.slice(i, i + size);
    const [starts, ends] = [
      wave.map(({ first }) => first),
      wave.flatMap((turn) => [turn.last, ...(served.get(turn) ?? [])]),
    ];
    line.add(starts, size > 1 ? [graph.gate(`wave-${i / size + 1}`, "wait for a wave of workers", ends)] : ends);
  }
}
