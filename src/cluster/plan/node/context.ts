import type { Change } from "../../../engine/change.ts";
import { after } from "../../../engine/step.ts";
import type { NodeObject, Pod } from "../../../kube/objects.ts";
import type { ClusterKeys } from "../../../pki/keys.ts";
import { type Cluster, type NodeSettings, ownRegistry } from "../../../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../../../state/state.ts";
import { hasMarker, type SeenHost } from "../../observe/world.ts";
import * as install from "../../steps/install.ts";
import { verifyRegistry } from "../../steps/layers.ts";
import { finish, verifyServices, verifyVirtualIP } from "../../steps/node.ts";
import { verifyDns } from "../../steps/pod-network.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import { KUBELET_CLIENT, KUBELET_SERVING } from "./certificates.ts";
import type { Difference } from "./compare.ts";

// What the planners of joining and of running nodes share.

export interface NodeContext {
  cluster: Cluster;
  keys: ClusterKeys;
  record: ClusterRecord;
  /** The Kubernetes that it is to run. */
  version: string;
  /** Its Node object: null if the API has none, undefined if the API does not answer. */
  live: NodeObject | null | undefined;
  /** The pods that draining it would move. */
  pods: Pod[];
  /** The control planes through which etcd can be asked. */
  peers: HostRecord[];
  has: { kubeProxy: boolean; dns: boolean };
}

export interface NodePlan {
  node: SeenHost;
  change: Change | undefined;
  /** Needs on other nodes' and the cluster's steps are added by `link`. */
  steps: ClusterStep[];
  isJoining: boolean;
  restartsEtcd: boolean;
  /** For a running node that must not change at the same time as others. The `copies` come before, and disturb nothing. */
  update?: { copies: ClusterStep[]; first: ClusterStep; last: ClusterStep; isUrgent: boolean } | undefined;
  turn?: NodePlan["update"];
}

export type Optional = ClusterStep | undefined;

/** Collects steps. Each is ordered after the given ones, of which any may not be needed and so be undefined. */
export class Steps {
  readonly all: ClusterStep[] = [];

  add(step: ClusterStep | false, ...earlier: Optional[]): Optional {
    if (!step) return undefined;
    this.all.push(after(step, ...earlier));
    return step;
  }

  /** Adds a step that follows everything so far. */
  last(step: ClusterStep | false): Optional {
    const needed = new Set(this.all.flatMap(({ needs }) => needs));
    return this.add(step, ...this.all.filter(({ id }) => !needed.has(id)));
  }
}

/** Leaves room on a host's connection for its short steps. */
export const COPIES_PER_HOST = 2;

export function servingCertificate(
  node: HostRecord,
  { keys }: NodeContext,
  { certificates }: Difference,
): ClusterStep | false {
  return certificates.has(KUBELET_SERVING) && install.issueServingCertificate(node, keys.ca);
}

export function kubeletIdentity(
  node: HostRecord,
  { record, keys }: NodeContext,
  difference: Difference,
): ClusterStep | false {
  const ca = difference.certificates.has(KUBELET_CLIENT) ? keys.ca : undefined;
  return difference.kubeletIdentity && install.setKubeletIdentity(node, record, ca);
}

export function proxy(node: HostRecord, { parts }: Difference): ClusterStep | false {
  return parts.has("proxy")
    ? install.startService(node, "proxy")
    : parts.has("backends") && install.updateBackends(node);
}

/** The services that only some control planes have. */
export function extras(node: HostRecord, { cluster }: NodeContext, { parts }: Difference): ClusterStep[] {
  const due = (["snapshots", "virtual-ip", "registry"] as const).filter((part) => parts.has(part));
  const hasAddress = parts.has("virtual-ip") && cluster.spec.api.virtualIP !== undefined;
  return [
    ...due.map((part) => install.startService(node, part)),
    ...(hasAddress ? [verifyVirtualIP(node, cluster)] : []),
    ...(parts.has("registry") && ownRegistry(cluster) ? [verifyRegistry(node, cluster)] : []),
  ];
}

/** A node is done when it has been seen to work. */
export function proof(
  node: SeenHost,
  settings: NodeSettings | undefined,
  { cluster, has }: NodeContext,
): (ClusterStep | false)[] {
  const wantsHook = settings?.scripts.afterJoin !== undefined && !hasMarker(node.facts, "done/afterJoin");
  return [
    has.kubeProxy && verifyServices(node, cluster),
    cluster.spec.network.plugin !== "none" && has.kubeProxy && has.dns && verifyDns(node, cluster),
    wantsHook && install.runHook(node, "afterJoin", cluster.metadata.name),
    finish(node),
  ];
}
