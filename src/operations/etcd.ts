import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { recoveredStatus } from "../backup/recover.ts";
import { keysForRestore } from "../backup/restore-keys.ts";
import { guardBackup, guardUnrecorded } from "../cluster/checks/restore.ts";
import { versionsOf } from "../cluster/plan/intent.ts";
import { hasCode, refuse } from "../errors.ts";
import { checkOutput } from "../os/files.ts";
import { clearRestoring } from "../reconcile/backups.ts";
import { desiredStateFrom } from "../reconcile/desired-state.ts";
import { settleImage } from "../reconcile/images.ts";
import { reconcile } from "../reconcile/loop.ts";
import { resolveOptions } from "../reconcile/options.ts";
import type { ApplyResult } from "../reconcile/outcome.ts";
import { noteEndedGrants } from "../reconcile/people.ts";
import { Session } from "../reconcile/session.ts";
import { takeBackup } from "../reconcile/take-backup.ts";
import type { Options } from "../reconcile/types.ts";
import { ageEncrypter } from "../state/age.ts";
import { formerSource, newRecord, type RestoreRecord, restoredRevision } from "../state/state.ts";
import type { ApplyOptions } from "./apply.ts";
import { fetchBackup } from "./backup-sources.ts";
import { readRunnableFile } from "./validate.ts";

export interface BackupOptions extends Options {
  name: string;
  out: string;
  /** age public keys. The whole backup is encrypted to them. Default: `etcd.snapshots.recipients`. */
  recipients?: readonly string[] | undefined;
}

export interface BackupResult {
  cluster: string;
  file: string;
  /** Of the snapshot. */
  bytes: number;
  sha256: string;
  encrypted: boolean;
}

/** Writes a verified snapshot, with the keys that it needs. One surviving member is enough. */
export async function backupEtcd(options: BackupOptions): Promise<BackupResult> {
  const { name } = options;
  const out = resolve(options.out);
  await checkOutput(out);
  if (options.recipients?.length) await ageEncrypter(options.recipients);
  return Session.open(name, { name: "backup", logged: true }, options, async (session) => {
    const recipients = options.recipients?.length ? options.recipients : undefined;
    return { cluster: name, file: out, ...(await takeBackup(session, out, recipients)) };
  });
}

export interface RestoreOptions extends ApplyOptions {
  /** A file, or a backup as `listBackups` names it. With the cluster's state at hand, a bare snapshot will do. */
  from: string;
  /** Old control planes and etcd hosts that cannot be reached, and that the caller promises will stay off. */
  dead?: readonly string[] | undefined;
  /** An age key file, for a backup that is encrypted. */
  identity?: string | undefined;
}

/** Makes the file's cluster from a backup. After any interruption, call it again, or `apply`. */
export async function restoreEtcd(options: RestoreOptions): Promise<ApplyResult> {
  const given = await readRunnableFile(options);
  const { name } = given.cluster.metadata;
  const { yes, strandVolumes, replaceFiles } = options;
  const resolved = resolveOptions({ yes, strandVolumes, replaceFiles });
  const restoreIn = async (session: Session): Promise<ApplyResult> => {
    const stored = await session.state.record();
    const backup = await fetchBackup(session, options, given.cluster, stored);
    const { file, image } = await settleImage(
      session,
      given,
      stored ? formerSource(stored) : backup.about,
      stored,
      true,
    );
    const { cluster } = file;
    const versions = versionsOf(cluster, image);
    const dead = [...(stored?.restore?.dead ?? []), ...(options.dead ?? [])];
    refuse(guardBackup(file, stored, backup, image.kubernetes));
    if (stored) await noteEndedGrants(session, stored);

    const storedKeys = stored && (await session.state.keys());
    const { keys, warnings } = await keysForRestore(storedKeys, backup, options.identity);
    const { status, warnings: lost } = recoveredStatus(backup, cluster);
    for (const problem of [...warnings, ...(stored ? [] : lost)]) session.emit({ type: "warning", problem });
    const id = backup.about?.id ?? "";
    const base = stored ?? { ...newRecord(cluster, versions.kubernetes, versions.etcd), id, status };
    const run = async (progress: Pick<RestoreRecord, "id" | "revision" | "stopped">): Promise<ApplyResult> => {
      const restore = { ...progress, path: backup.snapshot.path, digest: backup.digest, dead };
      const record = { ...((await session.state.record()) ?? base), ...versions, upgrade: undefined, restore };
      const desired = await desiredStateFrom(session, file, { record, keys, image, isNew: !stored }, resolved);
      if (!stored) refuse(guardUnrecorded(file, backup, dead, desired.machines.surplus));
      const hasNewKeys = desired.hasNewKeys || keys !== storedKeys;
      return reconcile(session, { ...desired, hasNewKeys }, `Replace all that ${name} holds with this backup?`);
    };
    const afresh = (): Promise<ApplyResult> => run({ id: randomUUID(), revision: restoredRevision(), stopped: false });
    const begun = base.restore?.digest === backup.digest && base.kubernetes === versions.kubernetes && base.restore;
    if (!begun) return afresh();
    // One that cannot go on, as when the half-restored etcd has lost quorum itself, starts over.
    return run(begun).catch((error: unknown) =>
      begun.stopped && hasCode(error, "preflight") ? afresh() : Promise.reject(error),
    );
  };
  return Session.open(name, { name: "restore", changes: true, logged: true, paths: given.paths }, options, (session) =>
    restoreIn(session).catch(async (error: unknown) => {
      // A snapshot that was decrypted for a restore that never began must not stay behind.
      await clearRestoring(session).catch(() => {});
      throw error;
    }),
  );
}
