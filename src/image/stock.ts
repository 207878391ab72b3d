import { GarboardError } from "../errors.ts";
import { sha256, withScratch } from "../os/files.ts";
import { isSupported, MINORS, releaseOf } from "../spec/releases.ts";
import type { SourceSettings } from "../spec/sources.ts";
import { STOCK } from "./cache.ts";
import { OWN_ARCHITECTURE } from "./host-tools.ts";
import { type ClusterImage, openImage } from "./image.ts";
import { fetchPackages } from "./packages.ts";
import type { ImageStore } from "./store.ts";
import { fetchUpstream, newestPatch } from "./upstream.ts";
import { LayoutWriter, type VariantContent } from "./writer.ts";

export interface StockOptions extends Pick<SourceSettings, "source" | "architectures" | "versions"> {
  /** `1.34.3`, or `1.34` for its newest patch. */
  kubernetes: string;
  /** Also read every layer of a cached image, and build it again if one is damaged. */
  verify?: boolean;
  /**
   * A cached image of an earlier recipe will do if it has these layers, so that a new release of garboard changes no
   * running node. Default: only today's recipe will.
   */
  needs?: string[];
}

/** Raise this when the stock image's content changes. */
const RECIPE = 4;

/** The stock image for a version: from the cache, or built into it. */
export async function stockImage(imageStore: ImageStore, options: StockOptions): Promise<ClusterImage> {
  const { kubernetes, source = "packages", versions, needs, verify = false } = options;
  const { cache } = imageStore;
  const architectures = [
    ...new Set(options.architectures ?? [source === "packages" ? OWN_ARCHITECTURE : "amd64"]),
  ].sort();
  if (!isSupported(kubernetes)) {
    const hint = `use 1.${MINORS.oldest} to 1.${MINORS.newest}.`;
    throw new GarboardError("refused", `Kubernetes ${kubernetes} is not supported`, { hint });
  }
  if (source === "packages" && architectures.join() !== OWN_ARCHITECTURE) {
    throw new GarboardError("refused", `the packages source builds only for this machine's ${OWN_ARCHITECTURE}`, {
      hint: "use the source upstream.",
    });
  }
  const chosen = versions ? [sha256(JSON.stringify(versions)).slice(0, 8)] : [];
  const name = (version: string, recipe = RECIPE): string =>
    STOCK + [source, recipe, version, ...(source === "upstream" ? architectures : []), ...chosen].join("-");

  const isFloating = imageStore.options.refresh && kubernetes.split(".").length < 3;
  for (let recipe = RECIPE; recipe >= (needs ? 1 : RECIPE) && !isFloating; recipe--) {
    const image = await cache.open(name(kubernetes, recipe), verify);
    const has = (layer: string): boolean => !!image?.variants[0]?.layers.some((one) => one.name === layer);
    if (image && (needs ?? []).every(has)) return image;
  }

  const writer = new LayoutWriter(cache.folder, imageStore.options.signal);
  const version = source === "upstream" ? await newestPatch(imageStore, kubernetes) : kubernetes;
  const wanted = { ...releaseOf(version).versions, ...versions };
  const build = (architecture: string): Promise<VariantContent> =>
    withScratch(imageStore.options.cache, async (scratch) => {
      const place = { ...imageStore.options, architecture, scratch };
      imageStore.options.onStage(`fetching Kubernetes ${version} for ${architecture} from ${source}`);
      const content = await (source === "upstream"
        ? fetchUpstream(imageStore, version, wanted, place)
        : fetchPackages(version, place));
      imageStore.options.onStage(`packing the image for Kubernetes ${content.config.kubernetes}`);
      return { config: content.config, layers: await writer.layers(content) };
    });
  const variants: VariantContent[] = [];
  for (const architecture of architectures) {
    const key = ["upstream", RECIPE, version, wanted, architecture];
    variants.push(await (source === "upstream" ? cache.once(key, () => build(architecture)) : build(architecture)));
  }
  const image = await openImage(cache.folder, await writer.image(variants));
  for (const one of new Set([kubernetes, image.kubernetes])) await cache.name(name(one), image.root);
  return image;
}
