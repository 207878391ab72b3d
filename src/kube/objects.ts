import { dig } from "../os/data.ts";

// The fields of Kubernetes objects that garboard reads.

export interface Metadata {
  name: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ownerReferences?: { kind: string; name?: string; uid?: string; controller?: boolean }[];
  finalizers?: string[];
  managedFields?: { time?: string; manager?: string; operation?: string; subresource?: string; fieldsV1?: unknown }[];
}

export interface KubeObject {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
  [field: string]: unknown;
}

export interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastTransitionTime?: string;
  lastHeartbeatTime?: string;
}

export interface NodeTaint {
  key: string;
  value?: string | undefined;
  effect: string;
}

export interface NodeObject {
  metadata: Metadata;
  spec: { taints?: NodeTaint[]; unschedulable?: boolean };
  status: {
    conditions?: Condition[];
    addresses?: { type: string; address: string }[];
    nodeInfo?: { kubeletVersion: string; machineID: string; containerRuntimeVersion?: string };
  };
}

interface VolumeSource {
  configMap?: { name: string };
}

interface ContainerStatus {
  name: string;
  restartCount: number;
  ready: boolean;
  state?: { waiting?: { message?: string }; running?: { startedAt: string } };
}

interface PodVolume extends VolumeSource {
  name: string;
  projected?: { sources?: VolumeSource[] };
  persistentVolumeClaim?: { claimName: string };
  ephemeral?: object;
  emptyDir?: object;
  hostPath?: object;
}

export interface NodeRequirement {
  key: string;
  operator: string;
  values?: string[];
}

export interface PersistentVolume {
  metadata: Metadata;
  spec: {
    claimRef?: { namespace?: string; name?: string; uid?: string };
    persistentVolumeReclaimPolicy?: string;
    local?: { path?: string };
    hostPath?: object;
    nodeAffinity?: {
      required?: { nodeSelectorTerms: { matchExpressions?: NodeRequirement[]; matchFields?: NodeRequirement[] }[] };
    };
  };
  status?: { phase?: string };
}

export interface Pod {
  metadata: Metadata;
  spec: { nodeName?: string; priorityClassName?: string; volumes?: PodVolume[] };
  status: {
    phase?: string;
    startTime?: string;
    conditions?: Condition[];
    containerStatuses?: ContainerStatus[];
    initContainerStatuses?: ContainerStatus[];
  };
}

export interface Workload {
  metadata: Metadata;
  spec: { replicas?: number };
  status: { availableReplicas?: number; observedGeneration?: number };
}

export function readyCondition(object: NodeObject | Pod | undefined): Condition | undefined {
  return object?.status.conditions?.find((condition) => condition.type === "Ready");
}

export function isReady(object: NodeObject | Pod | undefined): boolean {
  return readyCondition(object)?.status === "True";
}

/** The version of containerd that the kubelet reports. */
export function containerdOf({ status }: NodeObject): string | undefined {
  return /^containerd:\/\/(.+)/.exec(status.nodeInfo?.containerRuntimeVersion ?? "")?.[1];
}

export function nodePath(name: string): string {
  return `/api/v1/nodes/${encodeURIComponent(name)}`;
}

export function podPath({ namespace, name }: Pick<Metadata, "namespace" | "name">): string {
  return `/api/v1/namespaces/${namespace}/pods/${name}`;
}

export function controllerOf({ metadata }: Pod): { kind: string; name?: string; uid?: string } | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller);
}

/** The Node that a DaemonSet's pod was made for, while it is not scheduled. */
export function awaitedNode(pod: Pod): string | undefined {
  if (pod.spec.nodeName || controllerOf(pod)?.kind !== "DaemonSet") return undefined;
  const required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution");
  const name = dig(required, "nodeSelectorTerms", 0, "matchFields", 0, "values", 0);
  return typeof name === "string" ? name : undefined;
}

export function isFinished({ status }: Pod): boolean {
  return status.phase === "Succeeded" || status.phase === "Failed";
}

/** What the API shows of a static pod. */
export function isMirror({ metadata }: Pod): boolean {
  return metadata.annotations?.["kubernetes.io/config.mirror"] !== undefined;
}

/** The API means it to be running. It has no say over a static pod. */
export function isLive(pod: Pod): boolean {
  return !isFinished(pod) && !pod.metadata.deletionTimestamp && !isMirror(pod);
}

export function isUnschedulable({ status }: Pod): boolean {
  return !!status.conditions?.some(({ type, status }) => type === "PodScheduled" && status === "False");
}

export function podName({ metadata }: Pod): string {
  return `${metadata.namespace}/${metadata.name}`;
}

export function readyNames(nodes: readonly NodeObject[] = []): Set<string> {
  return new Set(nodes.filter(isReady).map(({ metadata }) => metadata.name));
}
