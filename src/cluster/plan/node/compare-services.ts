import type { Facts } from "../../../host/facts.ts";
import { unitPath } from "../../../node/component.ts";
import { SERVICES } from "../../../node/components/index.ts";
import type { RestartTarget } from "../../../node/input.ts";
import { type Difference, differenceIf, restartsOf } from "./difference.ts";

/** `files` are all that the node should have, and `known` its differences so far. */
export function compareServices(
  files: readonly { path: string }[],
  facts: Facts,
  known: readonly Difference[],
): Difference[] {
  const { installation, activeUnits, enabledUnits } = facts;
  const wanted = SERVICES.filter((service) => files.some(({ path }) => path === unitPath(service)));
  const found = wanted.flatMap(({ name, unit }): Difference[] =>
    installation && activeUnits.includes(unit)
      ? differenceIf(!enabledUnits.includes(unit), { reason: `${unit} would not start at boot`, restarts: [name] })
      : [{ reason: `${unit} is not running`, restarts: [name], stopped: name }],
  );
  for (const marker of installation?.markers ?? []) found.push(...unfinished(marker, [...known, ...found]));
  return found;
}

/** A host writes `dirty/TARGET` before a change, and deletes it after the restart. `dirty/turn` is the rolling update's own. */
function unfinished(marker: string, known: readonly Difference[]): Difference[] {
  if (!marker.startsWith("dirty/") || marker === "dirty/turn") return [];
  if (marker === "dirty/units")
    return [{ reason: "finish an interrupted change to its units", takes: "daemon-reload" }];
  const target = marker.slice("dirty/".length) as RestartTarget;
  return differenceIf(!restartsOf(known).has(target), {
    reason: `finish an interrupted change to ${target}`,
    restarts: [target],
  });
}
