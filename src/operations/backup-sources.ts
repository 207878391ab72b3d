import { createReadStream } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { PassThrough } from "node:stream";
import { type Backup, digestOfSnapshot, openBackup } from "../backup/archive.ts";
import { readAccess } from "../backup/destination.ts";
import { HOST_FOLDER } from "../backup/names.ts";
import { isEncryptedFile, unpackBackup } from "../backup/unpack.ts";
import { GarboardError, hasCode } from "../errors.ts";
import { listedMembers } from "../machines/plan.ts";
import { ifExists, wholeFile, withScratch } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { restoringFolder } from "../reconcile/backups.ts";
import { quietly } from "../reconcile/quietly.ts";
import type { Session } from "../reconcile/session.ts";
import type { Cluster } from "../spec/cluster.ts";
import { runsApiServer } from "../spec/roles.ts";
import { parseS3Url } from "../spec/s3-url.ts";
import { Bucket } from "../state/bucket.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

// The places that backups are read from: a file, `s3://bucket/key`, and `HOST:/var/lib/garboard/backups/NAME`.

export type BackupHost = Pick<HostRecord, "name" | "target">;

const LIST = "`garboard etcd list` shows the backups, each as --from takes it.";

/** The state's control planes by their names, and the file's others by their addresses. */
export function backupHosts(record: ClusterRecord | undefined, cluster: Cluster | undefined): BackupHost[] {
  const known = record?.hosts.filter(runsApiServer) ?? [];
  const listed = (cluster ? listedMembers(cluster) : []).filter(runsApiServer).map(({ host, target }) => {
    const { address, ssh } = target;
    return { name: host.name ?? (ssh.port ? `${address}:${ssh.port}` : address), target };
  });
  const isKnown = ({ target }: BackupHost): boolean =>
    known.some((one) => one.target.address === target.address && one.target.ssh.port === target.ssh.port);
  return [...known, ...listed.filter((one) => !isKnown(one))];
}

export function nameOnHost(host: BackupHost, name: string): string {
  return `${host.name}:${HOST_FOLDER}/${name}`;
}

export function parseNameOnHost(from: string): { host: string; name: string } | undefined {
  const [, host, name] = new RegExp(`^([^/]+):${HOST_FOLDER}/([^/]+)$`).exec(from) ?? [];
  return host && name ? { host, name } : undefined;
}

/** With the cluster's own `s3` settings if they are for this bucket, and else with this machine's AWS variables. */
export async function bucketFor(url: string, session: Session, cluster: Cluster | undefined): Promise<Bucket> {
  const snapshots = cluster?.spec.etcd?.snapshots;
  const isOwn = snapshots?.s3 && parseS3Url(snapshots.to ?? "")?.bucket === parseS3Url(url)?.bucket;
  return new Bucket(url, isOwn ? await readAccess({ ...snapshots, enabled: true }, session.secrets) : undefined);
}

export function splitObjectUrl(url: string): { folder: string; key: string } {
  const { bucket, parts = [] } = parseS3Url(url) ?? {};
  const key = parts.at(-1);
  if (!key || url.endsWith("/")) {
    throw new GarboardError("invalid-option", "--from names no object of a bucket", { hint: LIST });
  }
  return { folder: `s3://${[bucket, ...parts.slice(0, -1)].join("/")}`, key };
}

export async function* readObject(
  bucket: Bucket,
  key: string,
  signal: AbortSignal | undefined,
): AsyncGenerator<Buffer> {
  try {
    yield* bucket.download(key, signal);
  } catch (error) {
    throw hasCode(error, "not-found")
      ? new GarboardError("not-found", (error as Error).message, { hint: LIST })
      : error;
  }
}

async function* readOnHost(session: Session, host: BackupHost, name: string): AsyncGenerator<Buffer> {
  const output = new PassThrough();
  quietly(session, host, { script: "backups", args: ["read", name], output }).then(
    () => output.end(),
    (error: Error) => output.destroy(error),
  );
  yield* output;
}

/** A backup that is not a plain file here leaves its snapshot in `folder`. */
export async function fetchBackup(
  session: Session,
  { from, identity }: { from: string; identity?: string | undefined },
  cluster: Cluster,
  record: ClusterRecord | undefined,
  folder = restoringFolder(session),
): Promise<Backup> {
  const onHost = parseNameOnHost(from);
  const isRemote = from.startsWith("s3://") || onHost !== undefined;
  const path = isRemote ? from : resolve(from);
  if (!isRemote && !(await isEncryptedFile(path))) return openBackup(path);

  const open = async (): Promise<AsyncIterable<Buffer>> => {
    if (!isRemote) return createReadStream(path);
    if (!onHost) {
      const { folder: prefix, key } = splitObjectUrl(from);
      return readObject(await bucketFor(prefix, session, cluster), key, session.signal);
    }
    const hosts = backupHosts(record, cluster);
    const host = hosts.find(({ name, target }) => onHost.host === name || onHost.host === target.address);
    if (host) return readOnHost(session, host, onHost.name);
    const hint = `name one of ${formatList(hosts.map(({ name }) => name))}, or copy the backup to this machine.`;
    throw new GarboardError("not-found", `${onHost.host} is no control plane of the state's or the file's`, { hint });
  };
  session.emit({ type: "stage", message: `reading ${path}` });
  await mkdir(folder, { recursive: true, mode: 0o700 });
  return withScratch(folder, async (scratch) => {
    const snapshotFile = join(scratch, "snapshot.db");
    const documents = await unpackBackup(await open(), { path, identity, snapshotFile });
    const digest = await digestOfSnapshot(path, await ifExists(wholeFile(snapshotFile)));
    const kept = join(folder, `${basename(path).replace(/(\.tar)?(\.age)?$/, "")}.${digest.slice(0, 8)}.db`);
    await rename(snapshotFile, kept);
    return { ...documents, digest, snapshot: await wholeFile(kept) };
  });
}
