import { hasCode, toProblem } from "../../errors.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { readInventories, writeInventory } from "./inventory.ts";

const MAX_LENGTH = 2000;

/** Wraps a step so that the cause of its failure is recorded in the add-on's inventory, where `status` finds it. */
export function recordingFailure(name: string, run: ClusterStep["run"]): ClusterStep["run"] {
  return async (runtime, control) => {
    try {
      await run(runtime, control);
    } catch (error) {
      const { aborted, reason } = control.signal;
      if (aborted && !hasCode(reason, "deadline")) throw error;
      const { message, log } = toProblem(aborted ? reason : error);
      const safe = (text: string): string => runtime.secrets.redact(text).slice(-MAX_LENGTH);
      const record = async (): Promise<void> => {
        const api = await runtime.api();
        const inventory = (await readInventories(api)).find((one) => one.name === name);
        if (inventory?.digest !== "") return;
        await writeInventory(api, { ...inventory, failure: { message: safe(message), log: log && safe(log) } });
      };
      // If this write fails too, the inventory's empty digest still shows that the change is unfinished.
      await record().catch(() => undefined);
      throw error;
    }
  };
}
