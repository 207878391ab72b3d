import { readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { GarboardError } from "../errors.ts";
import { asset, readJson } from "../os/files.ts";
import { together } from "../os/parallel.ts";
import { attempt, exec, lastLines } from "../os/process.ts";
import { withProgress } from "../os/progress.ts";
import type { TarEntry } from "../os/tar.ts";
import type { DebianTree } from "./debian-tree.ts";
import type { Component } from "./format.ts";
import {
  BUSYBOX,
  fetchDebian,
  HOST_TOOLS,
  helmLayer,
  IPTABLES,
  toolLayers,
  type Workplace,
  XTABLES,
} from "./host-tools.ts";
import type { LayerContent, VariantContent } from "./writer.ts";

// The `packages` source: Kubernetes, CoreDNS and Helm from conda-forge, the rest from Debian 13.

/** A small image with a shell and the usual tools. Every node has it, for trying a cluster with no registry. */
const BUSYBOX_IMAGE = "localhost/garboard/busybox:1";

export const DEBIAN = [
  ...["containerd", "runc", "containernetworking-plugins", "etcd-server", "etcd-client"],
  ...["nftables", "conntrack", "catatonit", "netbase", ...HOST_TOOLS],
];

const RUNTIME = ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr", "usr/sbin/runc"];
const CNI = ["bridge", "host-local", "loopback", "portmap"].map((name) => `usr/lib/cni/${name}`);
const ETCD_CLIENTS = ["usr/bin/etcdctl", "usr/bin/etcdutl"];
const ETCD = "usr/bin/etcd";

export async function fetchPackages(kubernetes: string, place: Workplace): Promise<VariantContent> {
  const conda = join(place.scratch, "conda");
  const packages = [
    `kubernetes-server=${kubernetes}`,
    `kubernetes-client=${kubernetes}`,
    "kubernetes-helm=4",
    "coredns",
  ];
  const [debian, fromConda] = await together(
    fetchDebian(DEBIAN, place),
    installConda(`Kubernetes ${kubernetes}`, packages, conda, place),
  );
  const components = [...fromConda, ...(await Promise.all(DEBIAN.map((name) => debian.component(name))))];
  const versionOf = (name: string): string =>
    /\d+\.\d+\.\d+/.exec(components.find((component) => component.name === name)?.version ?? "")?.[0] ?? "";

  const version = versionOf("kubernetes-server");
  const tags = { etcd: `${versionOf("etcd-server")}-0`, coredns: `v${versionOf("coredns")}` };
  const wanted = await exec([
    join(conda, "bin/kubeadm"),
    "config",
    "images",
    "list",
    `--kubernetes-version=v${version}`,
  ]);
  const reference = (name: string): string => {
    const own = wanted.split("\n").find((line) => line.includes(`/${name}:`)) ?? "";
    return name === "etcd" || name === "coredns" ? own.replace(/[^:]*$/, tags[name]) : own;
  };
  const binary = (name: string, folder = "usr/local/bin"): TarEntry => ({
    name: join(folder, name),
    file: join(conda, "bin", name),
    mode: 0o755,
  });

  const layers = [...(await hostLayers(debian, binary)), ...(await assembledImages(debian, binary, reference))];
  return {
    config: {
      architecture: place.architecture,
      os: "linux",
      kubernetes: version,
      components,
      kubeadm: { cluster: { dns: { imageTag: tags.coredns }, etcd: { local: { imageTag: tags.etcd } } } },
    },
    // Hosts get their zstd from the base layer, so that one stays in gzip.
    layers: [
      ...layers.map((layer) => (layer.name === "base" ? layer : { ...layer, zstd: join(conda, "bin/zstd") })),
      helmLayer(join(conda, "bin/helm")),
    ],
  };
}

/** Installs the packages, and zstd to compress them with. The first is the one that an error names. */
export async function installConda(
  what: string,
  packages: string[],
  prefix: string,
  { signal, onProgress }: Pick<Workplace, "signal" | "onProgress">,
): Promise<Component[]> {
  const names = packages.map((one) => one.replace(/=.*/, ""));
  const options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge", `--prefix=${prefix}`];
  const result = await withProgress(onProgress, `conda-forge's ${what}`, () =>
    attempt(["micromamba", "create", ...options, ...packages, "zstd"], { signal }),
  );
  if (result.status !== 0) {
    throw new GarboardError("command-failed", `could not get ${what} from conda-forge`, {
      log: lastLines(result.stderr),
      hint: `\`micromamba search -c conda-forge ${names[0]}\` lists the versions that it has.`,
    });
  }
  const files = (await readdir(join(prefix, "conda-meta"))).filter((file) =>
    names.some((name) => file.startsWith(`${name}-`)),
  );
  const describe = async (file: string): Promise<Component> => {
    const {
      name = "",
      version = "",
      sha256,
    } = (await readJson<Record<string, string>>(join(prefix, "conda-meta", file))) ?? {};
    return { name, version, source: "conda-forge", digest: `sha256:${sha256}` };
  };
  return Promise.all(files.sort().map(describe));
}

type CondaBinary = (name: string, folder?: string) => TarEntry;

async function hostLayers(debian: DebianTree, binary: CondaBinary): Promise<LayerContent[]> {
  const etcd = [
    ...(await debian.forHost(ETCD_CLIENTS, "usr/local/bin")),
    ...(await debian.forHost([ETCD], "opt/garboard/bin")),
  ];
  return [
    ...(await toolLayers(debian, [...RUNTIME, ...CNI, ...ETCD_CLIENTS, ETCD])),
    { name: "containerd", entries: await debian.forHost(RUNTIME, "usr/local/bin") },
    { name: "cni-plugins", entries: await debian.forHost(CNI, "opt/cni/bin") },
    { name: "etcd-tools", entries: etcd, controlPlaneOnly: true },
    ...["kubeadm", "kubelet", "kubectl"].map((name) => ({ name, entries: [binary(name)] })),
  ];
}

async function assembledImages(
  debian: DebianTree,
  binary: CondaBinary,
  reference: (name: string) => string,
): Promise<LayerContent[]> {
  const image = (name: string, entries: TarEntry[], entrypoint?: string[]): LayerContent => ({
    name: `${name}-image`,
    entries: [{ name: "tmp", folder: true, mode: 0o1777 }, ...entries],
    container: { reference: name === "busybox" ? BUSYBOX_IMAGE : reference(name), ...(entrypoint && { entrypoint }) },
  });
  const copy = (name: string, file: string): TarEntry => ({ name, file: debian.path(file), mode: 0o755 });
  const applets = (await exec([debian.path(BUSYBOX), "--list"])).split("\n").filter((n) => n && n !== "busybox");
  const proxyTools = [XTABLES, "usr/sbin/nft", "usr/sbin/conntrack", ...(await debian.iptablesExtensions())];
  const controlPlane = [
    image("etcd", await debian.forContainer([ETCD, ...ETCD_CLIENTS])),
    // conda-forge's servers load no library, yet start through the dynamic loader.
    ...["kube-apiserver", "kube-controller-manager", "kube-scheduler"].map((name) =>
      image(name, [debian.loader(), binary(name)]),
    ),
  ];
  const pause = { name: "pause", content: asset("image/pause.sh"), mode: 0o755 };
  return [
    image("pause", [pause, copy("bin/sh", BUSYBOX), copy("bin/catatonit", "usr/bin/catatonit")], ["/pause"]),
    ...controlPlane.map((layer) => ({ ...layer, controlPlaneOnly: true })),
    image("kube-proxy", [
      binary("kube-proxy"),
      ...(await debian.forContainer(proxyTools)),
      ...IPTABLES.map((name) => ({ name: `usr/sbin/${name}`, link: basename(XTABLES) })),
      { name: "etc/protocols", file: debian.path("etc/protocols") },
    ]),
    image("coredns", [binary("coredns", ".")], ["/coredns"]),
    image("busybox", [copy("bin/busybox", BUSYBOX), ...applets.map((n) => ({ name: `bin/${n}`, link: "busybox" }))]),
  ];
}
