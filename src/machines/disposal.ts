import type { Change } from "../engine/change.ts";
import { after } from "../engine/step.ts";
import type { MachineDriver } from "./driver.ts";
import type { Fleet } from "./fleet.ts";
import type { MachinePlan } from "./plan.ts";

/** Decides which deletions run before the cluster's steps and which after, and orders them with the provisioning. */
export function orderDeletions(
  fleet: Fleet,
  driver: MachineDriver,
  machinesOnly: boolean,
): Pick<MachinePlan, "changes" | "provision" | "dispose"> {
  const { provisioning } = driver;
  // With `machinesOnly` no node is drained, so a machine that may hold data stays.
  const deletion = driver.planDeletion([...fleet.discarded, ...(machinesOnly ? [] : fleet.retiring)]);

  // Discarded machines hold addresses, quota and places in anti-affinity groups, which new ones may need.
  const discards = new Set(fleet.discarded.map(({ machine }) => deletion.stepFor(machine)));
  const starts = new Set(fleet.slots.map(({ name }) => provisioning.stepFor(name)));
  const creations = provisioning.steps.map((step) => (starts.has(step) ? after(step, ...discards) : step));

  // Any other resource may be referred to until the provisioning has replaced it.
  const early = deletion.steps.filter((step) => machinesOnly || discards.has(step));
  const cleanUp = early.map((step) => (discards.has(step) ? { ...step, needs: [] } : after(step, ...creations)));
  const done = new Set(early.map(({ id }) => id));
  const dispose = deletion.steps
    .filter(({ id }) => !done.has(id))
    .map((step) => ({ ...step, needs: step.needs.filter((id) => !done.has(id)) }));

  // Shown now, so that one confirmation covers the whole rolling replacement.
  const later = fleet.outdated.map(
    ({ name, reason }): Change => ({
      action: "remove",
      subject: name,
      reasons: [`replace it later in the rollout: ${reason}`],
    }),
  );
  return { changes: [...deletion.changes, ...later], provision: [...cleanUp, ...creations], dispose };
}
