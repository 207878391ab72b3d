import { type Addon, addonBytes } from "../addons/addon.ts";
import { type GroupInput, stampsOf } from "../cluster/plan/enrolled.ts";
import { wantedSystemObjects } from "../cluster/system-objects/digests.ts";
import type { Layer, Variant } from "../image/image.ts";
import { NODEJS } from "../image/nodejs.ts";
import { makeNodeConfig, type NodeConfig } from "../node/config.ts";
import { contentOf, type HostProfile, lines } from "../node/input.ts";
import { seedsOf } from "../node/registry.ts";
import { asset, sha256 } from "../os/files.ts";
import type { TarEntry } from "../os/tar.ts";
import { trustBundle } from "../pki/keys.ts";
import { type Group, ownRegistry } from "../spec/cluster.ts";
import { holdsKeys, runsApiServer } from "../spec/roles.ts";
import { type About, BUNDLE_FORMAT, formatMode } from "./about.ts";
import { seal } from "./damage.ts";
import { disclose, loginsOf } from "./disclosure.ts";
import { ENROLMENT, type Enrolment, LOGINS, PROGRAM } from "./enrolment.ts";
import type { Programs } from "./program.ts";
import type { Ticket } from "./tokens.ts";

// docs/bundles.md describes the archive.

export interface ArchiveInput extends GroupInput {
  ticket: Ticket;
  token: string;
  addons: Addon[];
  programs: Programs;
  /** For a thin bundle: where the cluster image's layout is served. */
  url: string | undefined;
  isUserData: boolean;
}

export interface Archive {
  about: About;
  entries: TarEntry[];
  /** The files that the machine gets from the cluster, by name. */
  withheld: Record<string, Buffer>;
}

type Files = Record<string, string | Buffer>;

/** What `uname -m` prints. */
const MACHINES: Record<string, string> = { amd64: "x86_64", arm64: "aarch64" };

/** Pure. */
export function makeArchive(input: ArchiveInput): Archive {
  const { group, programs, url, isUserData } = input;
  const logins = { [LOGINS]: Buffer.from(JSON.stringify(loginsOf(input))) };
  const program = { [PROGRAM]: programs.archive };
  const withheld = { ...(!holdsKeys(group) && logins), ...(isUserData && program) };
  const userFiles = pathsOf(group).map((path) => [path, contentOf(input.content, path)] as const);
  const addons = runsApiServer(group) ? input.addons : [];
  const configs = sampleConfigs(input);
  const layers = layersOf(input, configs);
  const about = describe(input, configs, layers, addons);

  const files: Files = {
    "bundle.json": JSON.stringify(about, null, 2),
    [ENROLMENT]: JSON.stringify(enrolmentOf(input, digests(userFiles), digests(Object.entries(withheld)))),
    ...(holdsKeys(group) && logins),
    ...(isUserData ? { "fetch-program.cjs": programs.fetcher } : program),
    ...(url && { url: lines(url), "download.sh": asset("enrol/download.sh") }),
    "common.sh": asset("steps/common.sh"),
    runtimes: lines(...input.variants.map(runtimeLine)),
    ...Object.fromEntries(userFiles.map(([, content]) => [`files/${sha256(content)}`, content])),
    ...Object.fromEntries(addons.map((addon) => [`addons/${addon.name}.json`, addonBytes(addon)])),
  };
  // A layer that garboard added to the image is not in the archive that the user serves.
  const carried = layers.filter(({ isSupplement }) => !url || isSupplement);
  return { about, entries: entriesOf(files, carried), withheld };
}

function pathsOf({ files, scripts }: Group): string[] {
  return [
    ...files.flatMap(({ from }) => from ?? []),
    ...Object.values(scripts).flatMap((script) => (typeof script === "object" ? script.file : [])),
  ];
}

function digests(files: (readonly [string, Buffer])[]): Record<string, string> {
  return Object.fromEntries(files.map(([name, content]) => [name, sha256(content)]));
}

function hexOf({ digest }: Layer): string {
  return digest.slice("sha256:".length);
}

