import pLimit from "p-limit";

/** Maps at most `most` items at a time. The first failure stops new ones, and is thrown once the running ones end. */
export async function mapAtOnce<T, R>(
  most: number,
  items: Iterable<T>,
  work: (item: T, index: number) => Promise<R>,
): Promise<R[]> {
  const failures: unknown[] = [];
  const results = await pLimit(most).map(items, async (item, index) =>
    failures.length > 0 ? undefined : work(item, index).catch((error: unknown) => void failures.push(error)),
  );
  if (failures.length > 0) throw failures[0];
  return results as R[];
}

/** As `Promise.all`, but a failure is thrown only once all have ended, so that their files can be removed. */
export async function together<T extends unknown[]>(...work: { [K in keyof T]: Promise<T[K]> }): Promise<T> {
  await Promise.allSettled(work);
  return Promise.all(work) as Promise<T>;
}

/** Runs `extra` beside `work`, and waits for both. A failure of `work` stops `extra`; one of `extra` is ignored. */
export async function inBackground<T>(
  extra: ((signal: AbortSignal) => Promise<unknown>) | undefined,
  signal: AbortSignal,
  work: () => Promise<T>,
): Promise<T> {
  const failed = new AbortController();
  const running = extra?.(AbortSignal.any([signal, failed.signal])).catch(() => {});
  try {
    return await work();
  } catch (error) {
    failed.abort();
    throw error;
  } finally {
    await running;
  }
}
