import type { NodeObject } from "../../kube/objects.ts";
import { ENROLLED } from "../../node/kubelet.ts";
import { CONTROL_PLANE_LABEL } from "../../spec/cluster.ts";
import { runsApiServer } from "../../spec/roles.ts";
import { minorOf } from "../../spec/versions.ts";
import type { HostRecord } from "../../state/state.ts";

/** A node that joined from a bundle. garboard cannot log in to it, and knows it only from its Node object. */
export interface Enrolled extends HostRecord {
  version: string;
  live: NodeObject;
}

export function enrolledNodes(nodes: readonly NodeObject[] = [], hosts: readonly { name: string }[]): Enrolled[] {
  const managed = new Set(hosts.map(({ name }) => name));
  return nodes.flatMap((live): Enrolled[] => {
    const { metadata, status } = live;
    const { name, labels = {} } = metadata;
    const group = labels[ENROLLED];
    if (group === undefined || managed.has(name)) return [];
    const nodeAddress = status.addresses?.find(({ type }) => type === "InternalIP")?.address ?? "";
    // A kubelet cannot give itself this label.
    const role = labels[CONTROL_PLANE_LABEL] === undefined ? "worker" : "control-plane";
    const version = status.nodeInfo?.kubeletVersion.replace(/^v/, "") ?? "";
    const machineId = status.nodeInfo?.machineID ?? "";
    return [{ name, role, group, nodeAddress, target: { address: nodeAddress, ssh: {} }, machineId, version, live }];
  });
}

/** Enrolled control planes whose API server is of an older minor version. No worker may get ahead of them. */
export function controlPlanesBehind(nodes: Enrolled[], version: string): Enrolled[] {
  return nodes.filter((node) => runsApiServer(node) && minorOf(node.version) < minorOf(version));
}
