import type { Addon } from "../../addons/addon.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import { hasCode, isTransient } from "../../errors.ts";
import { Kinds } from "../../kube/kinds.ts";
import { getMetadata } from "../../kube/metadata.ts";
import type { AddonContext } from "./context.ts";
import { helmWithChart } from "./helm.ts";
import { type InventoryEntry, keyOf } from "./inventory.ts";
import type { InventoryWriter } from "./inventory-writer.ts";
import { assertTakeOver } from "./take-over.ts";
import { compareObject, type UnmanagedObject, withHelmOwnership } from "./unmanaged.ts";

const HOOK = "helm.sh/hook";

/**
 * Before a first install, checks the existing objects that the chart would take over, copies them, and adds them to the
 * inventory. The plan cannot do this, since only Helm can render the chart.
 */
export async function takeOverChartObjects(
  context: AddonContext,
  addon: Addon,
  writer: InventoryWriter,
): Promise<void> {
  const { api } = context;
  const { name, namespace } = addon;
  // If the chart does not render, the install reports that with Helm's own message.
  const rendered = await helmWithChart(context, "render", addon).catch((error: unknown) =>
    hasCode(error, "command-failed") && !isTransient(error) ? "" : Promise.reject(error),
  );
  const kinds = new Kinds(api);
  const found: { item: InventoryEntry; compared: UnmanagedObject }[] = [];
  for (const object of renderedObjects(rendered)) {
    const item = await kinds.locate(object, namespace);
    const live = item && !writer.items.has(keyOf(item)) && (await getMetadata(api, item.path));
    if (!live) continue;
    const isHook = !!object.metadata.annotations?.[HOOK];
    // Skip hooks that an earlier release left behind, and objects of another release or add-on: Helm refuses those
    // itself.
    const isOthers =
      writer.ofOtherAddons.has(keyOf(item)) || (live.annotations?.["meta.helm.sh/release-name"] ?? name) !== name;
    if (isHook ? live.annotations?.[HOOK] : isOthers) continue;
    const compared = await compareObject(api, kinds, "helm", withHelmOwnership(object, addon), namespace);
    if (compared) found.push({ item, compared: { ...compared, isHook } });
  }
  assertTakeOver(addon, { name, objects: found.map(({ compared }) => compared) });
  for (const { item } of found) await writer.keepCopyOf(item);
  const taken = found.filter(({ compared }) => !compared.isHook);
  if (taken.length > 0) await writer.save(taken.map(({ item }) => ({ ...item, isFound: true })));
}
