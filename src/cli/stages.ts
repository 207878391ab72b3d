import type { ClusterStepName, NodeStepName } from "../cluster/steps/names.ts";
import type { StepInfo } from "../engine/step.ts";

// The steps that a log names as they start, by what follows the first slash of their ids.

const OF_CLUSTERS: readonly (NodeStepName | ClusterStepName)[] = [
  ...(["packages", "beforeJoin", "afterJoin", "etcd", "kube-apiserver", "join", "admit", "ready"] as const),
  ...(["drain", "reboot", "reset", "delete-node", "adopt"] as const),
  ...(["backup", "grace", "rewrite", "compact", "restart-pods"] as const),
];
const OF_MACHINES = ["power-on", "boot", "destroy"];
const OF_FEDERATIONS = ["install", "controller", "leave", "publish"];
const SERIES = /^(addon|server|load-balancer)\//;

const NAMES = new Set([...OF_CLUSTERS, ...OF_MACHINES, ...OF_FEDERATIONS]);

/** What a person would say begins with this step, if it is one of the few that mark a stage. */
export function stageOf({ id, title }: StepInfo): string | undefined {
  const name = id.slice(id.indexOf("/") + 1);
  if (/^(copy|hold)\//.test(name)) return "copy the image";
  if (name === ("begin-turn" satisfies NodeStepName)) return "update the node";
  return NAMES.has(name) || SERIES.test(name) ? title : undefined;
}
