import { GarboardError, hasCode, messageOf } from "../errors.ts";
import { withScratch } from "../os/files.ts";
import { attempt } from "../os/process.ts";
import type { Descriptor } from "./format.ts";
import { OWN_ARCHITECTURE, type Workplace } from "./host-tools.ts";
import type { ClusterImage, Layer, Variant } from "./image.ts";
import { debianNetworkTools, NFTABLES, nftOfKubeProxy, PROXY_IMAGE, WIREGUARD } from "./network-tools.ts";
import { debianNodejs, NODEJS, ownNodejsLayer } from "./nodejs.ts";
import type { ImageStore } from "./store.ts";
import { type LayerContent, LayoutWriter } from "./writer.ts";

// Layers that garboard's own programs need on hosts, and that it adds to an image from before they existed.

type Maker = (place: Workplace, variant: Variant) => Promise<LayerContent>;

const nodejsOfDebian: Maker = async (place) => (await debianNodejs(place)).layer;
const nftOfDebian: Maker = async (place) => (await debianNetworkTools(place)).layers[NFTABLES];
const nftOfImage: Maker = (_, variant) => nftOfKubeProxy(variant);
const wireguardOfDebian: Maker = async (place) => (await debianNetworkTools(place)).layers[WIREGUARD];

/** `makers` are tried in order. */
const SUPPLEMENTS = {
  [NODEJS]: {
    label: "Node.js",
    makers: ({ architecture }: Variant): Maker[] =>
      process.platform === "linux" && architecture === OWN_ARCHITECTURE
        ? [ownNodejsLayer, nodejsOfDebian]
        : [nodejsOfDebian],
  },
  [NFTABLES]: {
    label: "nft",
    // The packages source gave kube-proxy Debian 13's. Upstream's is older, and crashes on sets that a newer one has made.
    makers: ({ components }: Variant): Maker[] =>
      components.some(({ name }) => name === "nftables") ? [nftOfImage, nftOfDebian] : [nftOfDebian, nftOfImage],
  },
  [WIREGUARD]: { label: "WireGuard", makers: (): Maker[] => [wireguardOfDebian] },
};

export type Supplement = keyof typeof SUPPLEMENTS;

export function canBeSupplement(layer: string): boolean {
  return Object.hasOwn(SUPPLEMENTS, layer);
}

/** Under this key the cache has the layer that was last built. */
export function supplementKey(name: string, architecture: string): unknown {
  return [name, architecture];
}

/** Those of `names` that some variant lacks. */
export function lackedBy(variants: readonly Variant[], names: Supplement[]): Supplement[] {
  return names.filter((name) => variants.some(({ layers }) => !layers.some((layer) => layer.name === name)));
}

export function labelOf(name: Supplement): string {
  return SUPPLEMENTS[name].label;
}

/** Adds those of the layers `names` that they lack to the variants for `architectures`. The image's digest stays. */
export async function supplementImage(
  imageStore: ImageStore,
  image: ClusterImage,
  names: Supplement[],
  architectures: string[],
): Promise<ClusterImage> {
  const variants: Variant[] = [];
  for (const variant of image.variants) {
    const layers = [...variant.layers];
    for (const name of architectures.includes(variant.architecture) ? lackedBy([variant], names) : [])
      layers.push(await supplement(imageStore, name, variant));
    variants.push({ ...variant, layers });
  }
  return { ...image, variants };
}

async function supplement(imageStore: ImageStore, name: Supplement, variant: Variant): Promise<Layer> {
  const { cache } = imageStore;
  const shared = supplementKey(name, variant.architecture);
  // What may have been taken from one image must never reach the hosts of another.
  const isOwn = name === NFTABLES && !(await cache.recall(shared));
  const key = isOwn ? [shared, variant.layers.find((layer) => layer.name === PROXY_IMAGE)?.digest] : shared;
  const known = await cache.recall<Descriptor>(key);
  if (known) await cache.dropDamaged([known.digest]);
  const descriptor = await cache.once(key, () => build(imageStore, name, variant));
  return {
    name,
    digest: descriptor.digest,
    content: cache.blobs.slice(descriptor),
    compression: descriptor.mediaType.endsWith("+zstd") ? "zstd" : "gzip",
    controlPlaneOnly: false,
    isSupplement: true,
    descriptor,
  };
}

async function build({ cache, options }: ImageStore, name: Supplement, variant: Variant): Promise<Descriptor> {
  const { architecture } = variant;
  const { label, makers } = SUPPLEMENTS[name];
  options.onStage(`packing ${label} for ${architecture}, which the image lacks`);
  const failures: string[] = [];
  for (const make of makers(variant)) {
    try {
      const layer = await withScratch(options.cache, (scratch) => make({ ...options, architecture, scratch }, variant));
      const hasZstd = await attempt(["zstd", "--version"]).then(Boolean, () => false);
      return await new LayoutWriter(cache.folder, options.signal).files({ ...layer, ...(hasZstd && { zstd: "zstd" }) });
    } catch (error) {
      options.signal.throwIfAborted();
      if (hasCode(error, "disk-full")) throw error;
      failures.push(messageOf(error));
    }
  }
  throw new GarboardError("bad-image", `the image has no ${label} for ${architecture}, and none could be added`, {
    log: failures.join("\n"),
    hint: `build the image again with this release's \`garboard image build\`, or run garboard on Linux for ${architecture}, with zstd and mmdebstrap.`,
  });
}
