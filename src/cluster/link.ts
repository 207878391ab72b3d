import { after } from "../engine/step.ts";
import type { NodePlan } from "./plan-node.ts";
import type { ClusterStep } from "./steps/runtime.ts";
import { hasJoined, type World } from "./world.ts";

type Needs = (ClusterStep | undefined)[];

/** A step that does nothing but pass once `enough` of the others have, whichever they are. */
function gate(name: string, title: string, enough: number, others: Needs): ClusterStep | undefined {
  const needs = others.flatMap((step) => step?.id ?? []);
  if (enough < 1 || needs.length === 0) return undefined;
  return { id: `cluster/${name}`, title, needs, enough: Math.min(enough, needs.length), run: async () => {} };
}

/** Adds the needs that cross from one node to another, or to the cluster's own steps. */
export function link(nodes: NodePlan[], parts: ClusterStep[], removals: ClusterStep[], { api }: World): ClusterStep[] {
  const planes = nodes.filter(({ node }) => node.role === "control-plane");
  const workers = nodes.filter(({ node }) => node.role === "worker");
  const running = planes.filter(({ node }) => hasJoined(node));
  const byId = new Map([...nodes.flatMap(({ steps }) => steps), ...parts].map((step) => [step.id, step]));
  const of = (plans: NodePlan[], ...kinds: string[]): Needs =>
    plans.flatMap(({ node }) => kinds.map((kind) => byId.get(`${node.name}/${kind}`)));
  const part = (...names: string[]): Needs => names.map((name) => byId.get(`cluster/${name}`));

  const starting = planes.map((plan) => of([plan], "proxy", "kube-apiserver").find(Boolean));
  const firstApi = gate("api", "wait for any control plane", running.length > 0 ? 0 : 1, starting);
  const apiIsUp = [firstApi, ...(api ? [] : of(running, "kubelet", "containerd"))];
  // kubeadm reads a control plane's own files, and uploads settings only once they have worked.
  const usable = [...apiIsUp, ...of(running, "files", "proxy", "copy/kubeadm")];
  const settled = [...usable, ...of(running, "control-plane")];
  // With two working nodes, CoreDNS's two pods can keep apart.
  const room = gate("room", "wait for two nodes", byId.has("cluster/coredns") ? 2 : 0, of(nodes, "services"));
  const partNeeds: Record<string, Needs> = {
    "cluster/access": apiIsUp,
    "cluster/joining": usable,
    "cluster/config": settled,
    "cluster/kube-proxy": settled,
    "cluster/coredns": [...settled, room],
    "cluster/coredns-ready": [...apiIsUp, ...part("coredns")],
  };
  const nodeNeeds: Record<string, Needs> = {
    "delete-node": apiIsUp,
    join: part("joining", "config"),
    watcher: part("access"),
    services: part("kube-proxy"),
    dns: part("coredns-ready"),
  };

  // Nodes that are disturbed take turns, control planes first, and a failure stops the rest.
  const turns = new Map<NodePlan, ClusterStep | undefined>();
  let previous: ClusterStep | undefined;
  for (const plan of [...planes, ...workers].filter(({ disruptive }) => disruptive)) {
    turns.set(plan, previous);
    // The later checks wait on the cluster's steps, which in turn wait for every control plane.
    previous = plan.steps.findLast(({ id }) => /\/(ready|control-plane|kubelet|proxy|containerd)$/.test(id));
  }

  const linked = [...planes, ...workers].flatMap((plan) =>
    plan.steps.map((step) => {
      const kind = step.id.slice(plan.node.name.length + 1);
      const isEarly = kind === "proxy" && plan.node.role === "worker" && !hasJoined(plan.node);
      // While no API answers, nothing is left to disturb, and each node may be needed to bring it back.
      return after(step, ...(nodeNeeds[kind] ?? []), ...(isEarly ? apiIsUp : []), api && turns.get(plan));
    }),
  );
  // Pods get somewhere to go before a node is drained.
  const capacity = [...apiIsUp, ...of(nodes, "finish"), previous];
  return [
    ...linked,
    ...[firstApi, room].filter((step) => step !== undefined),
    ...parts.map((step) => after(step, ...(partNeeds[step.id] ?? []))),
    ...removals.map((step, i) => (i === 0 ? after(step, ...capacity) : step)),
  ];
}
