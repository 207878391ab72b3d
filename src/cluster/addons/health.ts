import type { AddonFault, InstalledAddon } from "./inventory.ts";

/** What is wrong with the add-ons: at most one entry for each. Its message names the add-on. */
export function addonFaults(
  installed: InstalledAddon[],
): { name: string; message: string; log?: string | undefined }[] {
  return installed.flatMap((one) => {
    const fault = faultOf(one);
    return fault ? [{ name: one.name, message: `the add-on ${one.name} ${fault.message}`, log: fault.log }] : [];
  });
}

function faultOf({ digest, failure, faults = [] }: InstalledAddon): AddonFault | undefined {
  if (!digest) {
    return failure
      ? { message: `has failed: ${failure.message}`, log: failure.log }
      : { message: "has a change that was interrupted, or is still under way" };
  }
  const [first, ...more] = faults;
  const rest = more.length > 0 ? ` (and ${more.length} more)` : "";
  return first && { message: `does not work: ${first.message}${rest}`, log: first.log };
}
