import type { Addon } from "../../addons/addon.ts";
import { Kinds } from "../../kube/kinds.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { objectDigest } from "./digests.ts";
import type { Work } from "./helm.ts";
import { guardOf, type Item, isOneOff, keyOf, managerOf, metadataAt, REQUESTS_AT_ONCE } from "./inventory.ts";
import { applyObject, erase, eraseIfFailed, locate } from "./objects.ts";
import { STAGES, stageOf } from "./stages.ts";
import type { Applied, Tally } from "./tally.ts";

export async function applyManifests(
  work: Work,
  { name, namespace, objects = [] }: Addon,
  tally: Tally,
): Promise<Applied[]> {
  const { api } = work;
  const kinds = new Kinds(api);
  const all: Applied[] = [];
  // So that a failure has a place to be noted in.
  await tally.save();
  const bringsNamespace = objects.some((one) => guardOf(one) === "namespaces" && one.metadata.name === namespace);
  if (!bringsNamespace && !(await metadataAt(api, `/api/v1/namespaces/${namespace}`))) {
    await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  }
  for (const stage of STAGES) {
    const ofStage = objects.filter((object) => stageOf(object) === stage);
    const due = await mapAtOnce(1, ofStage, async (object) => ({
      object,
      item: { ...(await locate(work, kinds, object, namespace)), digest: objectDigest(object, tally.key) },
    }));
    const earlier = new Map(tally.items);
    const fresh = due.map(({ item }) => item).filter((item) => !earlier.has(keyOf(item)));
    const listed = await mapAtOnce(REQUESTS_AT_ONCE, fresh, async (item): Promise<Item> => {
      const moved = tally.elsewhere.get(keyOf(item));
      return { ...item, isFound: moved ? moved.isFound : (await tally.copy(item)) || undefined };
    });
    if (listed.length > 0) await tally.save(listed);
    await mapAtOnce(REQUESTS_AT_ONCE, due, async ({ object, item }) => {
      const was = earlier.get(keyOf(item));
      // A Job runs until it has passed once for each manifest, and cannot be changed in place.
      if (isOneOff(item) && was?.digest === item.digest && was.uid && !(await metadataAt(api, item.path))) return;
      if (isOneOff(item) && was && was.digest !== item.digest) {
        await erase(work, [item]);
        tally.items.delete(keyOf(item));
        await tally.save([item]);
      } else if (was) await eraseIfFailed(work, item);
      await applyObject(work, managerOf({ name }), object, item);
    });
    all.push(...due);
  }
  return all;
}
