import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { GarboardError, hasCode, type Location } from "../errors.ts";
import { dig } from "../os/data.ts";
import { withScratch } from "../os/files.ts";
import { EXTRAS, type Extra, WITHOUT_METRICS } from "../spec/platform.ts";
import { extraVersions } from "../spec/releases.ts";
import type { Source } from "../spec/sources.ts";
import { STOCK } from "./cache.ts";
import { ADDED, type Component, type Descriptor, digestOfBytes, EXTRA_LAYERS, GATEWAY_API, MEDIA } from "./format.ts";
import { fetchDebian } from "./host-tools.ts";
import { type ClusterImage, openImage, type Variant } from "./image.ts";
import { DEBIAN, installConda } from "./packages.ts";
import type { ImageStore } from "./store.ts";
import { fetchImage } from "./upstream.ts";
import { extraImages, gatewayApiUrl } from "./upstream-catalog.ts";
import { LayoutWriter, named, type VariantContent } from "./writer.ts";

// The layers for `platform.ingress` and `platform.metrics`. They are laid over the stock image, so that asking for one
// changes no other layer. A cluster sees only those that it asks for.

const NEEDED_BY: Record<string, Extra> = {
  [EXTRA_LAYERS.traefik]: "ingress",
  [EXTRA_LAYERS.gatewayApi]: "ingress",
  [EXTRA_LAYERS.metricsServer]: "metrics",
};

const LARGEST_CRDS = 16 << 20;

export function isExtraLayer({ name }: { name: string }): boolean {
  return Object.hasOwn(NEEDED_BY, name);
}

/** The image without the layers of other extras than these. Its digest stays. */
export function onlyExtras(image: ClusterImage, extras: readonly Extra[]): ClusterImage {
  const trim = (variant: Variant): Variant => ({
    ...variant,
    layers: variant.layers.filter((layer) => !isExtraLayer(layer) || extras.includes(NEEDED_BY[layer.name] as Extra)),
  });
  return { ...image, variants: image.variants.map(trim) };
}

export function requireOffered(source: Source, extras: readonly Extra[], at: Location | undefined): void {
  if (source === "upstream" || !extras.includes("metrics")) return;
  throw new GarboardError("refused", WITHOUT_METRICS.message, { at, hint: WITHOUT_METRICS.hint });
}

interface Fetched {
  layer: Descriptor;
  component: Component;
}

/** A stock image keeps the releases that it was first given, so that a new garboard changes no running cluster. */
export async function withExtras(
  imageStore: ImageStore,
  stock: ClusterImage,
  source: Source,
  wanted: readonly Extra[],
  verify: boolean,
): Promise<ClusterImage> {
  const extras = EXTRAS.filter((extra) => wanted.includes(extra));
  if (extras.length === 0) return stock;
  const { cache, options } = imageStore;
  const key = ["extras", stock.digest, extras];
  const root = options.refresh ? undefined : await cache.recall<Descriptor>(key);
  const known = root && (await cache.openRoot(root, false));
  const own = [...(known?.blobs.keys() ?? [])].filter((digest) => !stock.blobs.has(digest));
  if (known && !(verify && (await cache.dropDamaged(own)) > 0)) return known;

  const variants: VariantContent[] = [];
  for (const { layers, ...config } of stock.variants) {
    const added = await (source === "upstream"
      ? fromUpstream(imageStore, config, extras)
      : Promise.all([packagedTraefik(imageStore, config)]));
    variants.push({
      config: { ...config, components: [...config.components, ...added.map(({ component }) => component)] },
      layers: [...layers.map(({ descriptor }) => descriptor), ...added.map(({ layer }) => layer)],
    });
  }
  const built = await cache.keep(key, await new LayoutWriter(cache.folder, options.signal).image(variants));
  // Blobs that no named image has are swept from the cache.
  const architectures = stock.variants.map(({ architecture }) => architecture);
  await cache.name(STOCK + [source, stock.kubernetes, ...architectures, "with", ...extras].join("-"), built);
  return openImage(cache.folder, built);
}

