import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rename, stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { type FileSlice, ifExists, readChunks, readSlice } from "../os/files.ts";
import { tryJson } from "../os/json.ts";
import { indexTar, packTar } from "../os/tar.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { SOURCES, type Sourced } from "../spec/sources.ts";
import { recoverable, recoverableStatus, type SpecAndStatus } from "../spec/status.ts";
import { ageEncrypter, readIdentity } from "../state/age.ts";

// A backup is a tar of backup.json, keys.json or keys.json.age, and snapshot.db. docs/etcd.md describes it.

const FORMAT = 1;
const LARGEST_DOCUMENT = 1024 * 1024;

const family = z.object({ pods: z.string(), services: z.string(), nodePrefix: z.number() });
const aboutSchema = z.object({
  format: z.number(),
  name: z.string(),
  id: z.guid(),
  kubernetes: z.string(),
  source: z.enum(SOURCES).optional(),
  controlPlanes: z.array(z.object({ name: z.string(), nodeAddress: z.string() })),
  network: family.extend({ dnsDomain: z.string(), second: family.optional() }),
  status: recoverable.optional(),
});

const pair = z.object({ cert: z.string(), key: z.string() });
const keysSchema = z.object({
  ca: pair,
  etcdCa: pair,
  frontProxyCa: pair,
  serviceAccount: z.object({ publicKey: z.string(), privateKey: z.string() }),
  encryption: z.string(),
  encryptionConfig: z.string().optional(),
  machines: z.string().optional(),
});

export interface Backup {
  path: string;
  snapshot: FileSlice;
  /** The snapshot's own checksum. */
  digest: string;
  /** Undefined for a bare snapshot, as etcdctl writes it. */
  about: z.output<typeof aboutSchema> | undefined;
  hasEncryptedKeys: boolean;
  /** `identity` is the file of an age identity. */
  keys(identity: string | undefined): Promise<ClusterKeys>;
}

export function describeBackup(
  { cluster, status }: SpecAndStatus,
  id: string,
  kubernetes: string,
  controlPlanes: readonly { name: string; nodeAddress: string }[],
  { source }: Sourced = cluster.spec,
): string {
  const { metadata, spec } = cluster;
  const kept = recoverableStatus({ cluster, status });
  const about = aboutSchema.parse({
    format: FORMAT,
    name: metadata.name,
    id,
    kubernetes,
    // Nodes hold this text for their scheduled backups, and the first release left `packages` out of it.
    source: source === "packages" ? undefined : source,
    controlPlanes,
    network: spec.network,
    status: Object.keys(kept).length > 0 ? kept : undefined,
  });
  return JSON.stringify(about, null, 2);
}

/** The signers alone: a cluster that is restored from them is in no rotation. */
export function keysForBackup(keys: ClusterKeys): string {
  return JSON.stringify(keysSchema.parse(keys), null, 2);
}

export async function encryptKeys(keys: string, recipients: readonly string[]): Promise<Buffer> {
  return Buffer.from(await (await ageEncrypter(recipients)).encrypt(keys));
}

function damaged(path: string, why: string): GarboardError {
  return new GarboardError("invalid-file", `${path} is not a usable backup: ${why}`, {
    hint: "copy it again, uncompressed, or take another with `garboard etcd backup`.",
  });
}

/** etcd ends a snapshot with the SHA-256 of all before it. */
async function verifySnapshot(slice: FileSlice): Promise<string | undefined> {
  const size = slice.size - 32;
  if (size <= 0 || size % 512 !== 0) return undefined;
  const hash = createHash("sha256");
  for await (const chunk of readChunks({ ...slice, size })) hash.update(chunk);
  const digest = hash.digest("hex");
  const stated = await readSlice({ ...slice, start: slice.start + size, size: 32 });
  return digest === stated.toString("hex") ? digest : undefined;
}

export interface BackupContent {
  about: string;
  /** Text, or bytes from `encryptKeys`. */
  keys: string | Buffer;
  snapshotFile: string;
}

/** Writes in `scratch`, reads it all back, and only then moves it to `out`. */
export async function writeBackup(content: BackupContent, scratch: string, out: string): Promise<Backup> {
  const draft = join(scratch, "backup.tar");
  const archive = await packTar([
    { name: "backup.json", content: content.about, mode: 0o600 },
    { name: typeof content.keys === "string" ? "keys.json" : "keys.json.age", content: content.keys, mode: 0o600 },
    { name: "snapshot.db", file: content.snapshotFile, mode: 0o600 },
  ]);
  await pipeline(archive, createWriteStream(draft, { mode: 0o600, flush: true }));
  const backup = await openBackup(draft);
  await rename(draft, out);
  return { ...backup, path: out, snapshot: { ...backup.snapshot, path: out } };
}

/** Reads the whole snapshot once, so that damage is found before any host changes. */
export async function openBackup(path: string): Promise<Backup> {
  const info = await ifExists(stat(path));
  if (!info?.isFile()) throw new GarboardError("not-found", `${path} is not a file`, { hint: "name a backup." });
  const entries = await indexTar({ path, start: 0, size: info.size });
  const snapshot = entries.size > 0 ? entries.get("snapshot.db") : { path, start: 0, size: info.size };
  const digest = snapshot && (await verifySnapshot(snapshot));
  if (!snapshot || !digest) throw damaged(path, "it holds no snapshot that is whole and matches its checksum");

  const read = (name: string): Promise<Buffer> => {
    const slice = entries.get(name);
    if (!slice || slice.size > LARGEST_DOCUMENT) throw damaged(path, `${name} is missing, or larger than 1 MiB`);
    return readSlice(slice);
  };
  const parse = <T>(name: string, schema: z.ZodType<T>, bytes: Uint8Array): T => {
    const value = tryJson(schema, new TextDecoder().decode(bytes));
    if (value === undefined) throw damaged(path, `${name} is malformed`);
    return value;
  };
  const hasEncryptedKeys = entries.has("keys.json.age");
  const keys = async (identity: string | undefined): Promise<ClusterKeys> => {
    const sealed = hasEncryptedKeys && (await read("keys.json.age"));
    return parse("keys.json", keysSchema, sealed ? await decryptKeys(path, sealed, identity) : await read("keys.json"));
  };
  if (entries.size === 0) return { path, snapshot, digest, about: undefined, hasEncryptedKeys, keys };

  const bytes = await read("backup.json");
  const { format } = parse("backup.json", aboutSchema.pick({ format: true }), bytes);
  if (format !== FORMAT) {
    throw new GarboardError("invalid-file", `${path} has format ${format}`, {
      hint: `this release reads format ${FORMAT}. Upgrade garboard.`,
    });
  }
  return { path, snapshot, digest, about: parse("backup.json", aboutSchema, bytes), hasEncryptedKeys, keys };
}

async function decryptKeys(path: string, sealed: Buffer, identity: string | undefined): Promise<Uint8Array> {
  const hint = "give --identity the age key file of one of its recipients.";
  if (!identity) throw new GarboardError("invalid-option", `the keys in ${path} are encrypted`, { hint });
  const { decrypter } = await readIdentity(identity);
  try {
    return await decrypter.decrypt(sealed);
  } catch {
    throw new GarboardError("invalid-option", `${identity} does not open the keys in ${path}`, { hint });
  }
}
