import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { digestOf, type FileSlice } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { containerReference, formatReference, type Reference } from "../spec/reference.ts";
import { blobsFor, isManifest, type Source } from "./container-blobs.ts";
import { bare, blobPath, type Descriptor, digestSchema, IMAGE_NAME, indexSchema, MEDIA } from "./format.ts";
import { Layout } from "./layout.ts";
import type { ImageStore } from "./store.ts";

// Container images in OCI layouts, OCI archives and docker archives.

/** Of several files, each architecture comes from the first that has it. */
export async function fromFiles(
  imageStore: ImageStore,
  reference: Reference,
  paths: string[],
  architectures: string[],
): Promise<Source> {
  const name = formatReference(reference);
  const sources = await Promise.all(paths.map((path) => fromFile(imageStore, reference, path)));
  const [only] = sources;
  const source = only && sources.length === 1 ? only : await combined(imageStore, sources, architectures, name);
  if (!reference.digest || reference.digest === source.root.digest) return source;
  throw new GarboardError("bad-image", `${paths.join(", ")} has the digest ${source.root.digest}, and is not ${name}`, {
    hint: "copy it with `skopeo copy --all --preserve-digests`, or name it by a tag.",
  });
}

async function combined(
  imageStore: ImageStore,
  sources: Source[],
  architectures: string[],
  name: string,
): Promise<Source> {
  const owners = new Map<string, Source>();
  const manifests: Descriptor[] = [];
  for (const architecture of architectures) {
    for (const source of sources) {
      const needed = await blobsFor(source, source.root, architecture, name);
      const manifest = needed.find(isManifest);
      if (!manifest) continue;
      manifests.push({ ...bare(manifest), platform: { os: "linux", architecture } });
      for (const blob of needed) owners.set(blob.digest, source);
      break;
    }
  }
  const { blobs } = imageStore.cache;
  const root = await blobs.json(MEDIA.index, { schemaVersion: 2, mediaType: MEDIA.index, manifests });
  return { root, get: async (blob) => owners.get(blob.digest)?.get(blob) ?? blobs.slice(blob) };
}

const dockerSchema = z.array(
  z.object({ Config: z.string(), RepoTags: z.array(z.string()).nullish(), Layers: z.array(z.string()) }),
);
const rootfsSchema = z.object({ rootfs: z.object({ diff_ids: z.array(digestSchema) }) });

async function fromFile(imageStore: ImageStore, reference: Reference, path: string): Promise<Source> {
  const hint = "name an OCI layout, or an uncompressed archive from `docker save` or `skopeo copy`.";
  const layout = await Layout.open(path, "container image", hint);
  const choose = <T>(all: T[], namesOf: (one: T) => (string | undefined)[]): T => {
    const isWanted = (name = ""): boolean => {
      const other = containerReference(name);
      return (
        name === (reference.digest ?? reference.tag) ||
        (!!other && formatReference(other) === formatReference(reference))
      );
    };
    const found = all.length === 1 ? all[0] : all.find((one) => namesOf(one).some(isWanted));
    if (!found) throw layout.damaged(`none of its ${all.length} images is ${formatReference(reference)}`);
    return found;
  };
  const known = new Map<string, FileSlice>();
  const get = async (blob: Descriptor): Promise<FileSlice> => {
    const slice = known.get(blob.digest) ?? (await layout.blob(blob));
    if (!known.has(blob.digest) && (await digestOf(slice)) !== blob.digest) {
      throw layout.damaged(`${blobPath(blob.digest)} does not match its digest`);
    }
    return slice;
  };
  if ((await layout.look("index.json")) || !(await layout.look("manifest.json"))) {
    const { manifests } = await layout.read(indexSchema, "index.json");
    const names = [IMAGE_NAME, "org.opencontainers.image.ref.name"];
    return { get, root: choose(manifests, (one) => [one.digest, ...names.map((key) => one.annotations?.[key])]) };
  }

  const { Config, Layers } = choose(await layout.read(dockerSchema, "manifest.json"), (one) => one.RepoTags ?? []);
  const describe = async (file: string, mediaType: string, expected: string | undefined): Promise<Descriptor> => {
    const slice = await layout.file(file);
    const digest = await digestOf(slice);
    if (!expected?.includes(digest.slice("sha256:".length))) throw layout.damaged(`${file} does not match its digest`);
    known.set(digest, slice);
    return { mediaType, digest, size: slice.size };
  };
  const config = await describe(Config, MEDIA.containerConfig, Config);
  const unpacked = (await layout.read(rootfsSchema, Config)).rootfs.diff_ids;
  const layers = await mapAtOnce(1, Layers, (file, i) =>
    file.endsWith(".gz")
      ? describe(file, `${MEDIA.containerLayer}+gzip`, file)
      : describe(file, MEDIA.containerLayer, unpacked[i]),
  );
  const root = await imageStore.cache.blobs.json(MEDIA.manifest, {
    schemaVersion: 2,
    mediaType: MEDIA.manifest,
    config,
    layers,
  });
  known.set(root.digest, imageStore.cache.blobs.slice(root));
  return { root, get };
}
