import { createWriteStream } from "node:fs";
import { rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { GarboardError, messageOf } from "../errors.ts";
import { type FileSlice, readSlice, withScratch } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { reportBytes, withProgress } from "../os/progress.ts";
import { packTar } from "../os/tar.ts";
import { isImageName } from "../spec/places.ts";
import { formatReference, parseReference, type Reference } from "../spec/reference.ts";
import { imageName } from "./cache.ts";
import {
  bare,
  blobPath,
  IMAGE_NAME,
  indexSchema,
  isClusterConfig,
  layoutFiles,
  MEDIA,
  manifestSchema,
  parseJson,
} from "./format.ts";
import { type ClusterImage, openImage, verifyImage } from "./image.ts";
import { withStandardTypes } from "./standard-types.ts";
import type { ImageStore } from "./store.ts";

// Moves cluster images between files, the cache and registries.

export const TRANSFERS_AT_ONCE = 4;

export function remoteReference(name: string): Reference {
  const reference = parseReference(imageName(name));
  if (reference?.host) return reference;
  throw new GarboardError("invalid-option", `${name} names no registry`, {
    hint: `put the registry's host first, as in registry.example.com/team/${name}.`,
  });
}

/** `place` is an absolute path or a name. A name that the cache lacks is pulled. */
export async function findImage(imageStore: ImageStore, place: string, verify: boolean): Promise<ClusterImage> {
  if (!isImageName(place)) {
    const image = await openImage(place);
    if (verify) await verifyImage(image, imageStore.options.signal);
    return image;
  }
  const name = imageName(place);
  const cached = await imageStore.cache.open(name, verify);
  if (cached) return cached;
  const reference = parseReference(name);
  if (reference?.host) return download(imageStore, reference);
  const state = (await imageStore.cache.root(name))
    ? `${name} is damaged in the cache`
    : `there is no image ${name} in the cache`;
  throw new GarboardError("not-found", state, {
    hint: "build, load or pull it. `garboard image list` shows what is there.",
  });
}

export function download(imageStore: ImageStore, reference: Reference): Promise<ClusterImage> {
  const { cache } = imageStore;
  const name = formatReference(reference);
  imageStore.options.onStage(`pulling ${name}`);
  return imageStore.pull(reference, async (repository) => {
    const top = await repository.manifest(reference.digest ?? reference.tag ?? "latest");
    const listed = top.descriptor.mediaType === MEDIA.index ? parseJson(indexSchema, top.bytes, name).manifests : [];
    const children = await mapAtOnce(TRANSFERS_AT_ONCE, listed, ({ digest }) => repository.manifest(digest));
    const manifests = (listed.length > 0 ? children : [top]).map(({ bytes }) =>
      parseJson(manifestSchema.partial(), bytes, name),
    );
    if (manifests.some(({ config }) => !isClusterConfig(config))) {
      const hint = "to put a container image into a cluster image, list it in a recipe's `images`.";
      throw new GarboardError("bad-image", `${name} is not a cluster image`, { hint });
    }
    const blobs = manifests.flatMap(({ config = [], layers = [] }) => [config, layers].flat());
    // Blobs that are here already are checked too, and fetched again if they are damaged.
    await cache.dropDamaged(blobs.map(({ digest }) => digest));
    blobs.sort((a, b) => b.size - a.size);
    await mapAtOnce(TRANSFERS_AT_ONCE, blobs, (blob) => imageStore.blob(repository, blob));
    for (const { descriptor, bytes } of [...children, top]) await cache.blobs.bytes(descriptor.mediaType, bytes);
    const image = await openImage(cache.folder, top.descriptor);
    await cache.name(name, image.root);
    return image;
  });
}

/** Resolves to the image as the registry has it, and the bytes that it did not have. The tag is set last. */
export async function upload(
  imageStore: ImageStore,
  image: ClusterImage,
  reference: Reference,
): Promise<{ pushed: ClusterImage; sent: number }> {
  if (reference.digest && reference.digest !== image.digest) {
    throw new GarboardError("invalid-option", `the image's digest is ${image.digest}`, { hint: "push it to a tag." });
  }
  const repository = await imageStore.target(reference);
  const isManifest = (digest: string): boolean => image.manifests.some((one) => one.digest === digest);
  const blobs = [...image.blobs].filter(([digest]) => !isManifest(digest)).sort(([, a], [, b]) => b.size - a.size);
  const total = blobs.reduce((sum, [, { size }]) => sum + size, 0);
  let there = 0;
  const sizes = await withProgress(imageStore.options.onProgress, `layers for ${reference.host}`, (report) =>
    mapAtOnce(TRANSFERS_AT_ONCE, blobs, async ([digest, slice]) => {
      const wasMissing = await repository.putBlob(digest, slice);
      there += slice.size;
      reportBytes(report, there, total);
      return wasMissing ? slice.size : 0;
    }),
  );
  const sent = sizes.reduce((sum, size) => sum + size, 0);
  const putManifests = async ({ manifests, blobs, digest }: ClusterImage): Promise<void> => {
    for (const manifest of manifests) {
      const tag = manifest.digest === digest ? (reference.tag ?? reference.digest ?? "latest") : manifest.digest;
      await repository.putManifest(tag, manifest, await readSlice(blobs.get(manifest.digest) as FileSlice));
    }
  };
  try {
    await putManifests(image);
    return { pushed: image, sent };
  } catch (error) {
    const message = messageOf(error);
    if (![MEDIA.artifact, MEDIA.config].some((type) => message.includes(type))) throw error;
    if (reference.digest) {
      const hint = "push it to a tag. It then gets media types that the registry knows, and another digest.";
      throw new GarboardError("download", message, { hint });
    }
  }

  const { cache, options } = imageStore;
  const pushed = await withStandardTypes(image, cache.blobs);
  await putManifests(pushed);
  // Signatures are looked up by the digest, so the name must mean here what it means there.
  const name = formatReference(reference);
  if ((await cache.root(name))?.digest === image.digest) await cache.name(name, pushed.root);
  options.onWarning({
    message: `${reference.host} takes only media types that it knows, so the image has another digest there`,
    hint: `its layers are the same. Sign and pin ${pushed.digest}.`,
  });
  return { pushed, sent };
}

/** Writes an OCI archive, whole or not at all. `name` is noted in it, for loading. */
export async function writeArchive(
  image: ClusterImage,
  out: string,
  signal: AbortSignal,
  name?: string,
): Promise<void> {
  const blobs = [...image.blobs].sort(([a], [b]) => (a < b ? -1 : 1));
  const entries = blobs.map(([digest, slice]) => ({ name: blobPath(digest), slice }));
  const root = { ...bare(image.root), ...(name && { annotations: { [IMAGE_NAME]: name } }) };
  await withScratch(dirname(out), async (scratch) => {
    const draft = join(scratch, "image.tar");
    const archive = await packTar([...layoutFiles(root), ...entries]);
    await pipeline(archive, createWriteStream(draft, { flush: true, highWaterMark: 4 << 20 }), { signal });
    await rename(draft, out);
  });
}

/** Copies an image's blobs into the cache, checking each. */
export async function importImage({ cache }: ImageStore, image: ClusterImage): Promise<void> {
  await mapAtOnce(TRANSFERS_AT_ONCE, image.blobs, ([digest, slice]) => cache.blobs.copy(digest, slice));
}
