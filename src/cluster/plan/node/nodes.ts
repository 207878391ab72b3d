import { type Problem, refuse } from "../../../errors.ts";
import { makeNodeConfig } from "../../../node/config.ts";
import type { NodeInput } from "../../../node/input.ts";
import { withOverrides } from "../../../node/overrides.ts";
import { seedsOf } from "../../../node/registry.ts";
import { ownRegistry } from "../../../spec/cluster.ts";
import type { HostRecord } from "../../../state/state.ts";
import type { Membership } from "../../observe/membership.ts";
import { type ApiFacts, hasJoined, type ReachableNode, startsAfresh } from "../../observe/world.ts";
import type { Found } from "../../take-over/found.ts";
import { afterCopy, guardTakeOver, type TakeOver } from "../../take-over/guard.ts";
import { guardEncryption, isAsFound, mayStay, planAsFound } from "../adopted.ts";
import { type Intent, variantFor } from "../intent.ts";
import { Difference } from "./compare.ts";
import type { NodeContext, NodePlan } from "./context.ts";
import { planJoining } from "./join.ts";
import { planRunning } from "./update.ts";

interface Surroundings extends Pick<NodeContext, "record" | "has" | "peers"> {
  /** What the adopted nodes have of their own, by machine id. */
  found?: Record<string, Found> | undefined;
  /** What all nodes' bundles are made from. */
  shared: Omit<NodeInput, "node" | "settings" | "profile">;
  membership: Membership | undefined;
  api: ApiFacts | undefined;
}

/** Each node joins, changes or is left as it was found. `surplus` is what nodes hold and the image has dropped. */
export function planNodes(
  { file, image, takeOver, now }: Intent,
  due: ReachableNode[],
  { shared, membership, api, record, has, peers, found }: Surroundings,
): { nodes: NodePlan[]; surplus: Map<HostRecord, string[]> } {
  const { cluster, keys } = shared;
  const liveNodes = new Map(api?.nodes.map((node) => [node.metadata.name, node]));
  const seeds = ownRegistry(cluster) ? seedsOf(image) : [];
  const surplus = new Map<HostRecord, string[]>();
  const problems: Problem[] = [];
  const takeOvers: TakeOver[] = [];
  const nodes = due.map((seen): NodePlan => {
    const isReset = startsAfresh(seen);
    const node = isReset ? { ...seen, facts: { ...seen.facts, installation: undefined } } : seen;
    const { name, facts, settings } = node;
    const input = { ...shared, variant: variantFor(image, facts.architecture), node, settings, profile: facts };
    const live = api && (liveNodes.get(name) ?? null);
    const path = membership?.paths.get(name);
    const isLeftAlone =
      !takeOver && !record.restore && path !== "admit" && mayStay(node, input, { cluster, keys, now });
    if (isLeftAlone) return planAsFound(node, live);
    const [own, bundle] = [withOverrides(input), makeNodeConfig(input)];
    if (!facts.installation) problems.push(...guardEncryption(own, bundle));
    const difference = Difference.ofBundle(own, bundle, facts, now, seeds);
    if (difference.surplus.length > 0) surplus.set(node, difference.surplus);
    if (isAsFound(node)) difference.takeOver();
    const pods = api?.podsOn[name] ?? [];
    const context = { cluster, keys, record, has, peers, live, pods, version: image.kubernetes };
    const plan =
      hasJoined(node) && path !== "admit"
        ? planRunning(node, settings, difference, context)
        : planJoining({ node, input, difference, path, isReset }, context);
    if (!isAsFound(node)) return plan;
    takeOvers.push({ node, input, found: found?.[node.machineId] });
    return { ...plan, steps: afterCopy(node, plan.steps) };
  });
  refuse([...problems, ...guardTakeOver(file, takeOvers, record)]);
  return { nodes, surplus };
}
