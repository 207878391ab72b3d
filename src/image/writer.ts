import { createHash, type Hash, randomUUID } from "node:crypto";
import { createWriteStream, mkdirSync } from "node:fs";
import { rename, rm, stat } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { type Duplex, Readable, Transform } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import pLimit from "p-limit";
import { withScratch } from "../os/files.ts";
import { filter } from "../os/process.ts";
import { packTar, type TarEntry } from "../os/tar.ts";
import { ANNOTATION, blobPath, type Descriptor, type ImageConfig, MEDIA, OCI_LAYOUT } from "./format.ts";

/** What a source hands over for one layer. */
export interface LayerContent {
  name: string;
  controlPlaneOnly?: boolean;
  entries: TarEntry[];
  /** The path of a zstd program to compress with. Hosts unpack that four times as fast as the default, gzip. */
  zstd?: string;
  /** Makes the entries a container image's file system, rather than files for the host. */
  container?: { reference: string; entrypoint?: string[] };
}

export interface VariantContent {
  config: ImageConfig;
  layers: LayerContent[];
}

function hashing(hash: Hash): Transform {
  return new Transform({
    transform(chunk: Buffer, _, done) {
      hash.update(chunk);
      done(null, chunk);
    },
  });
}

/** Writes blobs into an OCI layout. A blob gets its name only once it is whole. */
export class LayoutWriter {
  private readonly folder: string;
  private readonly signal: AbortSignal | undefined;

  constructor(folder: string, signal?: AbortSignal) {
    this.folder = folder;
    this.signal = signal;
  }

  async image(variants: VariantContent[]): Promise<Descriptor> {
    const manifests: Descriptor[] = [];
    for (const { config, layers } of variants) {
      const manifest = await this.json(MEDIA.manifest, {
        schemaVersion: 2,
        mediaType: MEDIA.manifest,
        artifactType: MEDIA.artifact,
        config: await this.json(MEDIA.config, config),
        layers: await pLimit(availableParallelism()).map(layers, (layer) => this.layer(layer, config.architecture)),
      });
      manifests.push({ ...manifest, platform: { os: "linux", architecture: config.architecture } });
    }
    return this.json(MEDIA.index, { schemaVersion: 2, mediaType: MEDIA.index, manifests });
  }

  private async layer(content: LayerContent, architecture: string): Promise<Descriptor> {
    const { name, container, controlPlaneOnly } = content;
    const annotations = { [ANNOTATION.name]: name, ...(controlPlaneOnly && { [ANNOTATION.role]: "control-plane" }) };
    if (!container) return { ...(await this.compressed(MEDIA.files, content)).blob, annotations };

    // A container image is one blob here: an OCI archive that containerd imports as it arrives.
    return withScratch(this.folder, async (scratch) => {
      const inner = new LayoutWriter(scratch, this.signal);
      const { blob, unpackedDigest } = await inner.compressed(MEDIA.containerLayer, content);
      const config = await inner.json(MEDIA.containerConfig, {
        architecture,
        os: "linux",
        config: { Entrypoint: container.entrypoint, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"] },
        rootfs: { type: "layers", diff_ids: [unpackedDigest] },
      });
      const manifest = await inner.json(MEDIA.manifest, {
        schemaVersion: 2,
        mediaType: MEDIA.manifest,
        config,
        layers: [blob],
      });
      const named = { ...manifest, annotations: { "io.containerd.image.name": container.reference } };
      const parts = [manifest, config, blob].map(({ digest }) => ({
        name: blobPath(digest),
        file: inner.path(digest),
      }));
      const archive = await this.blob(MEDIA.container, await packTar([...layoutFiles(named), ...parts]));
      const about = { [ANNOTATION.reference]: container.reference, [ANNOTATION.digest]: manifest.digest };
      return { ...archive, annotations: { ...annotations, ...about } };
    });
  }

  private async compressed(
    type: string,
    { entries, zstd }: LayerContent,
  ): Promise<{ blob: Descriptor; unpackedDigest: string }> {
    const unpacked = createHash("sha256");
    const tar = await packTar(entries);
    const compressor = zstd
      ? filter([zstd, "-9", "--single-thread", "--quiet"])
      : createGzip({ chunkSize: 256 * 1024 });
    const blob = await this.blob(`${type}+${zstd ? "zstd" : "gzip"}`, tar, hashing(unpacked), compressor);
    return { blob, unpackedDigest: `sha256:${unpacked.digest("hex")}` };
  }

  private json(mediaType: string, value: unknown): Promise<Descriptor> {
    return this.blob(mediaType, Readable.from([Buffer.from(JSON.stringify(value))]));
  }

  private async blob(mediaType: string, source: Readable, ...through: Duplex[]): Promise<Descriptor> {
    const draft = join(this.folder, "blobs", "sha256", `draft-${randomUUID()}`);
    const hash = createHash("sha256");
    // Waiting here would leave the streams without a listener for their errors.
    mkdirSync(dirname(draft), { recursive: true });
    try {
      const streams = [source, ...through, hashing(hash), createWriteStream(draft, { flush: true })];
      await pipeline(streams, { signal: this.signal });
      const digest = `sha256:${hash.digest("hex")}`;
      const { size } = await stat(draft);
      await rename(draft, this.path(digest));
      return { mediaType, digest, size };
    } finally {
      await rm(draft, { force: true });
    }
  }

  private path(digest: string): string {
    return join(this.folder, blobPath(digest));
  }
}

/** The two files that make a tree of blobs an OCI layout. */
export function layoutFiles(root: Descriptor): { name: string; content: string }[] {
  return [
    { name: "oci-layout", content: OCI_LAYOUT },
    { name: "index.json", content: JSON.stringify({ schemaVersion: 2, mediaType: MEDIA.index, manifests: [root] }) },
  ];
}
