import { after } from "../../../engine/step.ts";
import type { ClusterStep } from "../../steps/runtime.ts";

/** The steps after which something is done. None, if it was done before the plan was made. */
export type Done = readonly ClusterStep[];

/** Leaves room on a host's connection for its short steps. */
export const COPIES_PER_HOST = 2;

/** Collects one node's steps. `false` stands for a step whose work is done already. */
export class Steps {
  readonly all: ClusterStep[] = [];

  /** What would have waited for a step that is left out waits for that step's needs instead. */
  add(step: ClusterStep | false, ...needs: Done[]): Done {
    if (!step) return needs.flat();
    this.all.push(after(step, ...new Set(needs.flat())));
    return [step];
  }

  /** Adds a step that follows everything so far. */
  last(step: ClusterStep | false): Done {
    if (!step) return [];
    const needed = new Set(this.all.flatMap(({ needs }) => needs));
    return this.add(
      step,
      this.all.filter(({ id }) => !needed.has(id)),
    );
  }
}

/** What one more copy must wait for, so that only so many run at once. */
export function freeSlot(earlier: readonly ClusterStep[]): Done {
  return earlier.slice(-COPIES_PER_HOST, 1 - COPIES_PER_HOST);
}
