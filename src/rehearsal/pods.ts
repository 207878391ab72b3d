import { containersOf, crashOf } from "../kube/crashes.ts";
import {
  controllerOf,
  isReady,
  isUnschedulable,
  type NodeRequirement,
  type Pod,
  readyCondition,
} from "../kube/objects.ts";
import { containerReference, formatReference } from "../spec/reference.ts";

// What a rehearsal asks about a pod. All of it is pure.

export interface Container {
  name: string;
  image: string;
  ports?: { containerPort: number; protocol?: string }[];
  resources?: Partial<Record<"requests" | "limits", Record<string, string>>>;
  [field: string]: unknown;
}

export interface NodeTerm {
  matchExpressions?: NodeRequirement[];
  matchFields?: NodeRequirement[];
}

export interface PodVolume {
  name: string;
  [source: string]: unknown;
}

export type WholePod = Omit<Pod, "spec"> & {
  spec: {
    nodeName?: string;
    containers: Container[];
    initContainers?: Container[] | undefined;
    volumes?: PodVolume[] | undefined;
    [field: string]: unknown;
  };
} & Pod;

/** A pod that has been unready for this long is broken, and not on its way up. */
const LONG_UNREADY = 5 * 60_000;

/** Such as `Deployment shop/web`. It is the same for the pods of an old and of a new template. */
export function workloadOf(pod: Pod): string {
  const { metadata } = pod;
  const { kind = "Pod", name = metadata.name } = controllerOf(pod) ?? {};
  const hash = kind === "ReplicaSet" ? metadata.labels?.["pod-template-hash"] : undefined;
  return hash
    ? `Deployment ${metadata.namespace}/${name.slice(0, -hash.length - 1)}`
    : `${kind} ${metadata.namespace}/${name}`;
}

/** The same for all pods that a controller makes from one template. Undefined for a pod without a controller. */
export function templateOf(pod: Pod): string | undefined {
  const uid = controllerOf(pod)?.uid;
  return uid && `${uid} ${pod.metadata.labels?.["controller-revision-hash"] ?? ""}`;
}

export function isOwnedBy(pod: Pod, kind: string): boolean {
  return controllerOf(pod)?.kind === kind;
}

export function restartsOf(pod: Pod): number {
  return Math.max(0, ...containersOf(pod).map(({ restartCount }) => restartCount));
}

/** Its containers keep ending, or one cannot be pulled. */
export function isFailing(pod: Pod): boolean {
  const reasons = containersOf(pod).map(({ state }) => state?.waiting?.reason);
  return (!!crashOf(pod) && restartsOf(pod) >= 2) || reasons.includes("ImagePullBackOff");
}

/** Whether waiting would not make it ready. */
export function isBroken(pod: Pod, now: number): boolean {
  if (isReady(pod)) return false;
  const since = Date.parse(readyCondition(pod)?.lastTransitionTime ?? pod.metadata.creationTimestamp ?? "");
  return isUnschedulable(pod) || isFailing(pod) || now - since > LONG_UNREADY;
}

/** As containerd names it. */
export function fullName(image: string): string {
  const reference = containerReference(image);
  return reference ? formatReference(reference) : image;
}

export function repositoryOf(image: string): string {
  return fullName(image).replace(/(@.*|:[^/:]*)$/, "");
}

export function imagesOf({ spec }: WholePod): string[] {
  return [...(spec.initContainers ?? []), ...spec.containers].map(({ image }) => fullName(image));
}

/** Whether a Service's selector takes the pod. */
export function isSelected(
  { metadata }: Pick<Pod, "metadata">,
  namespace: string | undefined,
  selector: Record<string, string>,
): boolean {
  return (
    metadata.namespace === namespace &&
    Object.entries(selector).every(([key, value]) => metadata.labels?.[key] === value)
  );
}
