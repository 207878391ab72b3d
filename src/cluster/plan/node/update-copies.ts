import { isEtcdMember } from "../../../spec/roles.ts";
import { copyLayer, installLayer } from "../../steps/install.ts";
import { seedRegistry } from "../../steps/layers.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import type { Subject } from "./shared-steps.ts";
import { freeSlot, type Steps } from "./steps.ts";

/** What is left to do with layers during the update itself. */
export type PendingLayers = Record<"binaries" | "images", ClusterStep[]>;

/** Copies what it can while the node runs undisturbed, so that its place in a rolling update is short. */
export function copyAhead({ node, diff, context }: Subject, steps: Steps, isRolling: boolean): PendingLayers {
  const { layers: intact = {}, staged = {} } = node.facts.installation ?? {};
  const binaries = diff.layers.copied.filter(({ container }) => !container);
  const images = diff.layers.copied.filter(({ container }) => container);
  // An adopted node's own containerd takes images too, and kube-proxy is updated before the workers are.
  const canImport = isRolling && !diff.stopped.has("containerd") && (!!intact.containerd || node.asFound !== undefined);
  const canStage = canImport && !!intact.base && !!intact.containerd;

  const unstaged = canStage ? binaries.filter(({ name, digest }) => staged[name] !== digest) : [];
  // Unpacking keeps a disk busy, which slows its member's commits. So members take one copy at a time between them.
  const pool = isEtcdMember(node, context.record) && { pool: "beside-etcd" };
  const ahead = [
    ...[...unstaged, ...(canImport ? images : [])].map((layer) => ({ ...copyLayer(node, layer, "stage"), ...pool })),
    ...diff.layers.seeds.map((seed) => seedRegistry(node, seed)),
  ];
  for (const step of ahead) steps.add(step, freeSlot(steps.all));
  // The base layer has the tools that unpack the others.
  const baseFirst = binaries.toSorted((a, b) => Number(b.name === "base") - Number(a.name === "base"));
  return {
    binaries: baseFirst.map((layer) => (canStage ? installLayer(node, layer) : copyLayer(node, layer))),
    images: canImport ? [] : images.map((layer) => copyLayer(node, layer)),
  };
}
