import type { Prunable } from "../../spec/schema.ts";
import type { HostRecord } from "../../state/state.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { dropKey } from "./digests.ts";
import { notingFailure } from "./failure.ts";
import { uninstallRelease, type Work } from "./helm.ts";
import {
  dropInventory,
  fieldsOf,
  guardOf,
  type Inventory,
  type Item,
  isFound,
  managerOf,
  matches,
  metadataAt,
  readInventories,
  writeInventory,
} from "./inventory.ts";
import { erase } from "./objects.ts";
import { listMetadata, wasInstalledByOthers } from "./releases.ts";
import { STAGES, stageOf } from "./stages.ts";

const SYSTEM_NAMESPACES = ["default", "kube-system", "kube-public", "kube-node-lease"];

/** Why an object that an add-on has dropped stays, if it does. `others` is all that add-ons still have. */
export function whyKept(item: Item, allowed: readonly Prunable[], others: Omit<Item, "path">[]): string | undefined {
  const guard = guardOf(item);
  if (others.some((other) => matches(item, other))) return "another add-on has it";
  if (item.isKept) return "its chart says so";
  if (item.isFound) return "this add-on did not make it";
  if (guard && !allowed.includes(guard)) return `\`prune\` does not list ${guard}`;
  if (guard !== "namespaces") return undefined;
  if (!allowed.includes("volumes")) return "it may hold volumes, which `prune` does not list";
  return SYSTEM_NAMESPACES.includes(item.name) || others.some(({ namespace }) => namespace === item.name)
    ? "it is in use"
    : undefined;
}

async function prune(
  work: Work,
  inventory: Inventory,
  items: Item[],
  allowed: readonly Prunable[],
  others: Item[],
): Promise<void> {
  const due: Item[] = [];
  for (const item of items.filter((one) => !whyKept(one, allowed, others))) {
    const live = await metadataAt(work.api, item.path);
    // Somebody else may have made an object of the same name since.
    if (!live || isFound(inventory, item, live)) continue;
    if (item.uid ? live.uid === item.uid : fieldsOf(live, managerOf(inventory))) due.push(item);
  }
  for (const stage of STAGES.toReversed()) {
    const ofStage = due.filter((item) => stageOf(item) === stage);
    await erase(work, ofStage);
  }
}

/** Deletes what an add-on no longer has, or all of it if it is among those that are `leaving`. */
export function pruneAddon(
  name: string,
  leaving: string[],
  allowed: readonly Prunable[],
  hosts: HostRecord[],
): ClusterStep {
  const isRemoved = leaving.includes(name);
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const work = { runtime, control, api, hosts };
    const all = await readInventories(api);
    const inventory = all.find((one) => one.name === name);
    if (!inventory) return;
    const staying = all.filter((one) => !leaving.includes(one.name));
    const others = staying.flatMap(({ items }) => items.filter(({ isStale }) => !isStale));
    const { release, items } = inventory;
    if (isRemoved) {
      await writeInventory(api, { ...inventory, digest: "" });
      if (release) await uninstallRelease(work, inventory, others);
    }
    const stays = release && wasInstalledByOthers(await listMetadata(api, name, release.namespace), inventory);
    const dropped = items.filter(({ isStale }) => isStale || (isRemoved && !stays));
    await prune(work, inventory, dropped, allowed, others);
    if (!isRemoved) return writeInventory(api, { ...inventory, items: items.filter(({ isStale }) => !isStale) });
    await dropKey(api, name);
    await dropInventory(api, name);
  };
  return {
    id: `cluster/prune-addon/${name}`,
    title: `${isRemoved ? "remove" : "prune"} ${name}`,
    needs: [],
    deadline: 10 * 60_000,
    run: notingFailure(name, run),
  };
}
