import { GarboardError } from "../errors.ts";
import { fingerprint } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { formatReference, fullReference, type Reference } from "../spec/reference.ts";
import { blobsFor, isIndex, isManifest, type Source } from "./container-blobs.ts";
import { fromFiles } from "./container-files.ts";
import { bare, type Descriptor } from "./format.ts";
import type { Repository } from "./repository.ts";
import type { ImageStore } from "./store.ts";
import { TRANSFERS_AT_ONCE } from "./transfer.ts";
import { LayoutWriter } from "./writer.ts";

// Container images, from registries, OCI layouts and docker archives, made into layers of a cluster image.

async function pack(
  imageStore: ImageStore,
  source: Source,
  reference: string,
  architecture: string,
): Promise<Descriptor> {
  const needed = await blobsFor(source, source.root, architecture, reference);
  if (needed.length === 0) {
    throw new GarboardError("bad-image", `${reference} has no variant for linux/${architecture}`, {
      hint: "build it for that architecture too, or take the architecture out of `architectures`.",
    });
  }
  const slices = await mapAtOnce(
    TRANSFERS_AT_ONCE,
    needed,
    async (blob) => [blob.digest, await source.get(blob)] as const,
  );
  const container = { reference, root: bare(source.root), blobs: new Map(slices) };
  return new LayoutWriter(imageStore.cache.folder, imageStore.options.signal).container(container);
}

/**
 * One layer for each architecture, all with one root. `from` are files; without any, the image is pulled. Nodes know it
 * as `alias`.
 */
export async function containerLayers(
  imageStore: ImageStore,
  name: string,
  from: string[],
  architectures: string[],
  alias = name,
): Promise<Descriptor[]> {
  const { cache, options } = imageStore;
  const reference = fullReference(name);
  const full = formatReference(reference);
  const onNodes = formatReference(fullReference(alias));
  let opened: Promise<Source> | undefined;
  const source = (): Promise<Source> => {
    if (!opened) options.onStage(`${from.length > 0 ? "reading" : "pulling"} ${full}`);
    opened ??=
      from.length > 0 ? fromFiles(imageStore, reference, from, architectures) : fromRegistry(imageStore, reference);
    return opened;
  };
  const identity =
    from.length > 0
      ? [await Promise.all(from.map(fingerprint)), from.length > 1 && architectures]
      : (reference.digest ??
        (await cache.once(["tag", full], async () => (await source()).root.digest, options.refresh)));
  if (typeof identity === "string") reference.digest = identity;

  const layers = [];
  for (const architecture of architectures) {
    const make = async (): Promise<Descriptor> => pack(imageStore, await source(), onNodes, architecture);
    layers.push(await cache.once(["container", onNodes, identity, architecture], make));
  }
  return layers;
}

function fromRegistry(imageStore: ImageStore, reference: Reference): Promise<Source> {
  const { blobs } = imageStore.cache;
  const manifest = async (repository: Repository, version: string): Promise<Descriptor> => {
    const { descriptor, bytes } = await repository.manifest(version);
    return blobs.bytes(descriptor.mediaType, bytes);
  };
  return imageStore.pull(reference, async (repository) => ({
    root: await manifest(repository, reference.digest ?? reference.tag ?? "latest"),
    async get(blob) {
      const found = await blobs.find(blob.digest);
      if (found && (await imageStore.cache.dropDamaged([blob.digest])) === 0) return found;
      if (isIndex(blob) || isManifest(blob)) return blobs.slice(await manifest(repository, blob.digest));
      return imageStore.blob(repository, blob);
    },
  }));
}
