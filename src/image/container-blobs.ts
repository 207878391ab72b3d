import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { type FileSlice, readSlice } from "../os/files.ts";
import {
  type Descriptor,
  INDEX_TYPES,
  indexSchema,
  LARGEST_DOCUMENT,
  MANIFEST_TYPES,
  manifestSchema,
  parseJson,
} from "./format.ts";

// Selects the blobs of a container image that one architecture needs.

/** A container image in a registry or in files. `get` returns a blob only once it has matched its digest. */
export interface Source {
  root: Descriptor;
  get(descriptor: Descriptor): Promise<FileSlice>;
}

const platformSchema = z.object({ architecture: z.string(), os: z.string() });
export const isIndex = ({ mediaType }: Descriptor): boolean => INDEX_TYPES.includes(mediaType);
export const isManifest = ({ mediaType }: Descriptor): boolean => MANIFEST_TYPES.includes(mediaType);

async function read<T>(source: Source, schema: z.ZodType<T>, descriptor: Descriptor, name: string): Promise<T> {
  if (descriptor.size > LARGEST_DOCUMENT)
    throw new GarboardError("bad-image", `a manifest of ${name} is larger than 4 MiB`);
  return parseJson(schema, await readSlice(await source.get(descriptor)), name);
}

/** The blobs that one architecture needs, from the top down; or none if the image lacks it. */
export async function blobsFor(
  source: Source,
  top: Descriptor,
  architecture: string,
  name: string,
): Promise<Descriptor[]> {
  const fits = (platform: Descriptor["platform"]): boolean =>
    !platform || (platform.os === "linux" && platform.architecture === architecture);
  if (isIndex(top)) {
    const { manifests } = await read(source, indexSchema, top, name);
    const candidates = manifests.filter(({ platform }) => fits(platform));
    // A variant such as amd64/v3 runs on only some processors.
    const baseline = candidates.filter(({ platform }) => /^(v1|v8|)$/.test(platform?.variant ?? ""));
    // An import needs every manifest for its platform, and an index may have one for gzip and one for zstd.
    const blobs: Descriptor[] = [];
    for (const child of baseline.length > 0 ? baseline : candidates.slice(0, 1))
      blobs.push(...(await blobsFor(source, child, architecture, name)));
    return blobs.length > 0 ? [top, ...blobs] : [];
  }
  const hint = "if it is a very old one, push it again with a current tool.";
  if (!isManifest(top))
    throw new GarboardError("bad-image", `${name} is ${top.mediaType}, not a container image`, { hint });
  const { config, layers } = await read(source, manifestSchema, top, name);
  if (!/(oci|docker\.container)\.image\.(config\.)?v1/.test(config.mediaType)) return [];
  return fits(await read(source, platformSchema, config, name)) ? [top, config, ...layers] : [];
}
