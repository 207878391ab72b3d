import type { Change } from "../../engine/change.ts";
import type { Problem } from "../../errors.ts";
import type { NodeObject } from "../../kube/objects.ts";
import type { NodeIdentity } from "../../node/input.ts";
import { ENROLLED } from "../../node/kubelet.ts";
import { type GroupInput, settingsStamp, trustStamp } from "../../node/template.ts";
import { formatList } from "../../os/format.ts";
import { DAY } from "../../pki/certificates.ts";
import type { ClusterKeys } from "../../pki/keys.ts";
import { type Cluster, CONTROL_PLANE_LABEL } from "../../spec/cluster.ts";
import { minorOf } from "../../spec/versions.ts";
import type { HostRecord } from "../../state/state.ts";
import { labelNode, nodeUpdate } from "../steps/node.ts";
import type { ClusterStep } from "../steps/runtime.ts";

// Nodes that joined from a bundle. garboard cannot log in to them, and knows them only from their Node objects.

export interface Enrolled extends NodeIdentity, HostRecord {
  version: string;
  live: NodeObject;
}

export function enrolledNodes(nodes: readonly NodeObject[] = [], hosts: readonly { name: string }[]): Enrolled[] {
  const managed = new Set(hosts.map(({ name }) => name));
  return nodes.flatMap((live): Enrolled[] => {
    const { metadata, status } = live;
    const group = metadata.labels?.[ENROLLED];
    if (group === undefined || managed.has(metadata.name)) return [];
    const nodeAddress = status.addresses?.find(({ type }) => type === "InternalIP")?.address ?? "";
    // A kubelet cannot give itself this label.
    const role = metadata.labels?.[CONTROL_PLANE_LABEL] === undefined ? "worker" : "control-plane";
    const version = status.nodeInfo?.kubeletVersion.replace(/^v/, "") ?? "";
    const target = { address: nodeAddress, ssh: {} };
    return [
      {
        name: metadata.name,
        role,
        group,
        nodeAddress,
        target,
        machineId: status.nodeInfo?.machineID ?? "",
        version,
        live,
      },
    ];
  });
}

/** One problem for each group. `why` goes on from the nodes' names. */
export function needBundles({ metadata }: Cluster, nodes: Enrolled[], why: string, then = ""): Problem[] {
  return [...new Set(nodes.map(({ group }) => group))].map((group) => {
    const names = nodes.filter((node) => node.group === group).map(({ name }) => name);
    return {
      message: `a new bundle is needed on ${formatList(names, 50)}: ${why}`,
      hint: `make it with \`garboard bundle ${metadata.name} --group ${group} --out FILE\`, and run it on one at a time${then}.`,
    };
  });
}

export function lackingTrust(nodes: Enrolled[], keys: ClusterKeys): Enrolled[] {
  return nodes.filter(({ live }) => live.metadata.annotations?.["garboard/trust"] !== trustStamp(keys));
}

/** Enrolled control planes whose API server is of an older minor version. No worker may get ahead of them. */
export function planesBehind(nodes: Enrolled[], version: string): Enrolled[] {
  return nodes.filter((node) => node.role === "control-plane" && minorOf(node.version) < minorOf(version));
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
