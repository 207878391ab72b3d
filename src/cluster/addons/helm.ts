import { buffer } from "node:stream/consumers";
import { type Addon, helmFiles } from "../../addons/addon.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import type { StepControl } from "../../engine/step.ts";
import { hasCode } from "../../errors.ts";
import type { Action } from "../../host/actions.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { packTar } from "../../os/tar.ts";
import type { HostRecord } from "../../state/state.ts";
import { onAny, type Runtime } from "../steps/runtime.ts";
import { guardOf, type Inventory, type Item, isFound, matches, metadataAt } from "./inventory.ts";
import { listMetadata, revisionsOf, rewrite, wasInstalledByOthers } from "./releases.ts";

// Helm runs on a control plane, from the cluster image. It would delete namespaces, CRDs and volumes like anything else,
// so it is told to keep them, and pruning decides.

export const POLICY = "helm.sh/resource-policy";

export interface Work {
  runtime: Runtime;
  control: StepControl;
  api: KubeClient;
  /** The control planes. */
  hosts: HostRecord[];
}

export function helm({ runtime, control, hosts }: Work, action: Omit<Action, "script">): Promise<string> {
  // A chart that fails on one control plane would fail on all, and run its hooks on each.
  const isHostsFault = (error: unknown): boolean => hasCode(error, "unreachable") || /has no Helm/.test(String(error));
  return onAny(hosts, (host) => runtime.perform(host, { script: "helm", ...action }, control), isHostsFault);
}

/** Sends the chart and its values on standard input. */
export async function helmWithChart(
  work: Work,
  verb: "install" | "render",
  addon: Addon,
  flags: string[] = [],
): Promise<string> {
  const archive = await buffer(await packTar([...helmFiles(addon), { name: "end", content: "" }]));
  return helm(work, { args: [verb, addon.name, addon.namespace, ...flags], input: [archive] });
}

/** A release that somebody else installed stays as it is. So do the objects that others made, or that `others` have now. */
export async function uninstallRelease(work: Work, inventory: Inventory, others: Item[]): Promise<void> {
  const { api } = work;
  const { name } = inventory;
  const namespace = inventory.release?.namespace ?? "";
  if (wasInstalledByOthers(await listMetadata(api, name, namespace), inventory)) return;
  const revisions = await revisionsOf(api, name, namespace);
  if (revisions.length === 0) return;
  const foreign = [...others];
  for (const item of inventory.items) {
    const live = await metadataAt(api, item.path).catch(() => null);
    if (item.isFound || (live && isFound(inventory, item, live))) foreign.push(item);
  }
  const stays = (object: KubeObject): boolean => {
    const { apiVersion, kind, metadata } = object;
    const address = { apiVersion, kind, name: metadata.name, namespace: metadata.namespace || namespace };
    return !!guardOf(object) || foreign.some((item) => matches(item, address));
  };
  // An uninstall looks for the policy in the manifest that it has stored.
  for (const revision of revisions) {
    const objects = renderedObjects(revision.stored.manifest ?? "");
    const kept = objects.filter(stays);
    if (kept.length === 0) continue;
    for (const { metadata } of kept) metadata.annotations = { ...metadata.annotations, [POLICY]: "keep" };
    const manifest = objects.map((object) => `---\n${JSON.stringify(object)}\n`).join("");
    await rewrite(api, revision, { ...revision.stored, manifest });
  }
  await helm(work, { args: ["uninstall", name, namespace] });
}
