import type { Problem } from "../errors.ts";

/** What a running step can tell the world. */
export interface StepControl {
  /** Aborts at the step's deadline, and when the run is interrupted. */
  signal: AbortSignal;
  waiting(reason: string): void;
  progress(bytes: number, total: number): void;
  /** A line for the run's log. */
  log(line: string): void;
}

export interface StepInfo {
  /** Stable between releases and runs, unlike the title. */
  id: string;
  /** A verb and its object. */
  title: string;
  host?: string | undefined;
}

/** A step must be safe to run again after stopping at any point. */
export interface Step<Context> extends StepInfo {
  /** Ids of the steps that must succeed first. */
  needs: readonly string[];
  /** Start as soon as this many of the needs have succeeded. Default: all. */
  enough?: number;
  /** Ids of steps that must be over first, whether they succeed, fail or are skipped. */
  follows?: readonly string[];
  /** Steps of one pool share that pool's limit. */
  pool?: string;
  /** Once this step has succeeded, its pool has the default limit. */
  opensPool?: boolean;
  /** A free place goes to the lowest rank, and within a rank to the plan's earliest step. Default: 0. */
  rank?: number;
  /** Milliseconds for all attempts together, counted from the last bytes moved. */
  deadline?: number;
  run(context: Context, control: StepControl): Promise<void>;
  /** Runs once the step has failed for good, with a deadline of its own. Resolves to a hint on how things now stand. */
  recover?(context: Context, control: StepControl): Promise<string>;
}

export type StepEvent = { step: StepInfo } & (
  | { type: "step-started" }
  | { type: "step-waiting"; reason: string }
  | { type: "step-progress"; bytes: number; total: number }
  | { type: "step-log"; line: string }
  | { type: "step-retrying"; attempt: number; reason: string }
  | { type: "step-done"; ms: number }
  | { type: "step-failed"; ms: number; problem: Problem }
  | { type: "step-skipped"; because: string }
);

/** Makes each step wait for the one before it. `false` stands for one that is not planned. */
export function inOrder<Context>(...steps: (Step<Context> | false)[]): Step<Context>[] {
  return steps.filter((step) => step !== false).map((step, i, planned) => after(step, planned[i - 1]));
}

/** Adds needs to a step. A step that was not planned, because its work is done, holds nothing up. */
export function after<Context>(step: Step<Context>, ...others: (StepInfo | undefined)[]): Step<Context> {
  return { ...step, needs: [...step.needs, ...others.flatMap((other) => (other ? [other.id] : []))] };
}
