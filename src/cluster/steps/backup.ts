import { createWriteStream } from "node:fs";
import { dirname, join } from "node:path";
import { finished } from "node:stream/promises";
import { type Backup, describeBackup, encryptKeys, keysForBackup, writeBackup } from "../../backup/archive.ts";
import type { StepControl } from "../../engine/step.ts";
import { withScratch } from "../../os/files.ts";
import { runsStaticPods } from "../../spec/roles.ts";
import { type ClusterRecord, formerSource, type HostRecord } from "../../state/state.ts";
import { type ClusterStep, clusterStep, onAny, type Runtime } from "./runtime.ts";

export const BACKUP_DEADLINE = 40 * 60_000;

export interface BackupRequest {
  record: ClusterRecord;
  /** Tried in this order. */
  sources: HostRecord[];
  out: string;
  recipients?: readonly string[] | undefined;
}

export async function saveBackup(request: BackupRequest, runtime: Runtime, control: StepControl): Promise<Backup> {
  const { record, sources, out, recipients = [] } = request;
  const plain = keysForBackup(await runtime.state.keys());
  const keys = recipients.length > 0 ? await encryptKeys(plain, recipients) : plain;
  const controlPlanes = record.hosts.filter(runsStaticPods);
  const about = describeBackup(record, record.id, record.kubernetes, controlPlanes, formerSource(record));
  return withScratch(dirname(out), (scratch) =>
    onAny(sources, async (host) => {
      const snapshotFile = join(scratch, "snapshot.db");
      const output = createWriteStream(snapshotFile, { mode: 0o600 });
      try {
        await runtime.perform(host, { script: "snapshot", args: ["save"], output }, control);
      } finally {
        await finished(output.end());
      }
      return writeBackup({ about, keys, snapshotFile }, scratch, out);
    }),
  );
}

/** The upgrade counts as begun only once its backup is safe. */
export function beginUpgrade(request: BackupRequest, kubernetes: string): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    await saveBackup(request, runtime, control);
    await runtime.state.update((record) => ({ ...record, upgrade: { kubernetes, backup: request.out } }));
  };
  return { ...clusterStep("backup", "back up etcd", run), deadline: BACKUP_DEADLINE };
}
