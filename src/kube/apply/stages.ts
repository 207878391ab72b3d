import type { Prunable } from "../../spec/schema.ts";
import { groupOf } from "../kinds.ts";

interface Typed {
  apiVersion: string;
  kind: string;
}

const DATA_KINDS: Record<string, Prunable> = {
  "/Namespace": "namespaces",
  "apiextensions.k8s.io/CustomResourceDefinition": "crds",
  "/PersistentVolume": "volumes",
  "/PersistentVolumeClaim": "volumes",
};

/** Set for the kinds whose deletion takes data with it. It is their word in the cluster file's `prune`. */
export function dataKindOf(object: Typed): Prunable | undefined {
  return DATA_KINDS[`${groupOf(object)}/${object.kind}`];
}

/** Pods must find what they mount, and a webhook would block later objects until its own pods run. */
const STAGES = ["namespaces and CRDs", "settings", "workloads", "custom resources", "webhooks"] as const;

const BUILT_IN = /^([a-z]*|[a-z.]*(authorization|storage|scheduling|node|certificates)\.k8s\.io|networking\.k8s\.io)$/;

export function stageOf(object: Typed): (typeof STAGES)[number] {
  const [group, dataKind] = [groupOf(object), dataKindOf(object)];
  if (dataKind === "namespaces" || dataKind === "crds") return "namespaces and CRDs";
  if (group === "admissionregistration.k8s.io" || group === "apiregistration.k8s.io") return "webhooks";
  if (group === "apps" || group === "batch" || (group === "" && object.kind === "Pod")) return "workloads";
  return BUILT_IN.test(group) ? "settings" : "custom resources";
}

/** Batches in the order of applying. Those of one batch can go at the same time. Pruning takes them in reverse. */
export function byStage<T>(items: readonly T[], typeOf: (item: T) => Typed): T[][] {
  return STAGES.map((stage) => items.filter((item) => stageOf(typeOf(item)) === stage));
}
