import { setMaxListeners } from "node:events";
import { resolve } from "node:path";
import { GarboardError } from "../errors.ts";
import type { Component } from "../image/format.ts";
import { saveImage, stockImage } from "../image/stock.ts";
import { folders } from "../os/folders.ts";
import { VERSION } from "../spec/schema.ts";
import type { Options } from "./types.ts";

export interface BuildImageOptions extends Options {
  /** `1.34.3`, or `1.34` for its newest patch. */
  kubernetes: string;
  source?: string | undefined;
  /** Where to write the OCI archive. Without it, the image is only cached. */
  out?: string | undefined;
}

export interface BuildImageResult {
  digest: string;
  kubernetes: string;
  file: string | undefined;
  bytes: number;
  components: Component[];
}

/** Builds the stock cluster image, or takes it from the cache. */
export async function buildImage(options: BuildImageOptions): Promise<BuildImageResult> {
  if (!VERSION.test(options.kubernetes)) {
    throw new GarboardError("invalid-option", `${options.kubernetes} is not a version`, {
      hint: "write one such as 1.34.3.",
    });
  }
  if ((options.source ?? "packages") !== "packages") {
    throw new GarboardError("invalid-option", `this release has no source ${options.source}`, {
      hint: "use packages.",
    });
  }
  const signal = AbortSignal.any(options.signal ? [options.signal] : []);
  setMaxListeners(0, signal);
  const image = await stockImage({
    kubernetes: options.kubernetes.replace(/^v/, ""),
    cache: folders(options.home).cache,
    signal,
    verify: true,
    onStage: (message) => options.onEvent?.({ type: "stage", message }),
  });
  const file = options.out && resolve(options.out);
  if (file) await saveImage(image, file, signal);
  const bytes = [...image.blobs.values()].reduce((sum, blob) => sum + blob.size, 0);
  return {
    digest: image.digest,
    kubernetes: image.kubernetes,
    file,
    bytes,
    components: image.variants[0]?.components ?? [],
  };
}
