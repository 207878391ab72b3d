import { createHash, randomUUID } from "node:crypto";
import { createWriteStream, mkdirSync } from "node:fs";
import { readdir, rename, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { type Duplex, Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { GarboardError } from "../errors.ts";
import {
  explainFullDisk,
  type FileSlice,
  hashing,
  ifExists,
  isFullDisk,
  readChunks,
  streamSlice,
} from "../os/files.ts";
import { isRunning } from "../os/process.ts";
import { blobPath, type Descriptor } from "./format.ts";

/** Bytes whose digest is known beforehand. */
export interface Expected {
  digest: string;
  size?: number | undefined;
  /** Where they come from, for messages. */
  name: string;
  /** Gives the bytes from `offset` on, or failing that, from 0. */
  open(offset: number): Promise<{ offset: number; body: AsyncIterable<Buffer> }>;
  onReceived?(bytes: number): void;
}

const BUFFER = 4 << 20;

/** A draft's name has its writer's process id after the first dot, or 0 once the writer has given it up. */
function isBeingWritten(name: string): boolean {
  return isRunning(Number(name.split(".")[1]));
}

/** The blobs of an OCI layout. A blob gets its name only once it is whole and on the disk. */
export class Blobs {
  readonly folder: string;
  private readonly files: string;
  private readonly signal: AbortSignal | undefined;

  constructor(folder: string, signal?: AbortSignal) {
    this.folder = folder;
    this.files = join(folder, "blobs", "sha256");
    this.signal = signal;
  }

  async find(digest: string): Promise<FileSlice | undefined> {
    const path = this.path(digest);
    const info = await ifExists(stat(path));
    return info && { path, start: 0, size: info.size };
  }

  slice({ digest, size }: Descriptor): FileSlice {
    return { path: this.path(digest), start: 0, size };
  }

  json(mediaType: string, value: unknown): Promise<Descriptor> {
    return this.bytes(mediaType, Buffer.from(JSON.stringify(value)));
  }

  bytes(mediaType: string, bytes: Buffer): Promise<Descriptor> {
    return this.write(mediaType, Readable.from([bytes]));
  }

  async write(mediaType: string, source: Readable, ...through: Duplex[]): Promise<Descriptor> {
    const draft = this.draft("draft");
    const hash = createHash("sha256");
    try {
      // Given a signal that has aborted already, pipeline can throw where nothing catches it.
      this.signal?.throwIfAborted();
      const streams = [
        source,
        ...through,
        hashing(hash),
        createWriteStream(draft, { flush: true, highWaterMark: BUFFER }),
      ];
      await pipeline(streams, { signal: this.signal });
      const digest = `sha256:${hash.digest("hex")}`;
      const { size } = await stat(draft);
      await rename(draft, this.path(digest));
      return { mediaType, digest, size };
    } catch (error) {
      throw explainFullDisk(error, this.folder);
    } finally {
      await rm(draft, { force: true });
    }
  }

  copy(digest: string, from: FileSlice): Promise<FileSlice> {
    const open = async (): ReturnType<Expected["open"]> => ({ offset: 0, body: streamSlice(from) });
    return this.receive({ digest, size: from.size, name: from.path, open });
  }

  /** Resumes an earlier download, also one whose process was killed. */
  async receive({ digest, size, name, open, onReceived }: Expected): Promise<FileSlice> {
    const found = await this.find(digest);
    if (found && found.size === (size ?? found.size)) return found;
    const hex = digest.slice("sha256:".length);
    const draft = this.draft(hex);
    const left = await this.resume(hex, draft);
    const hash = createHash("sha256");
    try {
      const { offset, body } = await open(left < (size ?? Infinity) ? left : 0);
      if (offset > 0) for await (const chunk of readChunks({ path: draft, start: 0, size: offset })) hash.update(chunk);
      let received = offset;
      let broken: unknown;
      const checked = async function* (): AsyncGenerator<Buffer> {
        try {
          for await (const chunk of body) {
            received += chunk.length;
            hash.update(chunk);
            onReceived?.(received);
            if (received > (size ?? Infinity)) return;
            yield chunk;
          }
        } catch (error) {
          // What has arrived is still written, for the next attempt.
          broken = error;
        }
      };
      this.signal?.throwIfAborted();
      const file = createWriteStream(draft, { flags: offset > 0 ? "a" : "w", flush: true, highWaterMark: BUFFER });
      await pipeline(checked, file, { signal: this.signal });
      if (broken) throw broken;
      if (hash.digest("hex") !== hex || received !== (size ?? received)) {
        await rm(draft);
        throw new GarboardError("bad-image", `${name} does not match its digest, ${digest}`, {
          hint: "its source holds a damaged or a different file. Nothing of it was kept.",
          transient: offset > 0,
        });
      }
      const path = this.path(digest);
      await rename(draft, path);
      return { path, start: 0, size: received };
    } catch (error) {
      if (isFullDisk(error)) await rm(draft, { force: true });
      else await ifExists(rename(draft, join(this.files, `${hex}.0.left`)));
      throw explainFullDisk(error, this.folder);
    }
  }

  /** Removes blobs and abandoned drafts, and resolves to their size. `isUnused` is asked with each one's age in ms. */
  async sweep(isUnused: (digest: string, age: number) => boolean): Promise<number> {
    let bytes = 0;
    for (const name of (await ifExists(readdir(this.files))) ?? []) {
      const info = await ifExists(stat(join(this.files, name)));
      if (!info || isBeingWritten(name) || !isUnused(`sha256:${name}`, Date.now() - info.mtimeMs)) continue;
      await rm(join(this.files, name), { force: true });
      bytes += info.size;
    }
    return bytes;
  }

  private path(digest: string): string {
    return join(this.folder, blobPath(digest));
  }

  private draft(prefix: string): string {
    // Waiting here would leave the caller's streams without a listener for their errors.
    mkdirSync(this.files, { recursive: true });
    return join(this.files, `${prefix}.${process.pid}.${randomUUID()}`);
  }

  /** Renames an earlier partial download to `draft`, and resolves to its size. */
  private async resume(hex: string, draft: string): Promise<number> {
    const left = (await readdir(this.files)).find((name) => name.startsWith(`${hex}.`) && !isBeingWritten(name));
    if (left) await ifExists(rename(join(this.files, left), draft));
    return (await ifExists(stat(draft)))?.size ?? 0;
  }
}
