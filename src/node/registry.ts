import { stringify } from "smol-toml";
import { basic } from "../image/http.ts";
import type { ClusterImage, Layer } from "../image/image.ts";
import { mirrorsOf, original, originOf } from "../image/origins.ts";
import { REGISTRY_USER } from "../pki/registry.ts";
import { fullReference } from "../spec/reference.ts";
import { ANY_REGISTRY, DEFAULT_REGISTRY, type Mirror } from "../spec/sources.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput } from "./input.ts";

// The images in the cluster's own registry, and where containerd looks for images.

export const REGISTRY_CA = `${CONFIG}/registry/ca.crt`;

/** A container image, as the cluster's registry holds it. */
export interface Seed {
  layer: Layer;
  /** The registry that pods name. */
  host: string;
  repository: string;
  tag: string | undefined;
}

/** Names from different registries must not collide, so each starts with its registry's name. */
function prefixOf(host: string): string {
  return host.replace(":", "-");
}

/** Those of every architecture, so that adding a node changes no control plane. */
export function seedsOf(image: Pick<ClusterImage, "variants">): Seed[] {
  const layers = new Map(image.variants.flatMap((variant) => variant.layers).map((layer) => [layer.digest, layer]));
  return [...layers.values()].flatMap((layer) => {
    if (!layer.container) return [];
    const { host, repository, tag } = fullReference(layer.container.reference);
    return [{ layer, host, repository: `${prefixOf(host)}/${repository}`, tag }];
  });
}

/** containerd reads these at each pull: it asks the cluster's registry, then the mirrors, then the registry itself. */
export function mirrorFiles({ cluster, keys, content, seededHosts = [] }: NodeInput): NodeFile[] {
  const registries = new Map(Object.entries(cluster.spec.registries ?? {}));
  const caPath = (host: string): string => `${CONFIG}/registries/${host}.crt`;
  const caOf = (host: string): { ca?: string } => (registries.get(host)?.caFile ? { ca: caPath(host) } : {});
  const urlOf = (place: Mirror): string => originOf(place, registries.get(place.host)?.plainHttp);
  const mirror = { capabilities: ["pull", "resolve"], override_path: true };

  const hostsFile = (host: string): NodeFile => {
    const mirrors = mirrorsOf(cluster.spec.registries, host);
    const password = seededHosts.includes(host) && keys.registry?.password;
    const own = password && {
      [`https://127.0.0.1:${cluster.spec.registry?.proxyPort}/v2/${prefixOf(host)}`]: {
        ...mirror,
        ca: REGISTRY_CA,
        header: { authorization: basic(REGISTRY_USER, password) },
      },
    };
    const others = mirrors.map((one) => [`${urlOf(one)}/v2${one.prefix}`, { ...mirror, ...caOf(one.host) }]);
    // With no server, containerd falls back on the registry in the image's name.
    const [folder, server] = host === ANY_REGISTRY ? [DEFAULT_REGISTRY] : [host, urlOf(original(host))];
    const text = stringify({ server, ...caOf(host), host: { ...own, ...Object.fromEntries(others) } });
    return file(`/etc/containerd/certs.d/${folder}/hosts.toml`, lines(text.trim()), own ? 0o600 : 0o644);
  };
  return [
    ...[...new Set([...registries.keys(), ...seededHosts])].sort().map(hostsFile),
    ...Object.entries(content.registries ?? {}).flatMap(([host, { ca }]) => (ca ? file(caPath(host), ca, 0o644) : [])),
  ];
}
