import type { Addon } from "../../addons/addon.ts";
import { waitUntil } from "../../engine/retry.ts";
import type { KubeObject, Metadata } from "../../kube/objects.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { keepCopy } from "./copies.ts";
import { addedKeys, holdsData, keysIn, keysSetBy, keysSetByHand, removeKeys } from "./data-keys.ts";
import { ensureKey, inventoryDigest } from "./digests.ts";
import type { Work } from "./helm.ts";
import {
  FORMAT,
  fieldsOf,
  type Inventory,
  type Item,
  isFound,
  isOneOff,
  keyOf,
  labelOf,
  managerOf,
  metadataAt,
  REQUESTS_AT_ONCE,
  writeInventory,
} from "./inventory.ts";

/** An object as the add-on has it, and its line in the inventory. */
export interface Applied {
  object: KubeObject;
  item: Item;
}

/** An add-on's inventory while it is applied. An object is listed before it is made, so that whatever an interrupted run leaves can be pruned. */
export class Tally {
  readonly inventory: Inventory;
  /** The inventory as it was found. */
  readonly old: Inventory | undefined;
  readonly items = new Map<string, Item>();
  /** The objects of the other add-ons. */
  readonly elsewhere: Map<string, Item>;
  key = "";
  private readonly work: Work;
  private readonly addon: Addon;
  /** The keys of each object's data that go, unless the add-on still gives them. */
  private readonly surplus = new Map<string, string[]>();

  private constructor(work: Work, addon: Addon, all: Inventory[]) {
    const { name, version, needs, wait } = addon;
    this.work = work;
    this.addon = addon;
    this.old = all.find((one) => one.name === name);
    this.inventory = { name, version, needs, wait, format: FORMAT, digest: "", items: [] };
    const others = all.filter((one) => one !== this.old).flatMap(({ items }) => items);
    this.elsewhere = new Map(others.map((item) => [keyOf(item), item]));
  }

  /** Looks at what has become of the objects that the add-on had, and copies those that people have changed. */
  static async open(work: Work, addon: Addon, all: Inventory[]): Promise<Tally> {
    const tally = new Tally(work, addon, all);
    const { old } = tally;
    tally.key = await ensureKey(work.api, addon.name);
    const items = old ? await mapAtOnce(REQUESTS_AT_ONCE, old.items, (item) => tally.review(old, item)) : [];
    for (const item of items) tally.items.set(keyOf(item), item);
    return tally;
  }

  private async review(old: Inventory, item: Item): Promise<Item> {
    const live = await this.lookAt(item);
    if (live === undefined) return item;
    // A Job's uid says that it has run.
    if (live === null) return isOneOff(item) ? item : { ...item, uid: undefined, isFound: undefined };
    const added = addedKeys(old, item, live);
    const isReplaced = !!item.uid && item.uid !== live.uid && !isOneOff(item);
    if (added.length > 0 || isReplaced) await this.copy(item);
    const own = holdsData(item) ? keysSetBy(live, (manager) => manager === managerOf(old)) : [];
    // Server-side apply does not remove a key that leaves `stringData`. Where that key was found, it was not ours alone.
    const dropped = item.kind === "Secret" && !item.isFound ? own : [];
    this.surplus.set(keyOf(item), [...added, ...dropped]);
    return { ...item, isFound: isFound(old, item, live) || undefined, ...(isReplaced && { uid: undefined }) };
  }

  /** An object that is being deleted cannot be repaired, only made again. Undefined if its API does not answer. */
  private async lookAt(item: Item): Promise<Metadata | null | undefined> {
    const { api, control } = this.work;
    const live = await metadataAt(api, item.path).catch(() => undefined);
    if (!live?.deletionTimestamp || item.isStale) return live;
    const held = live.finalizers ? ` (${live.finalizers.join(", ")})` : "";
    await waitUntil(
      control,
      async () => (await metadataAt(api, item.path))?.deletionTimestamp && `${labelOf(item)} to go${held}`,
    );
    return null;
  }

  /** False if there is nothing to copy. */
  async copy(item: Item): Promise<boolean> {
    const live = await this.work.api.get<KubeObject>(item.path);
    if (live) await keepCopy(this.work.api, this.addon.name, labelOf(item), live);
    return !!live;
  }

  /** Lists more objects. Those that are listed keep their lines until the add-on is seen to work. */
  save(more: Item[] = []): Promise<void> {
    for (const item of more) if (!this.items.has(keyOf(item))) this.items.set(keyOf(item), item);
    return writeInventory(this.work.api, { ...this.inventory, items: [...this.items.values()] });
  }

  /** Removes the keys that an apply leaves behind. */
  async tidy(current: Applied[]): Promise<void> {
    for (const { object, item } of current) {
      const keys = this.surplus.get(keyOf(item))?.filter((key) => !keysIn(object).includes(key));
      await removeKeys(this.work.api, item, keys ?? []);
    }
  }

  /** Notes the add-on as applied, with these objects. The others that still exist are left to be pruned. */
  async close(current: Item[]): Promise<void> {
    const { api } = this.work;
    const settled = await mapAtOnce(REQUESTS_AT_ONCE, current, async (item): Promise<Item> => {
      const live = await metadataAt(api, item.path);
      const extras = live && holdsData(item) ? keysSetByHand(live) : [];
      return {
        ...item,
        isFound: this.items.get(keyOf(item))?.isFound,
        // A Job may have been cleaned away already.
        uid: live?.uid ?? (isOneOff(item) ? "gone" : undefined),
        fields: live ? fieldsOf(live, managerOf(this.inventory)) : undefined,
        extras: extras.length > 0 ? extras : undefined,
      };
    });
    const kept = new Set(current.map(keyOf));
    const left = [...this.items.values()].filter((item) => !kept.has(keyOf(item)));
    const stale = await mapAtOnce(
      REQUESTS_AT_ONCE,
      left,
      async (item): Promise<Item[]> =>
        (await metadataAt(api, item.path).catch(() => true)) ? [{ ...item, isStale: true }] : [],
    );
    const digest = inventoryDigest(this.addon, this.key);
    await writeInventory(api, { ...this.inventory, digest, items: [...settled, ...stale.flat()] });
  }
}
