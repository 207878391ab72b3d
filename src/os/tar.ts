import { createReadStream } from "node:fs";
import { open, stat } from "node:fs/promises";
import { posix } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { FileSlice } from "./files.ts";

export type TarEntry = { name: string } & (
  | { content: string | Buffer; mode?: number }
  | { file: string; mode?: number }
  | { link: string }
  | { folder: true; mode?: number }
);

/** A tar stream whose bytes depend on the entries alone: root owns everything, and every time is 0. */
export async function packTar(entries: Iterable<TarEntry>): Promise<Readable> {
  const pack = (await import("tar-stream")).pack();
  const write = async (): Promise<void> => {
    for (const entry of entries) {
      const header = { name: entry.name, mtime: new Date(0), uid: 0, gid: 0 };
      if ("link" in entry) pack.entry({ ...header, type: "symlink", linkname: entry.link, mode: 0o777 });
      else if ("folder" in entry) pack.entry({ ...header, type: "directory", mode: entry.mode ?? 0o755 });
      else if ("content" in entry) pack.entry({ ...header, mode: entry.mode ?? 0o644 }, entry.content);
      else {
        const { size } = await stat(entry.file);
        const source = createReadStream(entry.file, { highWaterMark: 256 * 1024 });
        await pipeline(source, pack.entry({ ...header, size, mode: entry.mode ?? 0o644 }));
      }
    }
    pack.finalize();
  };
  write().catch((error: Error) => pack.destroy(error));
  return Readable.from(pack, { objectMode: false });
}

/** Where each file lies in an uncompressed tar, found without reading the files. A cut-off file is left out. */
export async function indexTar(path: string): Promise<Map<string, FileSlice>> {
  const { Header } = await import("tar/header");
  const files = new Map<string, FileSlice>();
  const archive = await open(path, "r");
  try {
    const end = (await archive.stat()).size;
    for (let start = 512; start <= end; ) {
      const { buffer } = await archive.read(Buffer.alloc(512), 0, 512, start - 512);
      // Header throws on some bytes that are no header.
      if (buffer.toString("latin1", 257, 262) !== "ustar") break;
      const header = new Header(buffer);
      const { size = 0 } = header;
      if (!header.cksumValid || size < 0 || start + size > end) break;
      if (header.type === "File") files.set(posix.normalize(header.path ?? ""), { path, start, size });
      start += 512 + Math.ceil(size / 512) * 512;
    }
  } finally {
    await archive.close();
  }
  return files;
}
