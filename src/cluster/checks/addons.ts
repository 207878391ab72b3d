import type { Addon } from "../../addons/addon.ts";
import type { Problem } from "../../errors.ts";
import type { ClusterFile } from "../../spec/file.ts";
import type { AddonFacts } from "../addons/observe.ts";
import { guardTakeOver } from "../addons/take-over.ts";

/** What speaks against an add-on taking over objects that garboard did not make, located in the file. */
export function guardUnmanaged(file: ClusterFile, addon: Addon, unmanaged: AddonFacts["unmanaged"]): Problem[] {
  const taken = unmanaged?.find(({ name }) => name === addon.name);
  if (!taken) return [];
  const index = file.cluster.spec.addons?.findIndex(({ name }) => name === addon.name) ?? -1;
  const at = index < 0 ? file.locate("addons") : file.locate("addons", index);
  return guardTakeOver(addon, taken).map((problem) => ({ ...problem, at }));
}
