import { after } from "../../engine/step.ts";
import { type ApiFacts, formerNode, type Node } from "../observe/world.ts";
import { nodeStepId } from "../steps/names.ts";
import { drain } from "../steps/remove.ts";
import { blockName, unblock } from "../steps/removed-hosts.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { NodePlan } from "./node/context.ts";
import { describeDrain } from "./node/describe.ts";

// What a host that had left the cluster, or was leaving it, needs before its own steps.

/** Pure. `listed` are the nodes as they were observed. */
export function withReturns(plans: NodePlan[], listed: Node[], api: ApiFacts | undefined): NodePlan[] {
  if (!api) return plans;
  const seen = new Map(listed.map((node) => [node.name, node]));
  const blocks = new Set(api.blocks);
  return plans.map((plan) => {
    const node = seen.get(plan.node.name);
    const former = node && formerNode(node, api.nodes)?.metadata.name;
    const first: ClusterStep[] = [];
    const reasons: string[] = [];
    if (former !== undefined && node?.facts?.activeUnits.includes("kubelet")) {
      first.push({ ...drain({ ...node, name: former }, true), id: nodeStepId(node, "drain"), host: node.name });
      reasons.push(...describeDrain("drain it before the reset", api.podsOn[former] ?? []));
    }
    if (blocks.size > 0 && blocks.has(blockName(plan.node))) {
      first.push(unblock(plan.node));
      reasons.push("let it register again: it was removed while it was off");
    }
    if (first.length === 0) return plan;
    const change = plan.change ?? { action: "change", subject: plan.node.name, reasons: [] };
    return {
      ...plan,
      change: { ...change, reasons: [...change.reasons, ...reasons] },
      steps: [...first, ...plan.steps.map((step) => (step.needs.length > 0 ? step : after(step, ...first)))],
    };
  });
}
