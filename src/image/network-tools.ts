import { basename, posix } from "node:path";
import { GarboardError } from "../errors.ts";
import type { TarEntry } from "../os/tar.ts";
import { filesInContainer } from "./container-content.ts";
import type { Component } from "./format.ts";
import { fetchDebian, type Workplace } from "./host-tools.ts";
import type { Variant } from "./image.ts";
import type { LayerContent } from "./writer.ts";

// The layers with the programs that the built-in pod network needs. Each brings its own loader and libraries, so it can
// be added to an image that was built without it.

export const NFTABLES = "nftables";
export const WIREGUARD = "wireguard";
export const PROXY_IMAGE = "kube-proxy-image";

const NFT = "usr/sbin/nft";
const PROGRAMS = { [NFTABLES]: [NFT], [WIREGUARD]: ["usr/bin/wg", "usr/bin/wireguard-go"] };

export type NetworkLayer = keyof typeof PROGRAMS;

/** Debian's packages. */
export const NETWORK_TOOLS = ["nftables", "wireguard-tools", "wireguard-go"];

type Binary = { name: string } & ({ file: string } | { content: Buffer });

export async function debianNetworkTools(
  place: Workplace,
): Promise<{ layers: Record<NetworkLayer, LayerContent>; components: Component[] }> {
  const debian = await fetchDebian(NETWORK_TOOLS, place);
  const layer = async (name: NetworkLayer): Promise<LayerContent> => {
    const files = [...PROGRAMS[name].map((file) => debian.path(file)), ...(await debian.loadedBy(PROGRAMS[name]))];
    const binaries = files.map((file) => ({ name: basename(file), file }));
    return layerOf(name, binaries);
  };
  return {
    layers: { [NFTABLES]: await layer(NFTABLES), [WIREGUARD]: await layer(WIREGUARD) },
    components: await Promise.all(NETWORK_TOOLS.map((name) => debian.component(name))),
  };
}

/** Every source's kube-proxy has an nft, so this needs no network. */
export async function nftOfKubeProxy({ layers, architecture }: Variant): Promise<LayerContent> {
  const proxy = layers.find(({ name }) => name === PROXY_IMAGE);
  const isWanted = (path: string): boolean => path === NFT || /(^|\/)(lib|ld-)[^/]*\.so[.\d]*$/.test(path);
  const found = proxy ? await filesInContainer(proxy, architecture, isWanted) : new Map<string, Buffer>();
  const byName = new Map([...found].map(([path, content]) => [posix.basename(path), content]));
  const binaries = new Map<string, Buffer>();
  // A binary names its loader and its libraries in plain text.
  const take = (name: string): void => {
    const content = byName.get(name);
    if (!content || binaries.has(name)) return;
    binaries.set(name, content);
    for (const other of content.toString("latin1").match(/(?<=[\0/])(lib|ld-)[\w.+-]+\.so[.\d]*(?=\0)/g) ?? [])
      take(other);
  };
  take("nft");
  return layerOf(
    NFTABLES,
    [...binaries].map(([name, content]) => ({ name, content })),
  );
}

function layerOf(name: NetworkLayer, binaries: Binary[]): LayerContent {
  const loader = binaries.find((binary) => binary.name.startsWith("ld-"))?.name;
  if (!loader) throw new GarboardError("bad-image", `found no program for the layer ${name}`);
  const launcher = (program: string): TarEntry => ({
    name: `opt/garboard/bin/${program}`,
    mode: 0o755,
    content: `#!/bin/sh
folder=\${0%/*}/../lib/${name}
exec "$folder/${loader}" --library-path "$folder" "$folder/${program}" "$@"
`,
  });
  const own = binaries.map((binary) => ({ ...binary, name: `opt/garboard/lib/${name}/${binary.name}`, mode: 0o755 }));
  return { name, entries: [...PROGRAMS[name].map((file) => launcher(basename(file))), ...own] };
}
