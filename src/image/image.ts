import { createHash } from "node:crypto";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import type { z } from "zod";
import { GarboardError } from "../errors.ts";
import { type FileSlice, ifExists, readChunks, readSlice, sha256 } from "../os/files.ts";
import { indexTar } from "../os/tar.ts";
import {
  ANNOTATION,
  blobPath,
  COMPRESSIONS,
  type Compression,
  configSchema,
  type Descriptor,
  digestSchema,
  type ImageConfig,
  indexSchema,
  MEDIA,
  manifestSchema,
} from "./format.ts";

/** Files to unpack at /, or one container image. */
export interface Layer {
  name: string;
  digest: string;
  content: FileSlice;
  controlPlaneOnly: boolean;
  /** Set for files. */
  compression?: Compression;
  container?: { reference: string; digest: string };
}

export interface Variant extends ImageConfig {
  layers: Layer[];
}

export interface ClusterImage {
  digest: string;
  kubernetes: string;
  variants: Variant[];
  /** Its top descriptor and all its blobs, for copying it. */
  root: Descriptor;
  blobs: Map<string, FileSlice>;
}

const LARGEST_DOCUMENT = 4 * 1024 * 1024;
const REBUILD = "copy it again, or make a new one with `garboard image build`.";

function damaged(path: string, what: string): GarboardError {
  return new GarboardError("bad-image", `${path} is not a usable cluster image: ${what}`, { hint: REBUILD });
}

/** Opens an archive or an OCI layout in place. `root` picks an image from a layout that holds several. */
export async function openImage(path: string, root?: Descriptor): Promise<ClusterImage> {
  const info = await ifExists(stat(path));
  if (!info) throw new GarboardError("bad-image", `${path} does not exist`, { hint: REBUILD });
  const archive = info.isDirectory() ? undefined : await indexTar(path);
  if (archive?.size === 0) throw damaged(path, "it is not an uncompressed tar archive");
  const blobs = new Map<string, FileSlice>();

  const find = async (name: string): Promise<FileSlice> => {
    const file = archive ? undefined : await ifExists(stat(join(path, name)));
    const slice = file ? { path: join(path, name), start: 0, size: file.size } : archive?.get(name);
    if (!slice) throw damaged(path, `${name} is missing or cut off`);
    return slice;
  };
  const findBlob = async ({ digest, size }: Descriptor): Promise<FileSlice> => {
    const slice = await find(blobPath(digest));
    if (slice.size !== size) throw damaged(path, `${digest} has ${slice.size} bytes instead of ${size}`);
    blobs.set(digest, slice);
    return slice;
  };
  const read = async <T>(schema: z.ZodType<T>, descriptor?: Descriptor): Promise<T> => {
    const name = descriptor?.digest ?? "index.json";
    const slice = await (descriptor ? findBlob(descriptor) : find(name));
    if (slice.size > LARGEST_DOCUMENT) throw damaged(path, `${name} is larger than 4 MiB`);
    const bytes = await readSlice(slice);
    if (descriptor && `sha256:${sha256(bytes)}` !== name) throw damaged(path, `${name} does not match its digest`);
    try {
      return schema.parse(JSON.parse(bytes.toString()));
    } catch {
      throw damaged(path, `${name} is malformed`);
    }
  };

  const readLayer = async (descriptor: Descriptor): Promise<Layer> => {
    const { annotations = {}, digest, mediaType } = descriptor;
    const name = annotations[ANNOTATION.name] ?? "";
    if (!/^[a-z0-9][a-z0-9.-]*$/.test(name)) throw damaged(path, `layer ${digest} has no valid name`);
    const controlPlaneOnly = annotations[ANNOTATION.role] === "control-plane";
    const layer = { name, digest, controlPlaneOnly, content: await findBlob(descriptor) };
    const compression = COMPRESSIONS.find((kind) => mediaType === `${MEDIA.files}+${kind}`);
    if (compression) return { ...layer, compression };
    const reference = annotations[ANNOTATION.reference] ?? "";
    const target = digestSchema.safeParse(annotations[ANNOTATION.digest]).data;
    if (mediaType !== MEDIA.container || !target || !/^\w[\w./:@-]*$/.test(reference)) {
      throw damaged(path, `layer ${name} is of a kind that this release does not know`);
    }
    return { ...layer, container: { reference, digest: target } };
  };
  const readVariant = async (descriptor: Descriptor): Promise<Variant> => {
    const manifest = await read(manifestSchema, descriptor);
    if (manifest.config.mediaType !== MEDIA.config) throw damaged(path, `it holds ${manifest.config.mediaType}`);
    return {
      ...(await read(configSchema, manifest.config)),
      layers: await Promise.all(manifest.layers.map(readLayer)),
    };
  };

  const [top, ...others] = root ? [root] : (await read(indexSchema)).manifests;
  if (!top || others.length > 0) throw damaged(path, "it must hold exactly one image");
  const manifests = top.mediaType === MEDIA.index ? (await read(indexSchema, top)).manifests : [top];
  const variants = await Promise.all(manifests.map(readVariant));
  if (!variants[0]) throw damaged(path, "it is empty");
  return { digest: top.digest, kubernetes: variants[0].kubernetes, variants, root: top, blobs };
}

/** Reads every layer once, so that damage is found before any host changes. */
export async function verifyImage(image: ClusterImage, signal?: AbortSignal): Promise<void> {
  for (const [digest, slice] of image.blobs) {
    signal?.throwIfAborted();
    const hash = createHash("sha256");
    for await (const chunk of readChunks(slice)) hash.update(chunk);
    if (`sha256:${hash.digest("hex")}` !== digest) throw damaged(slice.path, `${digest} does not match its digest`);
  }
}
