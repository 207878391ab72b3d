import { inOrder } from "../../engine/step.ts";
import { readyNames } from "../../kube/objects.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { ApiFacts } from "../observe/world.ts";
import { finish, verifyServices } from "../steps/node.ts";
import { verifyDns, verifyPodNetwork } from "../steps/pod-network.ts";
import { awaitProbes } from "../steps/probes.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { NodePlan } from "./node/context.ts";

// Checks of nodes that a change to the whole cluster calls for.

function isProved({ node, steps }: NodePlan): boolean {
  return steps.some(({ id }) => id === `${node.name}/finish`);
}

/** A node that is down is not this change's doing, and one that is still as it was adopted lacks garboard's programs. */
function canBeProved({ node }: NodePlan, ready: ReadonlySet<string>): boolean {
  return ready.has(node.name) && (node.facts.installation?.files.length ?? 0) > 0;
}

/** A new kube-proxy or CoreDNS touches every node, also those on which nothing else changes. */
export function withClusterProof(
  cluster: Cluster,
  nodes: NodePlan[],
  own: ClusterStep[],
  api: ApiFacts | undefined,
): NodePlan[] {
  const isDue = own.some(({ id }) => id === "cluster/kube-proxy" || id === "cluster/coredns");
  if (!isDue || api?.systemObjects["kube-proxy"] === undefined) return nodes;
  const hasDns = cluster.spec.network.plugin !== "none" && api.systemObjects.coredns !== undefined;
  const ready = readyNames(api.nodes);
  return nodes.map((plan) => {
    const { node, steps } = plan;
    if (isProved(plan) || !canBeProved(plan, ready)) return plan;
    const checks = [awaitProbes(node), verifyServices(node, cluster), ...(hasDns ? [verifyDns(node, cluster)] : [])];
    const [first, ...rest] = inOrder(...checks, finish(node));
    return first ? { ...plan, steps: [...steps, { ...first, needs: steps.map(({ id }) => id) }, ...rest] } : plan;
  });
}

/** Without the built-in network, pods can be tried only after the add-ons, any of which may be the network. */
export function lateProof(
  cluster: Cluster,
  nodes: NodePlan[],
  changesAddons: boolean,
  api: ApiFacts | undefined,
): ClusterStep[] {
  if (cluster.spec.network.plugin !== "none") return [];
  const ready = readyNames(api?.nodes);
  return nodes
    .filter((plan) => isProved(plan) || (changesAddons && canBeProved(plan, ready)))
    .map(({ node }) => verifyPodNetwork(node, cluster));
}
