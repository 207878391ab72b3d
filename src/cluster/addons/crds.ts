import type { Addon } from "../../addons/addon.ts";
import { crdFiles } from "../../addons/chart-tree.ts";
import { renderedHeads, renderedObjects } from "../../addons/manifests.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Address, Kinds } from "../../kube/kinds.ts";
import type { Work } from "./helm.ts";
import { guardOf, metadataAt } from "./inventory.ts";
import { applyObject, locate } from "./objects.ts";
import { awaitReady } from "./ready.ts";

// A chart's `crds/`. Helm would overwrite those that are there at an install, and make none that is missing at an upgrade.

const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

export async function crdNames(addon: Addon): Promise<string[]> {
  const heads = (await crdFiles(addon)).flatMap(renderedHeads).filter((one) => guardOf(one) === "crds");
  return [...new Set(heads.map(({ metadata }) => metadata.name))];
}

export async function crdDrift(api: KubeClient, name: string): Promise<string | undefined> {
  return (await metadataAt(api, `${CRDS}/${name}`)) ? undefined : `CustomResourceDefinition ${name} was deleted`;
}

/** Makes those that are missing, and leaves the others as they are. */
export async function installCrds(work: Work, addon: Addon): Promise<void> {
  const kinds = new Kinds(work.api);
  const made: Address[] = [];
  for (const text of await crdFiles(addon)) {
    for (const object of renderedObjects(text)) {
      const address = await locate(work, kinds, object, addon.namespace);
      if (await metadataAt(work.api, address.path)) continue;
      await applyObject(work, "helm", object, address);
      made.push(address);
    }
  }
  await awaitReady(work, made);
}
