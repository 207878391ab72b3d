import { readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { GarboardError } from "../errors.ts";
import { bootstrapDebian } from "../os/debian.ts";
import { asset, ensureFolder, sha256 } from "../os/files.ts";
import { attempt, exec, lastLines } from "../os/process.ts";
import type { TarEntry } from "../os/tar.ts";
import { DebianTree, type Platform } from "./debian-tree.ts";
import type { Component } from "./format.ts";
import type { LayerContent, VariantContent } from "./writer.ts";

// The `packages` source: Kubernetes and CoreDNS from conda-forge, the rest from Debian 13.

/** A small image with a shell and the usual tools. Every node has it, for trying a cluster with no registry. */
export const BUSYBOX_IMAGE = "localhost/garboard/busybox:1";

const DEBIAN = [
  ...["containerd", "runc", "containernetworking-plugins", "etcd-server", "etcd-client", "haproxy"],
  ...["iptables", "nftables", "conntrack", "catatonit", "busybox-static", "netbase", "zstd", "keepalived"],
];

const PLATFORMS: Record<string, Platform> = {
  x64: { architecture: "amd64", triplet: "x86_64-linux-gnu", loader: "/lib64/ld-linux-x86-64.so.2" },
  arm64: { architecture: "arm64", triplet: "aarch64-linux-gnu", loader: "/lib/ld-linux-aarch64.so.1" },
};

const RUNTIME = ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr", "usr/sbin/runc"];
const CNI = ["bridge", "host-local", "loopback", "portmap"].map((name) => `usr/lib/cni/${name}`);
const ETCD_CLIENTS = ["usr/bin/etcdctl", "usr/bin/etcdutl"];
const ETCD = "usr/bin/etcd";
const HAPROXY = "usr/sbin/haproxy";
const KEEPALIVED = "usr/sbin/keepalived";
const ZSTD = "usr/bin/zstd";
const XTABLES = "usr/sbin/xtables-nft-multi";
const BUSYBOX = "usr/bin/busybox";
const IPTABLES = ["iptables", "ip6tables"].flatMap((name) => [name, `${name}-save`, `${name}-restore`]);

export interface SourceOptions {
  /** `1.34.3`, or `1.34` for its newest patch. */
  kubernetes: string;
  cache: string;
  scratch: string;
  signal: AbortSignal;
}

export async function fetchPackages({ kubernetes, cache, scratch, signal }: SourceOptions): Promise<VariantContent> {
  const platform = process.platform === "linux" ? PLATFORMS[process.arch] : undefined;
  if (!platform) {
    throw new GarboardError("refused", "the packages source builds on Linux, for the machine's own architecture", {
      hint: "run `garboard image build` on such a machine, and name its archive in spec.image.",
    });
  }
  const conda = join(scratch, "conda");
  const root = join(cache, "packages", `debian-13-${sha256(DEBIAN.join()).slice(0, 12)}`);
  const fromConda = await installConda(kubernetes, conda, signal);
  await ensureFolder(root, (draft) =>
    bootstrapDebian({ suite: "trixie", variant: "extract", packages: DEBIAN }, draft, signal),
  );
  const debian = new DebianTree(root, scratch, platform);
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
  const program = (name: string, folder = "usr/local/bin"): TarEntry => ({
    name: join(folder, name),
    file: join(conda, "bin", name),
    mode: 0o755,
  });

  const layers = [...(await hostLayers(debian, program)), ...(await containerLayers(debian, program, reference))];
  return {
    config: {
      architecture: platform.architecture,
      os: "linux",
      kubernetes: version,
      components,
      kubeadm: { cluster: { dns: { imageTag: tags.coredns }, etcd: { local: { imageTag: tags.etcd } } } },
    },
    // The base layer brings hosts their zstd, so it cannot need one.
    layers: layers.map((layer) => (layer.name === "base" ? layer : { ...layer, zstd: join(conda, "bin/zstd") })),
  };
}

async function installConda(version: string, prefix: string, signal: AbortSignal): Promise<Component[]> {
  const packages = [`kubernetes-server=${version}`, `kubernetes-client=${version}`, "coredns", "zstd"];
  const options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge", `--prefix=${prefix}`];
  const result = await attempt(["micromamba", "create", ...options, ...packages], { signal });
  if (result.status !== 0) {
    throw new GarboardError("command-failed", `could not get Kubernetes ${version} from conda-forge`, {
      log: lastLines(result.stderr),
      hint: "`micromamba search -c conda-forge kubernetes-server` lists the versions that it has.",
    });
  }
  return (await readdir(join(prefix, "conda-meta"))).sort().flatMap((file) => {
    const [, name, installed] = /^(kubernetes-\w+|coredns)-([\d.]+)-/.exec(file) ?? [];
    return name && installed ? [{ name, version: installed, source: "conda-forge" }] : [];
  });
}

type Program = (name: string, folder?: string) => TarEntry;

async function hostLayers(debian: DebianTree, program: Program): Promise<LayerContent[]> {
  const into = (folder: string, files: string[]): Promise<TarEntry[]> =>
    Promise.all(files.map((file) => debian.forHost(file, folder)));
  const extensions = await debian.iptablesExtensions();
  const programs = [...RUNTIME, ...CNI, ...ETCD_CLIENTS, ETCD, HAPROXY, ZSTD, XTABLES, ...extensions];
  const base: TarEntry[] = [
    ...(await debian.hostLibraries(programs)),
    ...extensions
      // The matches and targets that the kubelet, the CNI plugins and the watcher use.
      .filter((file) =>
        /_(standard|comment|conntrack|addrtype|mark|MARK|multiport|tcp|udp|sctp|[DS]?NAT|MASQUERADE|REJECT)\.so$/.test(
          file,
        ),
      )
      .map((file) => ({ name: `opt/garboard/lib/xtables/${basename(file)}`, file: debian.path(file) })),
    ...(await into("opt/garboard/lib", [XTABLES])),
    ...IPTABLES.map((name) => ({ name: `opt/garboard/bin/${name}`, content: asset("image/iptables.sh"), mode: 0o755 })),
    ...(await into("opt/garboard/bin", [HAPROXY, ZSTD])),
    { name: "opt/garboard/bin/busybox", file: debian.path(BUSYBOX), mode: 0o755 },
  ];
  const etcd = [...(await into("usr/local/bin", ETCD_CLIENTS)), ...(await into("opt/garboard/bin", [ETCD]))];
  const keepalived = [...(await debian.hostLibraries([KEEPALIVED])), ...(await into("opt/garboard/bin", [KEEPALIVED]))];
  return [
    { name: "base", entries: base },
    { name: "containerd", entries: await into("usr/local/bin", RUNTIME) },
    { name: "cni-plugins", entries: await into("opt/cni/bin", CNI) },
    { name: "etcd-tools", entries: etcd, controlPlaneOnly: true },
    {
      name: "keepalived",
      entries: keepalived.filter(({ name }) => !base.some((entry) => entry.name === name)),
      controlPlaneOnly: true,
    },
    ...["kubeadm", "kubelet", "kubectl"].map((name) => ({ name, entries: [program(name)] })),
  ];
}

async function containerLayers(
  debian: DebianTree,
  program: Program,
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
      image(name, [debian.loader(), program(name)]),
    ),
  ];
  const pause = { name: "pause", content: asset("image/pause.sh"), mode: 0o755 };
  return [
    image("pause", [pause, copy("bin/sh", BUSYBOX), copy("bin/catatonit", "usr/bin/catatonit")], ["/pause"]),
    ...controlPlane.map((layer) => ({ ...layer, controlPlaneOnly: true })),
    image("kube-proxy", [
      program("kube-proxy"),
      ...(await debian.forContainer(proxyTools)),
      ...IPTABLES.map((name) => ({ name: `usr/sbin/${name}`, link: basename(XTABLES) })),
      { name: "etc/protocols", file: debian.path("etc/protocols") },
    ]),
    image("coredns", [program("coredns", ".")], ["/coredns"]),
    image("busybox", [copy("bin/busybox", BUSYBOX), ...applets.map((n) => ({ name: `bin/${n}`, link: "busybox" }))]),
  ];
}
