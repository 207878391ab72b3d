import { posix } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { GarboardError } from "../errors.ts";
import { type FileSlice, readSlice, streamSlice } from "../os/files.ts";
import { filter } from "../os/process.ts";
import { indexTar } from "../os/tar.ts";
import { blobsFor } from "./container-blobs.ts";
import { blobPath, indexSchema, parseJson } from "./format.ts";
import type { Layer } from "./image.ts";

/** Reads files of a container image into memory, by path. A link counts if it leads to a wanted file in its own folder. */
export async function filesInContainer(
  { name, content }: Layer,
  architecture: string,
  isWanted: (path: string) => boolean,
): Promise<Map<string, Buffer>> {
  const archive = await indexTar(content);
  const file = (path: string): FileSlice => {
    const slice = archive.get(path);
    if (!slice) throw new GarboardError("bad-image", `the layer ${name} lacks ${path}`);
    return slice;
  };
  const [root] = parseJson(indexSchema, await readSlice(file("index.json")), name).manifests;
  const get = async ({ digest }: { digest: string }): Promise<FileSlice> => file(blobPath(digest));
  const blobs = root ? await blobsFor({ root, get }, root, architecture, name) : [];

  const files = new Map<string, Buffer>();
  const links = new Map<string, string>();
  for (const blob of blobs.filter(({ mediaType }) => /(gzip|zstd)$/.test(mediaType))) {
    const extract = (await import("tar-stream")).extract();
    const take = async (): Promise<void> => {
      for await (const entry of extract) {
        const { type, linkname } = entry.header;
        const path = posix.join("/", entry.header.name).slice(1);
        if (type === "symlink" && linkname && isWanted(path)) links.set(path, posix.join(path, "..", linkname));
        if (type === "file" && isWanted(path)) files.set(path, await buffer(entry));
        else entry.resume();
      }
    };
    const unpack = blob.mediaType.endsWith("gzip") ? createGunzip() : filter(["zstd", "--decompress"]);
    await Promise.all([take(), pipeline(streamSlice(await get(blob)), unpack, extract)]);
  }
  for (const [path, target] of links) if (files.has(target)) files.set(path, files.get(target) as Buffer);
  return files;
}
