import { z } from "zod";
import { tryJson } from "../os/json.ts";

const failure = z.object({ message: z.string(), hint: z.string().optional(), isPassing: z.boolean() });
const progress = z.object({ sent: z.object({ name: z.string() }).optional() });

/** What a control plane reports of its scheduled backups. */
export interface BackupFacts {
  /** Those on its disk. */
  names: string[];
  /** When the schedule last started, in milliseconds by the host's clock. */
  started: number | undefined;
  /** Of the cluster file that it puts into backups. */
  digest: string | undefined;
  /** The newest of its backups for whose period the bucket has one. */
  sent: string | undefined;
  backupFailure: z.output<typeof failure> | undefined;
  uploadFailure: z.output<typeof failure> | undefined;
}

export function parseBackups(names: string[], notes: Record<string, string>): BackupFacts | undefined {
  if (names.length + Object.keys(notes).length === 0) return undefined;
  return {
    names,
    started: Number(notes.started) * 1000 || undefined,
    digest: notes.digest,
    sent: tryJson(progress, notes.progress ?? "")?.sent?.name,
    backupFailure: tryJson(failure, notes["backup-failure"] ?? ""),
    uploadFailure: tryJson(failure, notes["upload-failure"] ?? ""),
  };
}
