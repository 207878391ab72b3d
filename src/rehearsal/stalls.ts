import { isNodeStep } from "../cluster/steps/names.ts";
import { pause } from "../engine/retry.ts";
import { isTransient } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Event } from "../reconcile/types.ts";
import { blockingBudgets, type DrainFault } from "./drains.ts";
import { readDrainObjects } from "./objects.ts";

const LOOK_EVERY = 3000;
/** A budget's numbers are in flux for a moment after each eviction. */
const LOOKS = 3;

/** A drain waits ten minutes for a budget. The rehearsal need not, once it is plain that the budget will never yield. */
export class StallWatch {
  /** The nodes whose drains are waiting, each with its step. */
  private readonly waiting = new Map<string, string>();

  readonly note = (event: Event): void => {
    if (!("step" in event) || !event.step.host || !isNodeStep(event.step, "drain")) return;
    if (event.type === "step-waiting") this.waiting.set(event.step.host, event.step.id);
    else if (event.type === "step-done" || event.type === "step-failed") this.waiting.delete(event.step.host);
  };

  /** Resolves to the faults of a drain that is stuck, and rejects once `signal` aborts. */
  async stuck(api: KubeClient, signal: AbortSignal): Promise<DrainFault[]> {
    let looks = new Map<string, number>();
    for (;;) {
      await pause(LOOK_EVERY, signal);
      const objects =
        this.waiting.size > 0 &&
        (await readDrainObjects(api).catch((error) => (isTransient(error) ? undefined : Promise.reject(error))));
      const faults = objects
        ? [...this.waiting].flatMap(([node, step]) =>
            blockingBudgets(objects, new Set([node]), Date.now()).map((fault) => ({ ...fault, step })),
          )
        : [];
      const earlier = looks;
      looks = new Map(faults.map(({ subject }) => [subject, (earlier.get(subject) ?? 0) + 1]));
      const lasting = faults.filter(({ subject }) => (looks.get(subject) ?? 0) >= LOOKS);
      if (lasting.length > 0) return lasting;
    }
  }
}
