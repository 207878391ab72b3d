import { stat } from "node:fs/promises";
import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { isRecord } from "../os/data.ts";
import { type FileSlice, ifExists, readSlice } from "../os/files.ts";
import { tryJson } from "../os/json.ts";
import { indexTar } from "../os/tar.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { KubeadmSettings } from "../spec/kubeadm-documents.ts";
import { isEtcdHost, runsApiServer } from "../spec/roles.ts";
import type { Role } from "../spec/schema.ts";
import { SOURCES, type Sourced } from "../spec/sources.ts";
import { adoptedFields, recoverable, recoverableStatus, type SpecAndStatus } from "../spec/status.ts";
import { readIdentity } from "../state/age.ts";
import { DOCUMENTS, verifySnapshot } from "./write.ts";

// What a backup's documents hold, and how one is read. write.ts makes one, and unpack.ts reads one from a stream.

const FORMAT = 1;
/** The first release encrypted nothing but the keys. */
const SEALED_KEYS = "keys.json.age";
export const DOCUMENT_NAMES: readonly string[] = [...Object.values(DOCUMENTS), SEALED_KEYS];
export const LARGEST_DOCUMENT = 16 * 1024 * 1024;

const family = z.object({ pods: z.string(), services: z.string(), nodePrefix: z.number() });
const hostList = z.array(z.object({ name: z.string(), nodeAddress: z.string() }));
const aboutSchema = z.object({
  format: z.number(),
  name: z.string(),
  id: z.guid(),
  kubernetes: z.string(),
  source: z.enum(SOURCES).optional(),
  controlPlanes: hostList,
  etcdHosts: hostList.optional(),
  network: family.extend({ dnsDomain: z.string(), second: family.optional() }),
  status: recoverable.optional(),
  adopted: z.object({ ...adoptedFields, kubeadm: z.custom<KubeadmSettings>(isRecord) }).optional(),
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
  adoptedSecrets: z.record(z.string(), z.unknown()).optional(),
});

export interface BackupDocuments {
  /** Where it came from, as the user named it. */
  path: string;
  /** Undefined for a bare snapshot, as etcdctl writes it. */
  about: z.output<typeof aboutSchema> | undefined;
  encryptionFile?: string | undefined;
  clusterFile?: string | undefined;
  hasEncryptedKeys: boolean;
  /** `identity` is the file of an age identity. */
  keys(identity: string | undefined): Promise<ClusterKeys>;
}

export interface Backup extends BackupDocuments {
  /** In a file that `openBackup` can read again. */
  snapshot: FileSlice;
  /** The snapshot's own checksum. */
  digest: string;
}

export function describeBackup(
  { cluster, status }: SpecAndStatus,
  id: string,
  kubernetes: string,
  hosts: readonly { name: string; role: Role; nodeAddress: string }[],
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
    controlPlanes: hosts.filter(runsApiServer),
    etcdHosts: hosts.some(isEtcdHost) ? hosts.filter(isEtcdHost) : undefined,
    network: spec.network,
    status: Object.keys(kept).length > 0 ? kept : undefined,
    adopted: status.adopted,
  });
  return JSON.stringify(about, null, 2);
}

/** The signers alone: a cluster that is restored from them is in no rotation. */
export function keysForBackup(keys: ClusterKeys): string {
  return JSON.stringify(keysSchema.parse(keys), null, 2);
}

export class DamagedBackup extends GarboardError {}

export function damaged(path: string, why: string): GarboardError {
  return new DamagedBackup("invalid-file", `${path} is not a usable backup: ${why}`, {
    hint: "copy it again, uncompressed, or take another with `garboard etcd backup`.",
  });
}

/** Reads the whole snapshot once, so that damage is found before any host changes. */
export async function digestOfSnapshot(path: string, snapshot: FileSlice | undefined): Promise<string> {
  const digest = snapshot && (await verifySnapshot(snapshot));
  if (!digest) throw damaged(path, "it holds no snapshot that is whole and matches its checksum");
  return digest;
}

/** For a file that is not encrypted. */
export async function openBackup(path: string): Promise<Backup> {
  const info = await ifExists(stat(path));
  if (!info?.isFile()) throw new GarboardError("not-found", `${path} is not a file`, { hint: "name a backup." });
  const whole = { path, start: 0, size: info.size };
  const entries = await indexTar(whole);
  const snapshot = entries.size > 0 ? entries.get("snapshot.db") : whole;
  const digest = await digestOfSnapshot(path, snapshot);
  const documents = new Map<string, Buffer>();
  for (const [name, slice] of entries) {
    if (DOCUMENT_NAMES.includes(name) && slice.size <= LARGEST_DOCUMENT) documents.set(name, await readSlice(slice));
  }
  return { ...readDocuments(path, documents, entries.size === 0), snapshot: snapshot ?? whole, digest };
}

export function readDocuments(path: string, documents: ReadonlyMap<string, Buffer>, isBare = false): BackupDocuments {
  const parse = <T>(name: string, schema: z.ZodType<T>, bytes: Uint8Array | undefined = documents.get(name)): T => {
    if (!bytes) throw damaged(path, `${name} is missing, or larger than 16 MiB`);
    const value = tryJson(schema, new TextDecoder().decode(bytes));
    if (value === undefined) throw damaged(path, `${name} is malformed`);
    return value;
  };
  const sealed = documents.get(SEALED_KEYS);
  const keys = async (identity: string | undefined): Promise<ClusterKeys> =>
    parse(DOCUMENTS.keys, keysSchema, sealed && (await decryptKeys(path, sealed, identity)));
  if (isBare) return { path, about: undefined, hasEncryptedKeys: false, keys };

  const { format } = parse(DOCUMENTS.about, aboutSchema.pick({ format: true }));
  if (format !== FORMAT) {
    throw new GarboardError("invalid-file", `${path} has format ${format}`, {
      hint: `this release reads format ${FORMAT}. Upgrade garboard.`,
    });
  }
  return {
    path,
    about: parse(DOCUMENTS.about, aboutSchema),
    encryptionFile: documents.get(DOCUMENTS.encryptionFile)?.toString(),
    clusterFile: documents.get(DOCUMENTS.clusterFile)?.toString(),
    hasEncryptedKeys: sealed !== undefined,
    keys,
  };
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
