import type { Addon } from "../../addons/addon.ts";
import { secondsOf } from "../../spec/fields.ts";
import type { HostRecord } from "../../state/state.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { applyChart } from "./apply-chart.ts";
import { applyManifests } from "./apply-manifests.ts";
import { notingFailure } from "./failure.ts";
import { findForeign } from "./foreign.ts";
import { uninstallRelease } from "./helm.ts";
import { type Inventory, readInventories, writeInventory } from "./inventory.ts";
import { awaitReady, restartCrashed } from "./ready.ts";
import { stopTakeOver } from "./take-over.ts";
import { Tally } from "./tally.ts";

function stepOf({ name, timeout }: Addon, run: ClusterStep["run"]): ClusterStep {
  const deadline = secondsOf(timeout) * 1000;
  return { id: `cluster/addon/${name}`, title: `install ${name}`, needs: [], deadline, run: notingFailure(name, run) };
}

/** `isCompared`: the plan has seen what the add-on would take over. In a new cluster, nobody else has made anything. */
export function applyAddon(
  addon: Addon,
  hosts: HostRecord[],
  { isNew, isCompared }: Record<"isNew" | "isCompared", boolean>,
): ClusterStep {
  return stepOf(addon, async (runtime, control) => {
    const api = await runtime.api();
    const work = { runtime, control, api, hosts };
    const all = await readInventories(api);
    const old = all.find(({ name }) => name === addon.name);
    const foreign = addon.chart || !(isCompared || isNew) ? await findForeign(api, addon, all) : undefined;
    if (foreign) stopTakeOver(addon, foreign);
    if (old && losesRelease(addon, old)) await uninstallRelease(work, old, []);

    const tally = await Tally.open(work, addon, all);
    const current = addon.chart
      ? await applyChart(work, addon, tally, { foreign, isNew })
      : await applyManifests(work, addon, tally);
    await tally.tidy(current);
    const items = current.map(({ item }) => item);
    if (old) await restartCrashed(work, items);
    if (addon.wait) await awaitReady(work, items);
    await tally.close(items);
  });
}

/** For an add-on in which nothing but `wait` has changed. */
export function noteWait(addon: Addon): ClusterStep {
  return stepOf(addon, async (runtime) => {
    const api = await runtime.api();
    const inventory = (await readInventories(api)).find(({ name }) => name === addon.name);
    if (inventory) await writeInventory(api, { ...inventory, wait: addon.wait });
  });
}

/** Its Helm release must go first: it is no longer a chart, or has moved to another namespace. */
export function losesRelease({ chart, namespace }: Addon, { release }: Pick<Inventory, "release">): boolean {
  return !!release && (!chart || release.namespace !== namespace);
}
