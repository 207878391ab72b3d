import { dig } from "../os/data.ts";
import type { KubeClient } from "./client.ts";
import { containersOf, crashOf, describeCrash, podsOf } from "./crashes.ts";
import { groupOf } from "./kinds.ts";
import { type Condition, type KubeObject, type NodeObject, type Pod, readyCondition } from "./objects.ts";

/** The condition that says that an object works, where it is not `Ready`. */
const CONDITIONS: Record<string, string> = {
  "apiextensions.k8s.io/CustomResourceDefinition": "Established",
  "apiregistration.k8s.io/APIService": "Available",
  "batch/Job": "Complete",
  "/Pod": "Ready",
};

/**
 * What an object is still waiting for. A DaemonSet need not run on the `unknownNodes`, whose kubelets do not report.
 */
export function pendingOf(object: KubeObject, unknownNodes: number): string | undefined {
  const type = `${groupOf(object)}/${object.kind}`;
  const status = (key: string): number => Number(dig(object, "status", key) ?? 0);
  const conditions = (dig(object, "status", "conditions") ?? []) as Condition[];
  const condition = (name: string): Condition | undefined =>
    Array.isArray(conditions) ? conditions.find((one) => one.type === name) : undefined;
  const pods = (wanted: number, ...counts: number[]): string | undefined =>
    Math.min(...counts) < wanted ? `${Math.min(...counts)} of ${wanted} pods are current and ready` : undefined;
  const replicas = Number(dig(object, "spec", "replicas") ?? 1);
  const strategy = dig(object, "spec", "updateStrategy");
  const isManual = dig(strategy, "type") === "OnDelete" || Number(dig(strategy, "rollingUpdate", "partition")) > 0;

  if (object.metadata.deletionTimestamp) return "it is being deleted";
  const isSeen = status("observedGeneration") >= (object.metadata.generation ?? 0);
  if (
    !isSeen &&
    (groupOf(object) === "apps" ? object.kind !== "ControllerRevision" : status("observedGeneration") > 0)
  ) {
    return "its controller";
  }
  if (dig(object, "spec", "paused") === true || dig(object, "spec", "suspend") === true) return undefined;
  switch (type) {
    case "apps/Deployment":
      if (condition("ReplicaFailure")?.status === "True") return condition("ReplicaFailure")?.message;
      return pods(
        replicas,
        status("updatedReplicas"),
        status("availableReplicas") - (status("replicas") - status("updatedReplicas")),
      );
    case "apps/StatefulSet":
      return pods(replicas, status("readyReplicas"), isManual ? replicas : status("updatedReplicas"));
    case "apps/DaemonSet": {
      const updated = isManual ? Infinity : status("updatedNumberScheduled");
      return pods(status("desiredNumberScheduled") - unknownNodes, status("numberAvailable"), updated);
    }
  }
  if (hasFailed(object)) return "it has failed";
  if (type === "/Pod" && dig(object, "status", "phase") === "Succeeded") return undefined;
  const decisive = condition(CONDITIONS[type] ?? "Ready");
  if (decisive ? decisive.status === "True" : !CONDITIONS[type]) return undefined;
  return decisive?.message || `the condition ${CONDITIONS[type] ?? "Ready"}`;
}

/** Why one of a workload's pods does not run, if it says. */
export async function podProblemOf(api: KubeClient, object: KubeObject): Promise<string | undefined> {
  return podProblemAmong(await podsOf(api, object));
}

export function podProblemAmong(pods: Pod[]): string | undefined {
  const crash = pods.map(crashOf).find(Boolean);
  if (crash) return describeCrash(crash);
  const reasons = pods.flatMap((pod) => [
    ...containersOf(pod).map(({ state }) => state?.waiting?.message),
    pod.status.conditions?.find(({ type }) => type === "PodScheduled")?.message,
  ]);
  return reasons.find(Boolean);
}

/** How many nodes have the Ready status Unknown, because their kubelet does not report. */
export async function countUnknownNodes(api: KubeClient): Promise<number> {
  const nodes = await api.list<NodeObject>("/api/v1/nodes");
  return nodes.filter((node) => readyCondition(node)?.status === "Unknown").length;
}

/** Whether a Job or a Pod has failed for good. */
export function hasFailed(object: KubeObject): boolean {
  const type = `${groupOf(object)}/${object.kind}`;
  if (type === "/Pod") return dig(object, "status", "phase") === "Failed";
  const conditions = (type === "batch/Job" ? (dig(object, "status", "conditions") ?? []) : []) as Condition[];
  return conditions.some(({ type, status }) => type === "Failed" && status === "True");
}
