import { formatBytes } from "./format.ts";

/** How far a download or a build has come. */
export interface Progress {
  /** The same in every report of one task. */
  id: number;
  task: string;
  /** Such as "12 MB of 80 MB". */
  detail?: string | undefined;
  /** From 0 to 1, if the whole is known. */
  fraction?: number | undefined;
  /** The task has ended, well or badly. */
  isOver: boolean;
}

export type OnProgress = (progress: Progress) => void;
export type Report = (detail: string, fraction?: number) => void;

let lastId = 0;

/** Reports the start and the end of `work`, and what it says in between. */
export async function withProgress<T>(
  onProgress: OnProgress | undefined,
  task: string,
  work: (report: Report) => Promise<T>,
): Promise<T> {
  const id = ++lastId;
  let isOver = false;
  onProgress?.({ id, task, isOver });
  try {
    return await work((detail, fraction) => isOver || onProgress?.({ id, task, detail, fraction, isOver }));
  } finally {
    isOver = true;
    onProgress?.({ id, task, isOver });
  }
}

export function reportBytes(report: Report, bytes: number, total: number | undefined): void {
  if (total) report(`${formatBytes(bytes)} of ${formatBytes(total)}`, bytes / total);
  else report(formatBytes(bytes));
}
