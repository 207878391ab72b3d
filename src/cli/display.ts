import type { StepEvent, StepInfo } from "../engine/step.ts";
import type { Progress } from "../os/progress.ts";

/** Shows work while it goes on: on a terminal, or in a pipe. */
export interface Display {
  /** Set while a question waits for its answer. */
  isPaused: boolean;
  beginRun(steps: StepInfo[]): void;
  step(event: StepEvent): void;
  endRun(): void;
  progress(progress: Progress): void;
  /** Makes room for other output. */
  clear(): void;
  close(): void;
}
