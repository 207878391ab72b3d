import { formatList } from "../../os/format.ts";
import { startsEnforcing } from "../observe/network-policy.ts";
import type { Schedule } from "./schedule.ts";

/** Policies that have had no effect so far can cut off a running workload, so the plan names every one. */
export function describeEnforcement({ cluster, nodes, api }: Schedule): string[] {
  if (!nodes.some(({ node }) => startsEnforcing(cluster, node.facts))) return [];
  if (!api?.policies) return ["begin to enforce NetworkPolicy: the API does not say which policies there are"];
  const policies = api.policies.toSorted();
  return policies.length > 0 ? [`begin to enforce NetworkPolicy: ${formatList(policies, Infinity)}`] : [];
}