function enrolmentOf(input: ArchiveInput, files: Enrolment["files"], withheld: Record<string, string>): Enrolment {
  const { cluster, clusterId, keys, controlPlanes, ticket, token, seededHosts = [] } = input;
  const wanted = wantedSystemObjects({ ...input, variant: input.variants[0] as Variant });
  const { id: tokenId, created, expires } = ticket;
  const addresses = controlPlanes.map(({ nodeAddress }) => nodeAddress);
  return {
    ...disclose(input),
    access: {
      tokenId,
      token,
      created,
      expires,
      ca: trustBundle(keys),
      addresses,
      port: cluster.spec.api.port,
      withheld,
    },
    clusterId,
    controlPlanes: controlPlanes.map(({ name, role, nodeAddress, publicAddress }) => ({
      name,
      role,
      nodeAddress,
      publicAddress,
    })),
    seededHosts: [...seededHosts],
    files,
    has: { kubeProxy: wanted["kube-proxy"] !== undefined, dns: wanted.coredns !== undefined },
    stamps: stampsOf(input),
  };
}

/** For bootstrap.sh: the layer that has Node.js, its compression, and the layer that has zstd. */
function runtimeLine({ architecture, layers }: Variant): string {
  const [nodejs, base] = [NODEJS, "base"].map((name) => layers.find((layer) => layer.name === name));
  return [MACHINES[architecture], nodejs && hexOf(nodejs), nodejs?.compression, base && hexOf(base)].join(" ");
}

/**
 * What a made-up machine of each architecture and package format would hold. That gives the layers to carry, and
 * refuses now what every machine would refuse later.
 */
function sampleConfigs(input: ArchiveInput): NodeConfig[] {
  const { group, controlPlanes } = input;
  const node = { name: group.name, role: group.role, nodeAddress: controlPlanes[0]?.nodeAddress ?? "" };
  const profileOf = (id: string): HostProfile => ({
    os: { id, like: [], version: "", name: "" },
    ...{
      container: false,
      canRaiseLimits: true,
      networkManager: false,
      cgroup: { version: 2 },
      cpus: 2,
      memory: 2 ** 32,
    },
    ...{ nameservers: [node.nodeAddress], upstreamNameservers: [], addresses: [] },
  });
  return input.variants.flatMap((variant) =>
    ["debian", "rhel"].map((id) =>
      makeNodeConfig({ ...input, variant, node, settings: group, profile: profileOf(id), enrolledIn: group.name }),
    ),
  );
}

function layersOf(input: ArchiveInput, configs: NodeConfig[]): Layer[] {
  const seeds = ownRegistry(input.cluster) && runsApiServer(input.group) ? seedsOf(input) : [];
  const all = [...configs.flatMap(({ layers }) => layers), ...seeds.map(({ layer }) => layer)];
  return [...new Map(all.map((layer) => [layer.digest, layer])).values()];
}

function describe(input: ArchiveInput, configs: NodeConfig[], layers: Layer[], addons: Addon[]): About {
  const modes = new Map(configs.flatMap(({ files }) => files).map(({ path, mode }) => [path, formatMode(mode)]));
  return {
    format: BUNDLE_FORMAT,
    ...input.ticket,
    cluster: input.cluster.metadata.name,
    role: input.group.role,
    kubernetes: input.variants[0]?.kubernetes ?? "",
    architectures: input.variants.map(({ architecture }) => architecture),
    isThin: input.url !== undefined,
    files: [...modes].sort().map(([path, mode]) => ({ path, mode })),
    layers: layers.map(({ name, digest, content }) => ({ name, digest, bytes: content.size })),
    addons: addons.map(({ name }) => name),
  };
}

/** bootstrap.sh holds its own digest and pins SHA256SUMS, which pins the rest. */
function entriesOf(small: Files, layers: Layer[]): TarEntry[] {
  const files = Object.entries(small).map(([name, content]) => ({ name, content, mode: 0o600 }));
  const named = [
    ...files.map(({ name, content }) => ({ name, hex: sha256(content) })),
    ...layers.map((layer) => ({ name: `blobs/${hexOf(layer)}`, hex: hexOf(layer) })),
  ];
  // Sorted by name, so that a machine with user data can make SHA256SUMS again.
  const sums = lines(...named.sort((a, b) => (a.name < b.name ? -1 : 1)).map(({ name, hex }) => `${hex}  ${name}`));
  return [
    { name: "bootstrap.sh", content: seal(asset("enrol/bootstrap.sh").replace("@SUMS@", sha256(sums))), mode: 0o755 },
    { name: "SHA256SUMS", content: sums },
    ...files,
    ...layers.map((layer) => ({ name: `blobs/${hexOf(layer)}`, slice: layer.content })),
  ];
}
