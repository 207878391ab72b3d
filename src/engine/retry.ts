import { setTimeout as sleep } from "node:timers/promises";
import { isTransient, messageOf } from "../errors.ts";
import type { StepControl } from "./step.ts";

export interface RetryOptions {
  signal: AbortSignal;
  attempts?: number;
  /** No new attempt starts after this many milliseconds. */
  within?: number;
  firstDelay?: number;
  onRetry?(attempt: number, error: unknown): void;
}

const LONGEST_DELAY = 4000;

/** Sleeps, and rejects with the signal's own reason if it aborts. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => signal.throwIfAborted());
}

/** Tries again after transient errors, and after no others. */
export async function retry<T>(action: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { signal, attempts = Infinity, within = Infinity, firstDelay = 250 } = options;
  const end = performance.now() + within;
  for (let attempt = 1; ; attempt++) {
    try {
      return await action();
    } catch (error) {
      signal.throwIfAborted();
      const delay = Math.min(firstDelay * 2 ** (attempt - 1), LONGEST_DELAY) * (0.75 + Math.random() / 2);
      if (!isTransient(error) || attempt >= attempts || performance.now() + delay > end) throw error;
      options.onRetry?.(attempt, error);
      await pause(delay, signal);
    }
  }
}

/** Polls until `pending` returns nothing. What it returns meanwhile, or throws as transient, is shown as the reason. */
export async function waitUntil(
  control: StepControl,
  pending: () => Promise<string | undefined>,
  interval = 250,
): Promise<void> {
  for (let poll = 0; ; poll++) {
    const reason = await pending().catch((error: unknown) => {
      if (isTransient(error)) return `another try: ${messageOf(error)}`;
      throw error;
    });
    if (reason === undefined) return;
    control.waiting(reason);
    await pause(poll < 60 ? interval : interval * 4, control.signal);
  }
}

/** Like `waitUntil`, for what may never come. After `limit` milliseconds, it logs that and goes on. */
export function waitAtMost(
  control: StepControl,
  limit: number,
  pending: () => Promise<string | undefined>,
): Promise<void> {
  const end = performance.now() + limit;
  const stillPending = async (): Promise<string | undefined> => {
    const reason = await pending();
    if (reason === undefined || performance.now() < end) return reason;
    control.log(`no longer waiting for ${reason}`);
    return undefined;
  };
  return waitUntil(control, stillPending, 500);
}
