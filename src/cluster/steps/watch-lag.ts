import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";

/** After an outage of the API, a watch backs off for up to a minute, and once more on finding that it is too old. */
const LONGEST_LAG = 130_000;

/** Like `waitUntil`, for what some other program's watch has yet to bring. Past the longest lag, it logs that and goes on. */
export function awaitWatches(control: StepControl, pending: () => Promise<string | undefined>): Promise<void> {
  const end = performance.now() + LONGEST_LAG;
  const stillPending = async (): Promise<string | undefined> => {
    const reason = await pending();
    if (reason === undefined || performance.now() < end) return reason;
    control.log(`no longer waiting for ${reason}`);
    return undefined;
  };
  return waitUntil(control, stillPending, 500);
}
