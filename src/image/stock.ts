import { createWriteStream } from "node:fs";
import { rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { hasCode } from "../errors.ts";
import { readJson, withScratch, writePrivate } from "../os/files.ts";
import { packTar } from "../os/tar.ts";
import { blobPath, type Descriptor } from "./format.ts";
import { type ClusterImage, openImage, verifyImage } from "./image.ts";
import { fetchPackages } from "./packages.ts";
import { LayoutWriter, layoutFiles } from "./writer.ts";

export interface StockOptions {
  kubernetes: string;
  cache: string;
  signal: AbortSignal;
  /** Also read every layer of a cached image, and build it again if one is damaged. */
  verify?: boolean;
  /** A cached image of an earlier recipe will do, so that a new release of garboard changes no running node. */
  anyRecipe?: boolean;
  onStage(stage: string): void;
}

/** Raise this when the stock image's content changes. 2 brought keepalived. */
const RECIPE = 2;

/** The stock image for a version: from the cache, or built into it. */
export async function stockImage(options: StockOptions): Promise<ClusterImage> {
  const { kubernetes, cache, signal, onStage } = options;
  const layout = join(cache, "images");
  const entry = (version: string, recipe = RECIPE): string =>
    join(layout, "stock", `packages-${recipe}-${version}.json`);

  for (let recipe = RECIPE; recipe >= (options.anyRecipe ? 1 : RECIPE); recipe--) {
    const cached = await readJson<Descriptor>(entry(kubernetes, recipe));
    try {
      const image = cached && (await openImage(layout, cached));
      if (image && options.verify) await verifyImage(image, signal);
      if (image) return image;
    } catch (error) {
      if (!hasCode(error, "bad-image")) throw error;
    }
  }

  const root = await withScratch(cache, async (scratch) => {
    onStage(`fetching the packages for Kubernetes ${kubernetes}`);
    const content = await fetchPackages({ kubernetes, cache, scratch, signal });
    onStage(`packing the image for Kubernetes ${content.config.kubernetes}`);
    return new LayoutWriter(layout, signal).image([content]);
  });
  const image = await openImage(layout, root);
  for (const version of new Set([kubernetes, image.kubernetes]))
    await writePrivate(entry(version), JSON.stringify(root));
  return image;
}

/** Writes an OCI archive of an image that lies in a layout. */
export async function saveImage(image: ClusterImage, out: string, signal: AbortSignal): Promise<void> {
  const blobs = [...image.blobs.keys()].sort().map((digest) => ({
    name: blobPath(digest),
    file: image.blobs.get(digest)?.path ?? "",
  }));
  await withScratch(dirname(out), async (scratch) => {
    const draft = join(scratch, "image.tar");
    const archive = await packTar([...layoutFiles(image.root), ...blobs]);
    await pipeline(archive, createWriteStream(draft, { flush: true }), { signal });
    await rename(draft, out);
  });
}
