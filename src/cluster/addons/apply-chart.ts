import type { Addon } from "../../addons/addon.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import { Kinds } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { hasInstallToResume, installChart, prepareObjects, recoverRelease, resumeInstall } from "./chart.ts";
import { takeOverChartObjects } from "./chart-objects.ts";
import { keepCopy } from "./copies.ts";
import { crdNames, installCrds } from "./crds.ts";
import type { Foreign } from "./foreign.ts";
import { POLICY, type Work } from "./helm.ts";
import { labelOf, type Release } from "./inventory.ts";
import { listMetadata, markManaged, type Revision, revisionsOf, wasInstalledByOthers } from "./releases.ts";
import type { Applied, Tally } from "./tally.ts";

export async function applyChart(
  work: Work,
  addon: Addon,
  tally: Tally,
  { foreign, isNew }: { foreign: Foreign | undefined; isNew: boolean },
): Promise<Applied[]> {
  const { api } = work;
  const { name, namespace } = addon;
  const { old, inventory } = tally;
  const was = old?.release?.namespace === namespace ? old.release : undefined;
  const revisions = await recoverRelease(work, addon);
  const history = await listMetadata(api, name, namespace);
  const isFound = !!foreign || (!!old && revisions.length > 0 && wasInstalledByOthers(history, old));
  const release: Release = { namespace, revision: 0, isFound: isFound || undefined };
  const before = await objectsOf(work, revisions);
  if (foreign)
    await copyRelease(
      work,
      addon,
      tally,
      revisions,
      before.filter(({ item }) => foreign.objects.some(({ label }) => label === labelOf(item))),
    );

  // The label and the inventory's format go together, and neither may claim a release that has not been compared.
  if (!foreign) await markManaged(api, name, history);
  const resumes = (was?.isInstalling && revisions.length > 0) || (await hasInstallToResume(work, addon, revisions));
  Object.assign(inventory, {
    release: { ...release, isInstalling: resumes || undefined },
    crds: await crdNames(addon),
  });
  await tally.save(before.map(({ item }) => ({ ...item, isFound: foreign ? true : undefined })));
  if (foreign) await markManaged(api, name, await listMetadata(api, name, namespace));

  await installCrds(work, addon);
  if (!isNew && !resumes && !revisions.some(({ stored }) => stored.info.status === "deployed"))
    await takeOverChartObjects(work, addon, tally);
  if (!foreign?.release?.isCurrent) {
    const items = [...tally.items.values()];
    // In a release that was taken over, the chart decides what there is, as it did before.
    const kept = isFound ? [] : items.filter((item) => item.isFound);
    await prepareObjects(
      work,
      addon,
      revisions,
      items.filter(({ digest }) => digest),
      kept,
    );
    await (resumes ? resumeInstall(work, addon, revisions.at(-1)) : installChart(work, addon));
  }

  const latest = (await revisionsOf(api, name, namespace)).slice(-1);
  const current = await objectsOf(work, latest);
  inventory.release = { ...release, revision: latest[0]?.number ?? 0 };
  await tally.save(current.map(({ item }) => item));
  return current;
}

async function objectsOf({ api }: Work, revisions: Revision[]): Promise<Applied[]> {
  const kinds = new Kinds(api);
  const all: Applied[] = [];
  for (const { stored, metadata } of revisions) {
    for (const object of renderedObjects(stored.manifest ?? "")) {
      const address = await kinds.locate(object, metadata.namespace ?? "");
      const isKept = object.metadata.annotations?.[POLICY] === "keep" || undefined;
      if (address) all.push({ object, item: { ...address, isKept } });
    }
  }
  return all;
}

/** Helm's record holds the chart, its values and its manifests, but only of the last ten revisions. */
async function copyRelease(
  { api }: Work,
  { name, namespace }: Addon,
  tally: Tally,
  revisions: Revision[],
  edited: Applied[],
): Promise<void> {
  for (const { path, number } of revisions) {
    const record = await api.get<KubeObject>(path);
    if (record) await keepCopy(api, name, `revision ${number} of the Helm release ${namespace}/${name}`, record);
  }
  for (const { item } of edited) await tally.copy(item);
}
