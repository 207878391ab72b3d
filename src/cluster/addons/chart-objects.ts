import type { Addon } from "../../addons/addon.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import { hasCode, isTransient } from "../../errors.ts";
import { Kinds } from "../../kube/kinds.ts";
import { compareObject, type ForeignObject, ofRelease } from "./foreign.ts";
import { helmWithChart, type Work } from "./helm.ts";
import { type Item, keyOf, metadataAt } from "./inventory.ts";
import { stopTakeOver } from "./take-over.ts";
import type { Tally } from "./tally.ts";

const HOOK = "helm.sh/hook";

/**
 * Before a first install, compares the chart with the objects that stand in its way, and copies and lists them. Only
 * Helm knows a chart's objects, so the plan cannot.
 */
export async function takeOverChartObjects(work: Work, addon: Addon, tally: Tally): Promise<void> {
  const { api } = work;
  const { name, namespace } = addon;
  // The install says what is wrong with a chart.
  const rendered = await helmWithChart(work, "render", addon).catch((error: unknown) =>
    hasCode(error, "command-failed") && !isTransient(error) ? "" : Promise.reject(error),
  );
  const kinds = new Kinds(api);
  const found: { item: Item; compared: ForeignObject }[] = [];
  for (const object of renderedObjects(rendered)) {
    const item = await kinds.locate(object, namespace);
    const live = item && !tally.items.has(keyOf(item)) && (await metadataAt(api, item.path));
    if (!live) continue;
    const isHook = !!object.metadata.annotations?.[HOOK];
    // Hooks outlive their release. What another release or add-on has, Helm refuses to take.
    const isOthers =
      tally.elsewhere.has(keyOf(item)) || (live.annotations?.["meta.helm.sh/release-name"] ?? name) !== name;
    if (isHook ? live.annotations?.[HOOK] : isOthers) continue;
    const compared = await compareObject(api, kinds, "helm", ofRelease(object, addon), namespace);
    if (compared) found.push({ item, compared: { ...compared, isHook } });
  }
  stopTakeOver(addon, { name, objects: found.map(({ compared }) => compared) });
  for (const { item } of found) await tally.copy(item);
  const taken = found.filter(({ compared }) => !compared.isHook);
  if (taken.length > 0) await tally.save(taken.map(({ item }) => ({ ...item, isFound: true })));
}
