import { type Addon, addonDigest } from "../../addons/addon.ts";
import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { parse } from "../../kube/client.ts";
import { type Address, Kinds } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { sha256 } from "../../os/files.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { secondsOf } from "../../spec/fields.ts";
import type { HostRecord } from "../../state/ledger.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { notingFailure } from "./failure.ts";
import { installRelease, POLICY, uninstallRelease, type Work } from "./helm.ts";
import {
  fieldsOf,
  guardOf,
  type Inventory,
  type Item,
  isOneOff,
  keyOf,
  labelOf,
  managerOf,
  metadataAt,
  REQUESTS_AT_ONCE,
  readInventories,
  writeInventory,
} from "./inventory.ts";
import { erase } from "./prune.ts";
import { awaitReady } from "./ready.ts";
import { STAGES, stageOf } from "./stages.ts";

/** How long a kind may take to appear, once its CRD is applied or its operator runs. */
const PATIENCE_WITH_KINDS = 30_000;

export function objectDigest(object: KubeObject): string {
  return sha256(JSON.stringify(object)).slice(0, 16);
}

export function applyAddon(addon: Addon, hosts: HostRecord[]): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const work = { runtime, control, api, hosts };
    const { name, version, needs, namespace } = addon;
    const old = (await readInventories(api)).find((inventory) => inventory.name === name);
    if (old?.release && losesRelease(addon, old)) await uninstallRelease(work, name, old.release.namespace);

    // An object is listed before it is made, so that whatever an interrupted run leaves can be pruned.
    const items = new Map(old?.items.map((item) => [keyOf(item), item]));
    const inventory: Inventory = { name, version, needs, digest: "", items: [], wait: addon.wait };
    const save = (more: Item[] = []): Promise<void> => {
      for (const item of more) items.set(keyOf(item), items.get(keyOf(item)) ?? item);
      return writeInventory(api, { ...inventory, items: [...items.values()] });
    };
    let current: Item[];
    if (addon.chart) {
      inventory.release = { namespace, revision: 0 };
      await save();
      const { revision, objects } = await installRelease(work, addon, !!old?.items.some(({ digest }) => digest));
      inventory.release.revision = revision;
      const kinds = new Kinds(api);
      current = await mapAtOnce(1, objects, async (object) => ({
        ...(await locate(work, kinds, object, namespace)),
        isKept: object.metadata.annotations?.[POLICY] === "keep" || undefined,
      }));
      await save(current);
    } else {
      current = await applyObjects(work, addon, items, save);
    }

    if (addon.wait) await awaitReady(work, current);
    const settled = await mapAtOnce(REQUESTS_AT_ONCE, current, async (item): Promise<Item> => {
      const live = await metadataAt(api, item.path);
      return { ...item, uid: live?.uid, fields: live ? fieldsOf(live, managerOf(inventory)) : undefined };
    });
    for (const item of current) items.delete(keyOf(item));
    // Helm has deleted all that it is allowed to.
    const isLeft = (item: Item): boolean => item.digest !== undefined || guardOf(item) !== undefined;
    const stale = [...items.values()].filter(isLeft).map((item): Item => ({ ...item, isStale: true }));
    await writeInventory(api, { ...inventory, digest: addonDigest(addon), items: [...settled, ...stale] });
  };
  const deadline = secondsOf(addon.timeout) * 1000;
  return {
    id: `cluster/addon/${addon.name}`,
    title: `install ${addon.name}`,
    needs: [],
    deadline,
    run: notingFailure(addon.name, run),
  };
}

async function locate({ control }: Work, kinds: Kinds, object: KubeObject, namespace: string): Promise<Address> {
  const end = performance.now() + PATIENCE_WITH_KINDS;
  let address: Address | undefined;
  await waitUntil(control, async () => {
    address = await kinds.locate(object, namespace);
    if (address || performance.now() < end) return address ? undefined : `the kind ${object.kind}`;
    throw new GarboardError("failed", `the cluster has no kind ${object.kind} in ${object.apiVersion}`, {
      hint: "check the spelling and the version. If another add-on brings it, list that one in `needs`.",
    });
  });
  return address as Address;
}

async function applyObjects(
  work: Work,
  { name, namespace, objects = [] }: Addon,
  known: ReadonlyMap<string, Item>,
  save: (items: Item[]) => Promise<void>,
): Promise<Item[]> {
  const { api } = work;
  const kinds = new Kinds(api);
  const all: Item[] = [];
  if (!(await metadataAt(api, `/api/v1/namespaces/${namespace}`))) {
    await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  }
  for (const stage of STAGES) {
    const ofStage = objects.filter((object) => stageOf(object) === stage);
    const due = await mapAtOnce(1, ofStage, async (object) => ({
      object,
      item: { ...(await locate(work, kinds, object, namespace)), digest: objectDigest(object) },
    }));
    const earlier = new Map(known);
    if (due.length > 0) await save(due.map(({ item }) => item));
    await mapAtOnce(REQUESTS_AT_ONCE, due, async ({ object, item }) => {
      const was = earlier.get(keyOf(item));
      // A Job runs once for each manifest, and cannot be changed in place.
      if (isOneOff(item) && was?.digest === item.digest && was.uid && !(await metadataAt(api, item.path))) return;
      if (isOneOff(item) && was && was.digest !== item.digest) await erase(work, [item]);
      await applyObject(work, managerOf({ name }), object, item);
    });
    all.push(...due.map(({ item }) => item));
  }
  return all;
}

async function applyObject({ api, control }: Work, manager: string, object: KubeObject, item: Item): Promise<void> {
  // These come with objects that were exported from a cluster.
  const exported = {
    uid: undefined,
    resourceVersion: undefined,
    managedFields: undefined,
    creationTimestamp: undefined,
  };
  const body = { ...object, metadata: { ...object.metadata, ...exported, namespace: item.namespace } };
  await waitUntil(control, async () => {
    const reply = await api.send({
      method: "PATCH",
      path: `${item.path}?fieldManager=${manager}&force=true`,
      body,
      type: "application/apply-patch+yaml",
    });
    // A manifest that does not fit its schema is answered with 500, and no waiting helps it.
    const isMalformed = reply.status === 500 && reply.body.includes("failed to create typed patch object");
    parse(isMalformed ? { ...reply, status: 422 } : reply, labelOf(item));
    return undefined;
  });
}

/** Its Helm release must go first: it is no longer a chart, or has moved to another namespace. */
export function losesRelease({ chart, namespace }: Addon, { release }: Pick<Inventory, "release">): boolean {
  return !!release && (!chart || release.namespace !== namespace);
}
