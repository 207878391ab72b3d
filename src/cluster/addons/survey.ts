import type { Addon } from "../../addons/addon.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Installed } from "./inventory.ts";
import { observeAddons } from "./observe.ts";

export interface AddonFacts {
  addons?: Installed[] | undefined;
}

/** What a plan needs to know of the cluster, for the add-ons that it should have. */
export async function surveyAddons(api: KubeClient, _wanted: Addon[]): Promise<AddonFacts> {
  return { addons: await observeAddons(api) };
}
