import { waitAtMost } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";

/** After an outage of the API, a watch backs off for up to a minute, and once more on finding that it is too old. */
const LONGEST_LAG = 130_000;

/** Waits for what some other program's watch has yet to bring. */
export function awaitWatches(control: StepControl, pending: () => Promise<string | undefined>): Promise<void> {
  return waitAtMost(control, LONGEST_LAG, pending);
}
