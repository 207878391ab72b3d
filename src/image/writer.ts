import { createHash } from "node:crypto";
import { availableParallelism } from "node:os";
import { createGzip } from "node:zlib";
import { type FileSlice, hashing, withScratch } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { filter } from "../os/process.ts";
import type { Report } from "../os/progress.ts";
import { packTar, type TarEntry } from "../os/tar.ts";
import { Blobs } from "./blobs.ts";
import { ANNOTATION, blobPath, type Descriptor, IMAGE_NAME, type ImageConfig, layoutFiles, MEDIA } from "./format.ts";

export interface LayerName {
  name: string;
  controlPlaneOnly?: boolean;
}

/** What a source hands over for one layer. */
export interface LayerContent extends LayerName {
  entries: TarEntry[];
  /** The path of a zstd binary to compress with. Hosts unpack that four times as fast as the default, gzip. */
  zstd?: string | undefined;
  /** Makes the entries a container image's file system, rather than files for the host. */
  container?: { reference: string; entrypoint?: string[] };
}

export interface VariantContent {
  config: ImageConfig;
  /** A descriptor stands for a layer that is written already. */
  layers: (LayerContent | Descriptor)[];
}

/** A container image for one architecture. Its `root` may be an index that also lists others. */
export interface Container {
  reference: string;
  root: Descriptor;
  blobs: Map<string, FileSlice>;
}

export function named(blob: Descriptor, { name, controlPlaneOnly }: LayerName): Descriptor {
  const own = { [ANNOTATION.name]: name, ...(controlPlaneOnly && { [ANNOTATION.role]: "control-plane" }) };
  return { ...blob, annotations: { ...own, ...blob.annotations } };
}

/** Writes cluster images and their layers into an OCI layout. The same content gives the same bytes. */
export class LayoutWriter {
  private readonly blobs: Blobs;
  private readonly signal: AbortSignal | undefined;

  constructor(folder: string, signal?: AbortSignal) {
    this.blobs = new Blobs(folder, signal);
    this.signal = signal;
  }

  async image(variants: VariantContent[]): Promise<Descriptor> {
    const manifests: Descriptor[] = [];
    for (const variant of variants) {
      const manifest = await this.blobs.json(MEDIA.manifest, {
        schemaVersion: 2,
        mediaType: MEDIA.manifest,
        artifactType: MEDIA.artifact,
        config: await this.blobs.json(MEDIA.config, variant.config),
        layers: await this.layers(variant),
      });
      manifests.push({ ...manifest, platform: { os: "linux", architecture: variant.config.architecture } });
    }
    return this.blobs.json(MEDIA.index, { schemaVersion: 2, mediaType: MEDIA.index, manifests });
  }

  layers({ config, layers }: VariantContent, report?: Report): Promise<Descriptor[]> {
    const write = async (layer: LayerContent): Promise<Descriptor> =>
      layer.container ? named(await this.assembled(layer, config.architecture), layer) : this.files(layer);
    let done = 0;
    return mapAtOnce(availableParallelism(), layers, async (layer) => {
      const written = "digest" in layer ? layer : await write(layer);
      report?.(`${++done} of ${layers.length}`, done / layers.length);
      return written;
    });
  }

  async files(content: LayerContent): Promise<Descriptor> {
    return named((await compressed(this.blobs, MEDIA.files, content)).blob, content);
  }

  /** A container image is one blob here: an OCI archive that containerd imports as it arrives. */
  async container({ reference, root, blobs }: Container): Promise<Descriptor> {
    const top = { ...root, annotations: { [IMAGE_NAME]: reference } };
    const parts = [...blobs].map(([digest, slice]) => ({ name: blobPath(digest), slice }));
    const archive = await this.blobs.write(MEDIA.container, await packTar([...layoutFiles(top), ...parts]));
    return { ...archive, annotations: { [ANNOTATION.reference]: reference, [ANNOTATION.digest]: root.digest } };
  }

  /** A container image of one layer, with these entries. */
  assembled(content: LayerContent, architecture: string): Promise<Descriptor> {
    const { reference = "", entrypoint } = content.container ?? {};
    return withScratch(this.blobs.folder, async (scratch) => {
      const inner = new Blobs(scratch, this.signal);
      const { blob, unpackedDigest } = await compressed(inner, MEDIA.containerLayer, content);
      const config = await inner.json(MEDIA.containerConfig, {
        architecture,
        os: "linux",
        config: { Entrypoint: entrypoint, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"] },
        rootfs: { type: "layers", diff_ids: [unpackedDigest] },
      });
      const root = await inner.json(MEDIA.manifest, {
        schemaVersion: 2,
        mediaType: MEDIA.manifest,
        config,
        layers: [blob],
      });
      const blobs = new Map([root, config, blob].map((part) => [part.digest, inner.slice(part)]));
      return this.container({ reference, root, blobs });
    });
  }
}

async function compressed(
  blobs: Blobs,
  type: string,
  { entries, zstd }: LayerContent,
): Promise<{ blob: Descriptor; unpackedDigest: string }> {
  const unpacked = createHash("sha256");
  const tar = await packTar(entries);
  const compressor = zstd ? filter([zstd, "-9", "--single-thread", "--quiet"]) : createGzip({ chunkSize: 256 * 1024 });
  const blob = await blobs.write(`${type}+${zstd ? "zstd" : "gzip"}`, tar, hashing(unpacked), compressor);
  return { blob, unpackedDigest: `sha256:${unpacked.digest("hex")}` };
}
