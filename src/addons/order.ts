import { GarboardError, type Location } from "../errors.ts";
import type { Addon } from "./addon.ts";

/** Sorts topologically by `needs`. Unless the list is `complete`, a need that it lacks is no error. */
export function sortByNeeds<T extends Pick<Addon, "name" | "needs">>(
  addons: T[],
  at: Location,
  complete: boolean,
): T[] {
  const done = new Set<T>();
  const visit = (addon: T, trail: string[]): void => {
    if (trail.includes(addon.name)) {
      const cycle = [...trail.slice(trail.indexOf(addon.name)), addon.name].join(" needs ");
      throw new GarboardError("invalid-file", `add-ons wait for each other: ${cycle}`, {
        at,
        hint: "take one of these needs out.",
      });
    }
    if (done.has(addon)) return;
    for (const name of addon.needs) {
      const need = addons.find((other) => other.name === name);
      if (need) visit(need, [...trail, addon.name]);
      else if (complete) {
        const hint = `add or enable ${name}, or change the \`needs\` of ${addon.name}.`;
        throw new GarboardError("invalid-file", `the add-on ${addon.name} needs ${name}, which the cluster lacks`, {
          at,
          hint,
        });
      }
    }
    done.add(addon);
  };
  for (const addon of addons) visit(addon, []);
  return [...done];
}
