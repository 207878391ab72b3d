import { setMaxListeners } from "node:events";
import { pause } from "../engine/retry.ts";
import { messageOf } from "../errors.ts";

export type Log = (line: string) => void;

export interface LoopOptions {
  name: string;
  signal: AbortSignal;
  log: Log;
  /** The resync period: milliseconds between runs when nothing wakes it. */
  every: number;
  /** The shortest time between runs. Wake-ups within it are merged into one. */
  gap?: number;
}

const RETRY = 2000;

/**
 * A work queue with a single key. It runs `reconcile` at once, then whenever it is woken or its resync period has
 * passed, and never twice at the same time. A run that fails is logged and retried.
 */
export class Loop {
  /** Why its last run failed, if it did. */
  lastError: string | undefined;
  private isWoken = false;
  private resume: (() => void) | undefined;

  constructor(options: LoopOptions, reconcile: () => Promise<void>) {
    options.signal.addEventListener("abort", this.wake, { once: true });
    void this.run(options, reconcile);
  }

  readonly wake = (): void => {
    this.isWoken = true;
    this.resume?.();
  };

  private async run(
    { name, signal, log, every, gap = 20 }: LoopOptions,
    reconcile: () => Promise<void>,
  ): Promise<void> {
    // Let the owner's constructor finish first: `reconcile` uses its fields.
    await Promise.resolve();
    while (!signal.aborted) {
      this.isWoken = false;
      const lastError = await reconcile().then(() => undefined, messageOf);
      if (signal.aborted) return;
      if (lastError !== this.lastError) log(`${name}: ${lastError ?? "works again"}`);
      this.lastError = lastError;
      await pause(gap, signal).catch(() => {});
      if (this.isWoken) continue;
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.resume = resolve;
        timer = setTimeout(resolve, (lastError ? Math.min(RETRY, every) : every) - gap);
      });
      clearTimeout(timer);
    }
  }
}

/** A controller that aborts when `parent` does. Unlike AbortSignal.any on Node 20, it leaks no listener. */
export function within(parent: AbortSignal): AbortController {
  const child = new AbortController();
  const end = (): void => child.abort(parent.reason);
  setMaxListeners(0, child.signal);
  if (parent.aborted) end();
  else parent.addEventListener("abort", end, { once: true });
  child.signal.addEventListener("abort", () => parent.removeEventListener("abort", end));
  return child;
}
