import type { Change } from "../../engine/change.ts";
import type { Problem } from "../../errors.ts";
import { type GroupInput, settingsStamp, trustStamp } from "../../node/template.ts";
import { DAY } from "../../pki/certificates.ts";
import type { ClusterKeys } from "../../pki/keys.ts";
import { needBundles } from "../checks/enrolled.ts";
import type { Enrolled } from "../observe/enrolled.ts";
import { labelNode, nodeUpdate } from "../steps/node.ts";
import type { ClusterStep } from "../steps/runtime.ts";

// Nodes that joined from a bundle. garboard cannot log in to them, and knows them only from their Node objects.

export { controlPlanesBehind as planesBehind, type Enrolled, enrolledNodes } from "../observe/enrolled.ts";
export { needBundles };

export function lackingTrust(nodes: Enrolled[], keys: ClusterKeys): Enrolled[] {
  return nodes.filter(({ live }) => live.metadata.annotations?.["garboard/trust"] !== trustStamp(keys));
}

/** Pure. Their labels and taints follow the file; for all else they are named. */
export function planEnrolled(
  nodes: Enrolled[],
  shared: Omit<GroupInput, "group">,
  version: string,
  now: number,
): { changes: Change[]; steps: ClusterStep[]; warnings: Problem[] } {
  const { cluster } = shared;
  const plan = { changes: [] as Change[], steps: [] as ClusterStep[], warnings: [] as Problem[] };
  const groups = cluster.spec.groups.filter(({ name }) => nodes.some(({ group }) => group === name));
  const stale: Enrolled[] = [];
  for (const group of groups) {
    const stamp = settingsStamp({ ...shared, group });
    for (const node of nodes.filter((one) => one.group === group.name && one.role === group.role)) {
      if (node.version === version && node.live.metadata.annotations?.["garboard/settings"] !== stamp) stale.push(node);
      const { differences } = nodeUpdate({ ...node, settings: group }, node.live);
      if (differences.length === 0) continue;
      plan.changes.push({ action: "change", subject: node.name, reasons: differences });
      plan.steps.push(labelNode({ ...node, settings: group }));
    }
  }
  const strays = nodes.filter((node) => !groups.some(({ name, role }) => name === node.group && role === node.role));
  const issued = ({ live }: Enrolled): number => Number(live.metadata.annotations?.["garboard/issued"]) * 1000;
  const ageing = nodes.filter((node) => node.role === "control-plane" && now - issued(node) > 305 * DAY);
  plan.warnings.push(
    ...needBundles(cluster, ageing, "its certificates end within 60 days"),
    ...needBundles(
      cluster,
      nodes.filter((node) => node.version !== version),
      `the cluster is to run ${version}`,
      " after the apply",
    ),
    ...needBundles(cluster, stale, "settings or CAs have changed", " after the apply"),
    ...strays.map(({ name, group }) => ({
      message: `${name} was enrolled into ${group}, which the file no longer has`,
      hint: `it stays. Run another group's bundle on it, or \`garboard bundle expel ${cluster.metadata.name} ${name}\`.`,
    })),
  );
  return plan;
}
