import { basename } from "node:path";
import { GarboardError } from "../errors.ts";
import { asset } from "../os/files.ts";
import type { TarEntry } from "../os/tar.ts";
import { type DebianCacheOptions, unpackedPackages } from "./debian-cache.ts";
import { DebianTree, type Platform } from "./debian-tree.ts";
import type { LayerContent } from "./writer.ts";

// The binaries that garboard itself needs on hosts. Every source takes them from Debian 13.

export const HOST_TOOLS = ["haproxy", "iptables", "busybox-static", "zstd", "keepalived", "docker-registry"];

const PLATFORMS: Record<string, Platform> = {
  amd64: { architecture: "amd64", triplet: "x86_64-linux-gnu", loader: "/lib64/ld-linux-x86-64.so.2" },
  arm64: { architecture: "arm64", triplet: "aarch64-linux-gnu", loader: "/lib/ld-linux-aarch64.so.1" },
};

export const OWN_ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;

const HAPROXY = "usr/sbin/haproxy";
const KEEPALIVED = "usr/sbin/keepalived";
const REGISTRY = "usr/bin/docker-registry";
const ZSTD = "usr/bin/zstd";
export const XTABLES = "usr/sbin/xtables-nft-multi";
export const BUSYBOX = "usr/bin/busybox";
export const IPTABLES = ["iptables", "ip6tables"].flatMap((name) => [name, `${name}-save`, `${name}-restore`]);

export interface Workplace extends DebianCacheOptions {
  scratch: string;
}

export async function fetchDebian(packages: string[], place: Workplace): Promise<DebianTree> {
  const platform = PLATFORMS[place.architecture];
  if (process.platform !== "linux" || !platform) {
    throw new GarboardError("refused", "a stock image is built on Linux, for amd64 or arm64", {
      hint: "run `garboard image build` on such a machine, and name its result in `image` or `from`.",
    });
  }
  return new DebianTree(await unpackedPackages(packages, place), place.scratch, platform);
}

/** The base layer also gets the libraries of `others`, binaries that the source takes from the same tree. */
export async function toolLayers(debian: DebianTree, others: string[]): Promise<LayerContent[]> {
  const extensions = await debian.iptablesExtensions();
  const base: TarEntry[] = [
    ...(await debian.hostLibraries([...others, HAPROXY, ZSTD, XTABLES, ...extensions])),
    // All of them: iptables cannot list a table in which any rule uses a match that it lacks.
    ...extensions.map((file) => ({ name: `opt/garboard/lib/xtables/${basename(file)}`, file: debian.path(file) })),
    ...(await debian.forHost([XTABLES], "opt/garboard/lib")),
    ...IPTABLES.map((name) => ({ name: `opt/garboard/bin/${name}`, content: asset("image/iptables.sh"), mode: 0o755 })),
    ...(await debian.forHost([HAPROXY, ZSTD], "opt/garboard/bin")),
    { name: "opt/garboard/bin/busybox", file: debian.path(BUSYBOX), mode: 0o755 },
  ];
  const optional = async (name: string, binary: string): Promise<LayerContent> => {
    const entries = [
      ...(await debian.hostLibraries([binary])),
      ...(await debian.forHost([binary], "opt/garboard/bin")),
    ];
    return {
      name,
      entries: entries.filter((own) => !base.some((entry) => entry.name === own.name)),
      controlPlaneOnly: true,
    };
  };
  return [
    { name: "base", entries: base },
    await optional("keepalived", KEEPALIVED),
    await optional("registry", REGISTRY),
  ];
}

export const HELM = "opt/garboard/bin/helm";

/** It stays in gzip, so that a build can unpack it to render charts. */
export function helmLayer(file: string): LayerContent {
  return { name: "helm", controlPlaneOnly: true, entries: [{ name: HELM, file, mode: 0o755 }] };
}
