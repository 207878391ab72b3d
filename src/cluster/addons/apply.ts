import type { Addon } from "../../addons/addon.ts";
import { secondsOf } from "../../spec/fields.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, clusterStep } from "../steps/runtime.ts";
import { applyChart } from "./apply-chart.ts";
import { applyManifests } from "./apply-manifests.ts";
import { recordingFailure } from "./failure.ts";
import { uninstallRelease } from "./helm.ts";
import { type Inventory, readInventories, writeInventory } from "./inventory.ts";
import { InventoryWriter } from "./inventory-writer.ts";
import { awaitReady, restartCrashed } from "./ready.ts";
import { assertTakeOver } from "./take-over.ts";
import { findUnmanaged } from "./unmanaged.ts";

function stepOf({ name, timeout }: Addon, run: ClusterStep["run"]): ClusterStep {
  const deadline = secondsOf(timeout) * 1000;
  return { ...clusterStep(`addon/${name}`, `install ${name}`, recordingFailure(name, run)), deadline };
}

/**
 * `isCompared`: the plan has already checked what the add-on would take over. `isNew`: the cluster is new, so there is
 * nothing to take over.
 */
export function applyAddon(
  addon: Addon,
  hosts: HostRecord[],
  { isNew, isCompared }: Record<"isNew" | "isCompared", boolean>,
): ClusterStep {
  return stepOf(addon, async (runtime, control) => {
    const api = await runtime.api();
    const context = { runtime, control, api, hosts };
    const all = await readInventories(api);
    const old = all.find(({ name }) => name === addon.name);
    const unmanaged = addon.chart || !(isCompared || isNew) ? await findUnmanaged(api, addon, all) : undefined;
    if (unmanaged) assertTakeOver(addon, unmanaged);
    if (old && losesRelease(addon, old)) await uninstallRelease(context, old, []);

    const writer = await InventoryWriter.open(context, addon, all);
    const current = addon.chart
      ? await applyChart(context, addon, writer, { unmanaged, isNew })
      : await applyManifests(context, addon, writer);
    await writer.removeSurplusKeys(current);
    const items = current.map(({ item }) => item);
    if (old) await restartCrashed(context, items);
    if (addon.wait) await awaitReady(context, items);
    await writer.commit(items);
  });
}

/** For an add-on in which nothing but `wait` has changed. */
export function recordWait(addon: Addon): ClusterStep {
  return stepOf(addon, async (runtime) => {
    const api = await runtime.api();
    const inventory = (await readInventories(api)).find(({ name }) => name === addon.name);
    if (inventory) await writeInventory(api, { ...inventory, wait: addon.wait });
  });
}

/** Whether its Helm release must be uninstalled first: it is no longer a chart, or has moved to another namespace. */
export function losesRelease({ chart, namespace }: Addon, { release }: Pick<Inventory, "release">): boolean {
  return !!release && (!chart || release.namespace !== namespace);
}
