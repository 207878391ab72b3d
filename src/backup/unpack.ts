import { createWriteStream } from "node:fs";
import { posix } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { ReadableStream } from "node:stream/web";
import { GarboardError } from "../errors.ts";
import { isFullDisk, readSlice } from "../os/files.ts";
import { readIdentity } from "../state/age.ts";
import { type BackupDocuments, DOCUMENT_NAMES, damaged, LARGEST_DOCUMENT, readDocuments } from "./archive.ts";
import { DOCUMENTS } from "./write.ts";

// Reads a backup as it arrives, from a bucket or through age. Its keys stay in memory, and reach no disk.

const AGE = "age-encryption.org/";

export interface Unpacking {
  /** Names it in messages. */
  path: string;
  /** An age key file. */
  identity: string | undefined;
  /** Without one, it is read only as far as its documents go. */
  snapshotFile?: string;
}

export async function isEncryptedFile(path: string): Promise<boolean> {
  return (await readSlice({ path, start: 0, size: AGE.length }).catch(() => "")).toString() === AGE;
}

export async function unpackBackup(source: AsyncIterable<Buffer>, unpacking: Unpacking): Promise<BackupDocuments> {
  const { path, snapshotFile } = unpacking;
  const extract = (await import("tar-stream")).extract();
  const documents = new Map<string, Buffer>();
  const take = async (): Promise<void> => {
    for await (const entry of extract) {
      const { size = 0, type } = entry.header;
      const name = type === "file" ? posix.normalize(entry.header.name) : "";
      if (DOCUMENT_NAMES.includes(name) && size <= LARGEST_DOCUMENT) documents.set(name, await buffer(entry));
      else if (name !== "snapshot.db") entry.resume();
      else if (snapshotFile) await pipeline(entry, createWriteStream(snapshotFile, { mode: 0o600, flush: true }));
      else if (documents.has(DOCUMENTS.about)) return;
      else entry.resume();
    }
  };
  const [taken, read] = await Promise.allSettled([take(), pipeline(inTheClear(source, unpacking), extract)]);
  const outcomes = snapshotFile || taken.status === "rejected" ? [read, taken] : [];
  const errors = outcomes.flatMap((outcome): unknown[] => (outcome.status === "rejected" ? [outcome.reason] : []));
  if (errors.length === 0) return readDocuments(path, documents);
  throw (
    errors.find((error) => error instanceof GarboardError || isFullDisk(error)) ??
    damaged(path, "it is cut short, or has been changed")
  );
}

async function* inTheClear(source: AsyncIterable<Buffer>, { path, identity }: Unpacking): AsyncGenerator<Uint8Array> {
  const rest = source[Symbol.asyncIterator]();
  try {
    let head = Buffer.alloc(0);
    while (head.length < AGE.length) {
      const { done, value } = await rest.next();
      if (done) break;
      head = Buffer.concat([head, value]);
    }
    const whole = async function* (): AsyncGenerator<Uint8Array> {
      yield head;
      yield* { [Symbol.asyncIterator]: () => rest };
    };
    if (head.toString("latin1", 0, AGE.length) !== AGE) return yield* whole();

    const hint = "give --identity the age key file of one of its recipients.";
    if (!identity) throw new GarboardError("invalid-option", `the data and keys in ${path} are encrypted`, { hint });
    const { decrypter } = await readIdentity(identity);
    yield* await decrypter.decrypt(ReadableStream.from(whole())).catch((error: unknown) => {
      if (error instanceof GarboardError) throw error;
      throw new GarboardError("invalid-option", `${identity} does not open ${path}`, { hint });
    });
  } finally {
    await rest.return?.();
  }
}
