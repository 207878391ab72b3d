import { copyFile, rename } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { buildImage, ownImage } from "../../federation/image.ts";
import { ImageCache } from "../../image/cache.ts";
import { checkOutput, withScratch } from "../../os/files.ts";
import { folders } from "../../os/folders.ts";
import type { Options } from "../../reconcile/types.ts";

export interface ControllerImageResult {
  file: string;
  reference: string;
  digest: string;
  bytes: number;
}

/** Writes the federation controller's container image as an OCI archive, for a registry. */
export async function saveControllerImage(options: Options & { out: string }): Promise<ControllerImageResult> {
  const { signal = new AbortController().signal } = options;
  signal.throwIfAborted();
  const file = resolve(options.out);
  await checkOutput(file);
  const { archive, digest } = await buildImage(new ImageCache(folders(options.home).cache, signal), signal);
  await withScratch(dirname(file), async (scratch) => {
    await copyFile(archive.path, join(scratch, "image"));
    await rename(join(scratch, "image"), file);
  });
  return { file, reference: ownImage().reference, digest, bytes: archive.size };
}
