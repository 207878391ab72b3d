import { stringify } from "smol-toml";
import { basic } from "../image/http.ts";
import type { ClusterImage, Layer } from "../image/image.ts";
import { mirrorsOf, original, originOf } from "../image/origins.ts";
import { toYaml } from "../kube/yaml.ts";
import { REGISTRY_USER } from "../pki/registry.ts";
import { hostPort } from "../spec/addresses.ts";
import { ownRegistry } from "../spec/cluster.ts";
import { fullReference } from "../spec/reference.ts";
import { ANY_REGISTRY, DEFAULT_REGISTRY, type Mirror } from "../spec/sources.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput } from "./input.ts";
import { unitFile } from "./units.ts";

// The cluster's own registry, and where containerd looks for images.

const FOLDER = `${CONFIG}/registry`;
export const REGISTRY_CA = `${FOLDER}/ca.crt`;
const RUNNING = "/run/garboard-registry";

/** A container image, as the cluster's registry holds it. */
export interface Seed {
  layer: Layer;
  /** The registry that pods name. */
  host: string;
  repository: string;
  tag: string | undefined;
}

/** Names from different registries must not meet, so each starts with its registry's. */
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

export function registryFiles({ cluster, keys, node }: NodeInput): NodeFile[] {
  const registry = ownRegistry(cluster);
  if (!registry || !keys.registry) return [];
  const { ca, server, hash } = keys.registry;
  const trust = file(REGISTRY_CA, ca, 0o644, "proxy");
  if (node.role === "worker") return [trust];
  const config = {
    version: "0.1",
    log: { level: "warn", accesslog: { disabled: true } },
    // The copies on the control planes know nothing of each other, so a push to one would be lost.
    storage: {
      filesystem: { rootdirectory: "/var/lib/garboard-registry" },
      maintenance: { readonly: { enabled: true }, uploadpurging: { enabled: false } },
    },
    auth: { htpasswd: { realm: "garboard", path: `${RUNNING}/htpasswd` } },
    http: {
      addr: hostPort(node.nodeAddress, registry.port),
      tls: { certificate: `${RUNNING}/server.crt`, key: `${RUNNING}/server.key` },
    },
  };
  const own = {
    "config.yaml": toYaml(config),
    htpasswd: lines(`${REGISTRY_USER}:${hash}`),
    "server.crt": server.cert,
    "server.key": server.key,
  };
  const paths = Object.keys(own).map((name) => `${FOLDER}/${name}`);
  return [
    trust,
    ...Object.entries(own).map(([name, content]) => file(`${FOLDER}/${name}`, content, 0o600, "registry")),
    unitFile("registry", {
      description: "The cluster's registry",
      after: [],
      service: [
        "User=nobody",
        "NoNewPrivileges=yes",
        "RuntimeDirectory=garboard-registry",
        "RuntimeDirectoryMode=0700",
        "Environment=GODEBUG=netdns=go",
        `ExecStartPre=+/usr/bin/install -o nobody -m 400 ${paths.join(" ")} ${RUNNING}`,
        `ExecStart=/opt/garboard/bin/docker-registry serve ${RUNNING}/config.yaml`,
      ],
    }),
  ];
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