type Target = Pick<Variant, "kubernetes" | "architecture">;

async function fromUpstream(imageStore: ImageStore, target: Target, extras: Extra[]): Promise<Fetched[]> {
  const { gatewayApi } = extraVersions(target.kubernetes);
  const images = extraImages(target.kubernetes);
  const pulls = extras.map(async (extra) => {
    const { layer, component } = await fetchImage(imageStore, images[extra], target.architecture).catch(
      (error: unknown) => {
        if (!hasCode(error, "unreachable", "not-found", "download")) throw error;
        const [registry] = images[extra].repository.split("/");
        const hint = `name a mirror of ${registry} in \`registries\` (--mirror), or do without \`platform.${extra}\`.`;
        throw new GarboardError("refused", `could not get the image for ${extra}: ${(error as Error).message}`, {
          hint,
        });
      },
    );
    return { layer, component: { ...component, name: component.name.slice(ADDED.image.length) } };
  });
  const fetched = await Promise.all(pulls);
  return extras.includes("ingress") && gatewayApi ? [...fetched, await gatewayCrds(imageStore, gatewayApi)] : fetched;
}

function gatewayCrds(imageStore: ImageStore, version: string): Promise<Fetched> {
  const url = gatewayApiUrl(version);
  const fetch = async (): Promise<Fetched> => {
    const bytes = await imageStore.read(url, LARGEST_CRDS);
    const documents = parseAllDocuments(String(bytes));
    // The release also has an admission policy, which would refuse the user's own choice of CRDs.
    const objects = documents.map((one) => one.toJS()).filter((one) => dig(one, "kind") === "CustomResourceDefinition");
    if (objects.length === 0 || documents.some(({ errors }) => errors.length > 0)) {
      throw new GarboardError("bad-image", `${url} is no list of CRDs`, { hint: "check the mirror's copy of it." });
    }
    // Only `platform.ingress` enables it.
    const settings = { namespace: "kube-system", needs: [], wait: true, timeout: "10m", enabled: false, values: [] };
    const addon = Buffer.from(JSON.stringify({ name: GATEWAY_API, version, ...settings, objects }));
    return {
      layer: named(await imageStore.cache.blobs.bytes(MEDIA.addon, addon), { name: EXTRA_LAYERS.gatewayApi }),
      component: { name: "gateway-api", version, source: url, digest: digestOfBytes(bytes) },
    };
  };
  return imageStore.cache.once(["CRDs", url], fetch, imageStore.options.refresh);
}

/** One layer serves every version of Kubernetes. */
function packagedTraefik({ cache, options }: ImageStore, { kubernetes, architecture }: Target): Promise<Fetched> {
  const version = extraVersions(kubernetes).packagedTraefik;
  const build = async (scratch: string): Promise<Fetched> => {
    options.onStage(`fetching Traefik ${version} from conda-forge`);
    const conda = join(scratch, "conda");
    const [component] = await installConda(`Traefik ${version}`, [`traefik=${version}`], conda, options);
    const debian = await fetchDebian(DEBIAN, { ...options, architecture, scratch });
    const layer = await new LayoutWriter(cache.folder, options.signal).assembled(
      {
        name: EXTRA_LAYERS.traefik,
        // It loads no library, yet starts through the dynamic loader.
        entries: [debian.loader(), { name: "traefik", file: join(conda, "bin/traefik"), mode: 0o755 }],
        container: { reference: `localhost/garboard/traefik:v${version}`, entrypoint: ["/traefik"] },
        zstd: join(conda, "bin/zstd"),
      },
      architecture,
    );
    return { layer: named(layer, { name: EXTRA_LAYERS.traefik }), component: component as Component };
  };
  return cache.once(["traefik", version, architecture], () => withScratch(options.cache, build));
}
