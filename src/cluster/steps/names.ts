import type { StepInfo } from "../../engine/step.ts";
import { SERVICES, type ServiceName } from "../../node/components/index.ts";

// The name of every step. An id is `NODE/name` or `cluster/name`, and users rely on its spelling. Steps are made and
// looked up only through these types, so a misspelt name does not compile.

/** Each service of the node also has a step of its own name, which starts it, and `reach-NAME` if it has a probe. */
const NODE_STEPS = [
  // Preparing the host
  "claim",
  "files",
  "restarts",
  "packages",
  "serving-certificate",
  "etcd-certificates",
  "kubelet-identity",
  "beforeJoin",
  "afterJoin",
  "share",
  "unshare",
  "release",
  // Firewalls
  "firewall",
  "close-firewall",
  "ports",
  "announce",
  "withdraw",
  // Starting or reconfiguring Kubernetes
  "render",
  "etcd",
  "end-grants",
  "kube-apiserver",
  "controllers",
  "control-plane",
  "backends",
  "join",
  "label",
  // etcd's membership
  "seed-etcd",
  "claim-etcd",
  "reach-etcd",
  "admit",
  "promote",
  "expel",
  "stand-down",
  // A rolling update
  "drain",
  "endpoints",
  "begin-turn",
  "end-turn",
  "uncordon",
  // Verification
  "ready",
  "probes",
  "pods-ready",
  "services",
  "dns",
  "pod-network",
  "finish",
  "tokens",
  // Removal
  "release-virtual-ip",
  "mark-leaving",
  "rescue-backup",
  "rescue-audit-log",
  "reset",
  "block",
  "unblock",
  "delete-node",
  "forget",
  // A reboot
  "spare",
  "still-spare",
  "reboot-begun",
  "reboot-told",
  "reboot",
  "components",
  "reboot-done",
  // Adoption
  "adopt",
  "keep-found",
] as const;

const CLUSTER_STEPS = [
  // The state
  "record",
  "upgraded",
  "stopped",
  "restored",
  "adopted",
  // System objects
  "access",
  "joining",
  "config",
  "kube-proxy",
  "kube-proxy-ready",
  "remove-kube-proxy",
  "prepare-coredns",
  "coredns",
  "coredns-ready",
  "remove-coredns",
  "stamps",
  "runtime-classes",
  // Backup, restore and rotations
  "backup",
  "prune",
  "webhooks",
  "grants",
  "restart-addons",
  "restart-pods",
  "client-cas",
  "rewrite",
  "token-secrets",
  "bootstrap-tokens",
  "grace",
  "compact",
  // Gates, which only wait for other steps
  "etcd",
  "api",
  "room",
  "copied",
  "planes",
  "capacity",
  "nodes",
  "firewalls",
  "removed",
] as const;

/** Steps of which a plan has one for each layer, add-on or wave. The rest of the id says which. */
const NODE_SERIES = ["copy/", "install/", "seed/", "hold/"] as const;
const CLUSTER_SERIES = ["addon/", "prune-addon/", "wave-"] as const;

/** `copy/kubeadm` is the one step of a series that others wait for by name. */
export type NodeStepName = (typeof NODE_STEPS)[number] | ServiceName | `reach-${ServiceName}` | "copy/kubeadm";
export type ClusterStepName = (typeof CLUSTER_STEPS)[number];

/** The rest of such a name is not checked, so these can be made but not looked up. */
export type NodeSeriesName = `${(typeof NODE_SERIES)[number]}${string}`;
export type ClusterSeriesName = `${(typeof CLUSTER_SERIES)[number]}${string}`;

export function nodeStepId(node: { name: string }, name: NodeStepName | NodeSeriesName): string {
  return `${node.name}/${name}`;
}

export function clusterStepId(name: ClusterStepName | ClusterSeriesName): string {
  return `cluster/${name}`;
}

export function isNodeStep({ id, host }: StepInfo, ...names: NodeStepName[]): boolean {
  return host !== undefined && names.some((name) => id === nodeStepId({ name: host }, name));
}

export function isClusterStep({ id }: StepInfo, ...names: ClusterStepName[]): boolean {
  return names.some((name) => id === clusterStepId(name));
}

/** Every id that a cluster's plan can hold, sorted. `*` stands for a layer, an add-on or a wave. */
export function stepIds(): string[] {
  const ofServices = SERVICES.flatMap(({ name, probe }) => (probe ? [name, `reach-${name}`] : [name]));
  const ofNodes = [...NODE_STEPS, ...ofServices, ...NODE_SERIES.map((prefix) => `${prefix}*`)];
  const ofCluster = [...CLUSTER_STEPS, ...CLUSTER_SERIES.map((prefix) => `${prefix}*`)];
  return [...new Set([...ofNodes.map((name) => `NODE/${name}`), ...ofCluster.map((name) => `cluster/${name}`)])].sort();
}
