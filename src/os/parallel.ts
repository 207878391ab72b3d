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
