import type { Addon } from "../../addons/addon.ts";
import { crdFiles } from "../../addons/chart-tree.ts";
import { renderedHeads, renderedObjects } from "../../addons/manifests.ts";
import { dataKindOf } from "../../kube/apply/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Address, Kinds } from "../../kube/kinds.ts";
import { getMetadata } from "../../kube/metadata.ts";
import type { AddonContext } from "./context.ts";
import { applyWithRetry, locate } from "./objects.ts";
import { awaitReady } from "./ready.ts";

// garboard installs a chart's `crds/` itself. Helm would overwrite existing CRDs on an install, and create no missing
// one on an upgrade.

const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

export async function crdNames(addon: Addon): Promise<string[]> {
  const heads = (await crdFiles(addon)).flatMap(renderedHeads).filter((one) => dataKindOf(one) === "crds");
  return [...new Set(heads.map(({ metadata }) => metadata.name))];
}

export async function crdDrift(api: KubeClient, name: string): Promise<string | undefined> {
  return (await getMetadata(api, `${CRDS}/${name}`)) ? undefined : `CustomResourceDefinition ${name} was deleted`;
}

/** Creates the missing CRDs, and leaves the others as they are. */
export async function installCrds(context: AddonContext, addon: Addon): Promise<void> {
  const kinds = new Kinds(context.api);
  const made: Address[] = [];
  for (const text of await crdFiles(addon)) {
    for (const object of renderedObjects(text)) {
      const address = await locate(context, kinds, object, addon.namespace);
      if (await getMetadata(context.api, address.path)) continue;
      await applyWithRetry(context, "helm", object, address);
      made.push(address);
    }
  }
  await awaitReady(context, made);
}
