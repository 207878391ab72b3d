import { GarboardError, hasCode, type Location } from "../errors.ts";
import { sha256, withScratch } from "../os/files.ts";
import { inBackground, together } from "../os/parallel.ts";
import { withProgress } from "../os/progress.ts";
import type { Extra } from "../spec/platform.ts";
import { isSupported, MINORS, releaseOf } from "../spec/releases.ts";
import { DEFAULT_SOURCE, type Source, type SourceSettings } from "../spec/sources.ts";
import { STOCK } from "./cache.ts";
import { requireOffered, withExtras } from "./extras.ts";
import { OWN_ARCHITECTURE } from "./host-tools.ts";
import { type ClusterImage, openImage } from "./image.ts";
import { debianNetworkTools } from "./network-tools.ts";
import { debianNodejs } from "./nodejs.ts";
import { fetchPackages } from "./packages.ts";
import type { ImageStore } from "./store.ts";
import { supplementKey } from "./supplements.ts";
import { fetchUpstream } from "./upstream.ts";
import { newestPatch } from "./upstream-catalog.ts";
import { LayoutWriter, type VariantContent } from "./writer.ts";

export interface StockOptions extends Pick<SourceSettings, "source" | "architectures" | "versions"> {
  /** `1.34.3`, or `1.34` for its newest patch. */
  kubernetes: string;
  /** Default: ingress from `packages`, and none from `upstream`, which would need other sites for them. */
  extras?: readonly Extra[] | undefined;
  /** Also read every layer of a cached image, and build it again if one is damaged. */
  verify?: boolean;
  /** A cached image of an earlier recipe will do, so that a new release of garboard restarts nothing in a cluster. */
  acceptsEarlier?: boolean;
  /** Where a file asks for it. */
  at?: Location | undefined;
  /** Other work that fills the cache, to be done beside a build. If it fails, whoever needs its result tries again. */
  alongside?: ((signal: AbortSignal) => Promise<unknown>) | undefined;
}

/** Raise this when the stock image's content changes. */
const RECIPE = 6;
/** The first release's. */
const OLDEST_RECIPE = 3;

const WITHOUT_ROUTE = [
  "the upstream source downloads from dl.k8s.io, github.com, get.helm.sh and registry.k8s.io. Check HTTPS_PROXY, or name",
  "stand-ins in `mirrors` and `registries` (--mirror). Or name an `image` that was built elsewhere. Or set",
  "`source: packages` (--source), which needs only conda-forge and Debian, and has no supported Kubernetes.",
].join(" ");

/** The source of a stock image, or of the one that a recipe started from. */
export function sourceOfImage({ variants: [variant] }: Pick<ClusterImage, "variants">): Source | undefined {
  const has = (component: string): boolean => !!variant?.components.some(({ name }) => name === component);
  return has("kubernetes-server") ? "packages" : has("kubeadm") ? "upstream" : undefined;
}

/** The stock image for a version: from the cache, or built into it. */
export function stockImage(imageStore: ImageStore, options: StockOptions): Promise<ClusterImage> {
  const { source = DEFAULT_SOURCE, extras = source === "packages" ? ["ingress"] : [], verify = false } = options;
  const build = async (): Promise<ClusterImage> => {
    requireOffered(source, extras, options.at);
    const {
      cache,
      options: { refresh },
    } = imageStore;
    const stock = await findOrBuild(imageStore, options);
    const key = ["refreshed", stock.digest];
    const refreshed = await (refresh ? cache.keep(key, Date.now()) : cache.recall<number>(key));
    return { ...(await withExtras(imageStore, stock, source, extras, verify)), refreshed };
  };
  return build().catch((error: unknown) => {
    imageStore.options.signal.throwIfAborted();
    if (!(error instanceof GarboardError)) throw error;
    const { code, message, log, at = options.at } = error;
    // A filtering proxy answers with a status of its own, for which there is no better hint.
    const isCutOff = hasCode(error, "unreachable") || (code === "download" && !error.hint);
    throw new GarboardError(code, message, { at, log, hint: isCutOff ? WITHOUT_ROUTE : error.hint });
  });
}

async function findOrBuild(imageStore: ImageStore, options: StockOptions): Promise<ClusterImage> {
  const { kubernetes, source = DEFAULT_SOURCE, versions, acceptsEarlier, verify = false } = options;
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
  if (source === "packages" && versions) {
    throw new GarboardError("refused", "only the upstream source has a choice of versions", {
      hint: "use that source, or take `versions` out.",
    });
  }
  const chosen = versions ? [sha256(JSON.stringify(versions)).slice(0, 8)] : [];
  const name = (version: string, recipe = RECIPE): string =>
    STOCK + [source, recipe, version, ...(source === "upstream" ? architectures : []), ...chosen].join("-");

  const { refresh } = imageStore.options;
  for (let recipe = RECIPE; recipe >= (acceptsEarlier ? OLDEST_RECIPE : RECIPE) && !refresh; recipe--) {
    const image = await cache.open(name(kubernetes, recipe), verify);
    if (image) return image;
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
      const [nodejs, network] = await together(debianNodejs(place), debianNetworkTools(place));
      const { components } = content.config;
      const others = network.components.filter((one) => !components.some((own) => own.name === one.name));
      const config = { ...content.config, components: [...components, nodejs.component, ...others] };
      const own = [nodejs.layer, ...Object.values(network.layers)];
      // These are compressed as the source's own layers are.
      const [zstd] = content.layers.flatMap((layer) => ("zstd" in layer && layer.zstd) || []);
      imageStore.options.onStage(`packing the image for Kubernetes ${config.kubernetes}`);
      const layers = await withProgress(place.onProgress, "compressing layers", (report) =>
        writer.layers({ config, layers: [...content.layers, ...own.map((one) => ({ ...one, zstd }))] }, report),
      );
      for (const [i, layer] of own.entries())
        await cache.keep(supplementKey(layer.name, architecture), layers[content.layers.length + i]);
      return { config, layers };
    });
  const variants: VariantContent[] = [];
  await inBackground(options.alongside, imageStore.options.signal, async () => {
    for (const architecture of architectures) {
      const key = ["upstream", RECIPE, version, wanted, architecture];
      variants.push(
        await (source === "upstream" ? cache.once(key, () => build(architecture), refresh) : build(architecture)),
      );
    }
  });
  const built = await openImage(cache.folder, await writer.image(variants));
  // Clusters may run this patch already, and their plans must not change because Debian has newer packages.
  const image = (refresh ? undefined : await cache.open(name(built.kubernetes), verify)) ?? built;
  for (const one of new Set([kubernetes, image.kubernetes])) await cache.name(name(one), image.root);
  return image;
}
