import type { Addon } from "../../addons/addon.ts";
import { byStage, dataKindOf } from "../../kube/apply/index.ts";
import { Kinds } from "../../kube/kinds.ts";
import { getMetadata } from "../../kube/metadata.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import type { AddonContext } from "./context.ts";
import { objectDigest } from "./digests.ts";
import { type InventoryEntry, isJob, keyOf, managerOf, REQUESTS_AT_ONCE } from "./inventory.ts";
import type { Applied, InventoryWriter } from "./inventory-writer.ts";
import { applyWithRetry, deleteAndWait, deleteIfFailed, locate } from "./objects.ts";

export async function applyManifests(
  context: AddonContext,
  { name, namespace, objects = [] }: Addon,
  writer: InventoryWriter,
): Promise<Applied[]> {
  const { api } = context;
  const kinds = new Kinds(api);
  const all: Applied[] = [];
  // The inventory must exist before anything can fail, since failures are recorded in it.
  await writer.save();
  const bringsNamespace = objects.some((one) => dataKindOf(one) === "namespaces" && one.metadata.name === namespace);
  if (!bringsNamespace && !(await getMetadata(api, `/api/v1/namespaces/${namespace}`))) {
    await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  }
  for (const ofStage of byStage(objects, (object) => object)) {
    const due = await mapAtOnce(1, ofStage, async (object) => ({
      object,
      item: { ...(await locate(context, kinds, object, namespace)), digest: objectDigest(object, writer.key) },
    }));
    const earlier = new Map(writer.items);
    const fresh = due.map(({ item }) => item).filter((item) => !earlier.has(keyOf(item)));
    const listed = await mapAtOnce(REQUESTS_AT_ONCE, fresh, async (item): Promise<InventoryEntry> => {
      const moved = writer.ofOtherAddons.get(keyOf(item));
      return { ...item, isFound: moved ? moved.isFound : (await writer.keepCopyOf(item)) || undefined };
    });
    if (listed.length > 0) await writer.save(listed);
    await mapAtOnce(REQUESTS_AT_ONCE, due, async ({ object, item }) => {
      const was = earlier.get(keyOf(item));
      // A Job runs to completion once for each version of its manifest. It is immutable, so a change means deleting it.
      if (isJob(item) && was?.digest === item.digest && was.uid && !(await getMetadata(api, item.path))) return;
      if (isJob(item) && was && was.digest !== item.digest) {
        await deleteAndWait(context, [item]);
        writer.items.delete(keyOf(item));
        await writer.save([item]);
      } else if (was) await deleteIfFailed(context, item);
      await applyWithRetry(context, managerOf({ name }), object, item);
    });
    all.push(...due);
  }
  return all;
}
