import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rename } from "node:fs/promises";
import { dirname } from "node:path";
import { pipeline } from "node:stream/promises";
import { ReadableStream } from "node:stream/web";
import { GarboardError } from "../errors.ts";
import { type FileSlice, readChunks, readSlice, syncFolder, wholeFile } from "../os/files.ts";
import { packTar } from "../os/tar.ts";
import { ageEncrypter } from "../state/age.ts";

// A backup is a tar of these documents and snapshot.db, or that tar as an age file. docs/etcd.md describes it.

export const DOCUMENTS = {
  about: "backup.json",
  keys: "keys.json",
  encryptionFile: "encryption.yaml",
  clusterFile: "cluster.yaml",
} as const;

export interface BackupContent {
  about: string;
  keys: string;
  /** The EncryptionConfiguration that the API server had, which for an adopted cluster is not among the keys. */
  encryptionFile?: string | undefined;
  clusterFile?: string | undefined;
  snapshotFile: string;
}

/** etcd ends a snapshot with the SHA-256 of all before it. Resolves to that, if it is right. */
export async function verifySnapshot(slice: FileSlice): Promise<string | undefined> {
  const size = slice.size - 32;
  if (size <= 0 || size % 512 !== 0) return undefined;
  const hash = createHash("sha256");
  for await (const chunk of readChunks({ ...slice, size })) hash.update(chunk);
  const digest = hash.digest("hex");
  const stated = await readSlice({ ...slice, start: slice.start + size, size: 32 });
  return digest === stated.toString("hex") ? digest : undefined;
}

/** Writes beside the snapshot's file, and then moves it to `out`. Resolves to the snapshot's size and checksum. */
export async function writeBackup(
  content: BackupContent,
  out: string,
  recipients: readonly string[] = [],
): Promise<{ bytes: number; sha256: string }> {
  const snapshot = await wholeFile(content.snapshotFile);
  const sha256 = await verifySnapshot(snapshot);
  if (!sha256) throw new GarboardError("command-failed", "etcd's snapshot does not match its checksum");
  const documents = Object.entries(DOCUMENTS).flatMap(([key, name]) => {
    const text = content[key as keyof typeof DOCUMENTS];
    return text ? { name, content: text, mode: 0o600 } : [];
  });
  const tar = await packTar([...documents, { name: "snapshot.db", slice: snapshot, mode: 0o600 }]);
  const encrypter = recipients.length > 0 ? await ageEncrypter(recipients) : undefined;
  const draft = `${content.snapshotFile}.part`;
  await pipeline(
    encrypter ? await encrypter.encrypt(ReadableStream.from<Uint8Array>(tar)) : tar,
    createWriteStream(draft, { mode: 0o600, flush: true }),
  );
  await rename(draft, out);
  await syncFolder(dirname(out));
  return { bytes: snapshot.size, sha256 };
}
