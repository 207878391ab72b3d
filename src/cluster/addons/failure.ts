import { hasCode, toProblem } from "../../errors.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { readInventories, writeInventory } from "./inventory.ts";

const LONGEST = 2000;

/** Keeps the cause of a step's failure in the add-on's inventory, for whoever looks at the cluster next. */
export function notingFailure(name: string, run: ClusterStep["run"]): ClusterStep["run"] {
  return async (runtime, control) => {
    try {
      await run(runtime, control);
    } catch (error) {
      const { aborted, reason } = control.signal;
      if (aborted && !hasCode(reason, "deadline")) throw error;
      const { message, log } = toProblem(aborted ? reason : error);
      const safe = (text: string): string => runtime.secrets.redact(text).slice(-LONGEST);
      const note = async (): Promise<void> => {
        const api = await runtime.api();
        const inventory = (await readInventories(api)).find((one) => one.name === name);
        if (inventory?.digest !== "") return;
        await writeInventory(api, { ...inventory, failure: { message: safe(message), log: log && safe(log) } });
      };
      // Without the note, the inventory still shows that the change is unfinished.
      await note().catch(() => undefined);
      throw error;
    }
  };
}
