import { createWriteStream } from "node:fs";
import { dirname, join } from "node:path";
import { finished } from "node:stream/promises";
import { describeBackup, keysForBackup } from "../../backup/archive.ts";
import { draftOf } from "../../backup/draft.ts";
import { writeBackup } from "../../backup/write.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError } from "../../errors.ts";
import type { Action } from "../../host/actions.ts";
import { withScratch } from "../../os/files.ts";
import { runsApiServer } from "../../spec/roles.ts";
import { type ClusterRecord, formerSource, type HostRecord } from "../../state/state.ts";
import { type ClusterStep, clusterStep, onAny, type Runtime } from "./runtime.ts";

export const BACKUP_DEADLINE = 40 * 60_000;

export interface BackupRequest {
  record: ClusterRecord;
  /** Tried in this order. A control plane without a member fetches the snapshot from an etcd host. */
  sources: HostRecord[];
  /** Those that are asked for the EncryptionConfiguration, which an etcd host lacks. Default: those among `sources`. */
  controlPlanes?: HostRecord[] | undefined;
  out: string;
  /** Default: those of the cluster's schedule. With none, it is not encrypted. */
  recipients?: readonly string[] | undefined;
}

/** Resolves to the snapshot's size and checksum. */
export async function saveBackup(
  request: BackupRequest,
  runtime: Runtime,
  control: StepControl,
): Promise<{ bytes: number; sha256: string; encrypted: boolean }> {
  const { record, sources, controlPlanes = sources.filter(runsApiServer), out } = request;
  const recipients = request.recipients ?? record.cluster.spec.etcd?.snapshots?.recipients;
  const about = describeBackup(record, record.id, record.kubernetes, record.hosts, formerSource(record));
  const clusterFile = draftOf(runtime.state.portableCluster(record.cluster), record.kubernetes);
  const readKeys = async (): Promise<string> => keysForBackup(await runtime.state.keys());
  const readEncryptionFile = (host: HostRecord): Promise<string> =>
    runtime.perform(host, { script: "snapshot", args: ["encryption-file"] }, control);
  return withScratch(dirname(out), (scratch) =>
    onAny(sources, async (host) => {
      const snapshotFile = join(scratch, "snapshot.db");
      const keys = await readKeys();
      const asked = runsApiServer(host) ? [host] : controlPlanes;
      const encryptionFile = asked.length > 0 ? await onAny(asked, readEncryptionFile) : undefined;
      await performInto(snapshotFile, (output) =>
        runtime.perform(host, { script: "snapshot", args: ["save"], output }, control),
      );
      // A backup takes no lock, so a rotation may be under way.
      if (keys !== (await readKeys())) {
        throw new GarboardError("failed", "the keys changed during the snapshot", { transient: true });
      }
      const written = await writeBackup({ about, keys, encryptionFile, clusterFile, snapshotFile }, out, recipients);
      return { ...written, encrypted: !!recipients?.length };
    }),
  );
}

/** Writes a script's output to a private file. */
export async function performInto(
  path: string,
  perform: (output: Action["output"]) => Promise<unknown>,
): Promise<void> {
  const output = createWriteStream(path, { mode: 0o600, flush: true });
  try {
    await perform(output);
  } finally {
    await finished(output.end());
  }
}

/** The upgrade counts as begun only once its backup is safe. */
export function beginUpgrade(request: BackupRequest, kubernetes: string): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    await saveBackup(request, runtime, control);
    await runtime.state.update((record) => ({ ...record, upgrade: { kubernetes, backup: request.out } }));
  };
  return { ...clusterStep("backup", "back up etcd", run), deadline: BACKUP_DEADLINE };
}
