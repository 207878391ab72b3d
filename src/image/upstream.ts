import { basename, join } from "node:path";
import { GarboardError } from "../errors.ts";
import type { FileSlice } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { extractFiles, type TarEntry } from "../os/tar.ts";
import type { Versions } from "../spec/releases.ts";
import { containerLayers } from "./containers.ts";
import { ANNOTATION, type Component, type Descriptor } from "./format.ts";
import { fetchDebian, HOST_TOOLS, helmLayer, toolLayers, type Workplace } from "./host-tools.ts";
import type { ImageStore } from "./store.ts";
import { TRANSFERS_AT_ONCE } from "./transfer.ts";
import { type LayerContent, named, type VariantContent } from "./writer.ts";

// The `upstream` source: the projects' own releases, and the images on registry.k8s.io.

const KUBERNETES = "https://dl.k8s.io/release";
const SMALL = 1 << 20;

/** For pod networks that bring their own, the usual plugins to chain with come too. */
const CNI = ["bridge", "host-local", "loopback", "portmap", "bandwidth", "tuning"];

interface Download {
  name: string;
  version: string;
  url: string;
  /** The URL of its checksum. */
  sums: string;
  /** For an archive: the members to take. */
  members?: string[];
}

function downloads(kubernetes: string, { containerd, runc, cni, etcd, helm }: Versions, arch: string): Download[] {
  const github = (project: string, version: string): string =>
    `https://github.com/${project}/releases/download/v${version}`;
  const file = (name: string, version: string, url: string, sums: string, members?: string[]): Download => ({
    name,
    version,
    url,
    members,
    sums: sums.startsWith(".") ? url + sums : new URL(sums, url).href,
  });
  const etcdFolder = `etcd-v${etcd}-linux-${arch}`;
  return [
    ...["kubeadm", "kubelet", "kubectl"].map((name) =>
      file(name, kubernetes, `${KUBERNETES}/v${kubernetes}/bin/linux/${arch}/${name}`, ".sha256"),
    ),
    // The static build does not depend on the host's glibc.
    file(
      "containerd",
      containerd,
      `${github("containerd/containerd", containerd)}/containerd-static-${containerd}-linux-${arch}.tar.gz`,
      ".sha256sum",
      ["bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"],
    ),
    file("runc", runc, `${github("opencontainers/runc", runc)}/runc.${arch}`, "runc.sha256sum"),
    file(
      "cni-plugins",
      cni,
      `${github("containernetworking/plugins", cni)}/cni-plugins-linux-${arch}-v${cni}.tgz`,
      ".sha256",
      CNI,
    ),
    file(
      "etcd",
      etcd,
      `${github("etcd-io/etcd", etcd)}/${etcdFolder}.tar.gz`,
      "SHA256SUMS",
      ["etcd", "etcdctl", "etcdutl"].map((name) => `${etcdFolder}/${name}`),
    ),
    file("helm", helm, `https://get.helm.sh/helm-v${helm}-linux-${arch}.tar.gz`, ".sha256sum", [`linux-${arch}/helm`]),
  ];
}

/** Reads a bare digest, or sha256sum's lines, which may stand inside a PGP message. */
function digestIn(sums: string, url: string): string | undefined {
  const lines = [...sums.matchAll(/^([0-9a-f]{64})(?:[ \t]+\*?(\S+))?\s*$/gim)];
  const hex = lines.find(([, , name]) => (name ? basename(name) === basename(url) : lines.length === 1))?.[1];
  return hex && `sha256:${hex.toLowerCase()}`;
}

async function fetchRelease(
  imageStore: ImageStore,
  { url, sums }: Download,
): Promise<{ digest: string; content: FileSlice }> {
  const key = ["checksum", url];
  const digest =
    (await imageStore.cache.recall<string>(key)) ?? digestIn(String(await imageStore.read(sums, SMALL)), url);
  if (!digest) {
    throw new GarboardError("download", `${sums} has no SHA-256 for ${basename(url)}`, {
      hint: "check the mirror's copy of it.",
    });
  }
  await imageStore.cache.dropDamaged([digest]);
  const content = await imageStore.download(url, digest);
  // A checksum is kept only once it has matched.
  return { digest: await imageStore.cache.keep(key, digest), content };
}

/** The newest patch of `1.34`. */
export async function newestPatch(imageStore: ImageStore, kubernetes: string): Promise<string> {
  if (kubernetes.split(".").length === 3) return kubernetes;
  const url = `${KUBERNETES}/stable-${kubernetes}.txt`;
  const version = String(await imageStore.read(url, SMALL))
    .trim()
    .replace(/^v/, "");
  if (/^1\.\d+\.\d+$/.test(version) && version.startsWith(`${kubernetes}.`)) return version;
  throw new GarboardError("download", `${url} names no release of ${kubernetes}`, { hint: "write the whole version." });
}

export async function fetchUpstream(
  imageStore: ImageStore,
  kubernetes: string,
  versions: Versions,
  place: Workplace,
): Promise<VariantContent> {
  const { architecture, scratch } = place;
  const files = new Map<string, string>();
  const take = async (release: Download): Promise<Component> => {
    const { name, version, url, members } = release;
    const { digest, content } = await fetchRelease(imageStore, release);
    const taken = members
      ? await extractFiles(content, members, join(scratch, name), url)
      : new Map([[name, content.path]]);
    for (const [member, path] of taken) files.set(basename(member), path);
    return { name, version, source: url, digest };
  };
  const components = await mapAtOnce(TRANSFERS_AT_ONCE, downloads(kubernetes, versions, architecture), take);
  const into = (folder: string, ...names: string[]): TarEntry[] =>
    names.map((name) => ({ name: `${folder}/${name}`, file: files.get(name) ?? "", mode: 0o755 }));

  const tags = { etcd: `${versions.etcd}-0`, coredns: `v${versions.coredns}` };
  const images: [path: string, tag: string, controlPlaneOnly: boolean][] = [
    ["pause", versions.pause, false],
    ["etcd", tags.etcd, true],
    ["kube-apiserver", `v${kubernetes}`, true],
    ["kube-controller-manager", `v${kubernetes}`, true],
    ["kube-scheduler", `v${kubernetes}`, true],
    ["kube-proxy", `v${kubernetes}`, false],
    ["coredns/coredns", tags.coredns, false],
  ];
  const containers = await mapAtOnce(TRANSFERS_AT_ONCE, images, async ([path, tag, controlPlaneOnly]) => {
    const [layer] = await containerLayers(imageStore, `registry.k8s.io/${path}:${tag}`, [], [architecture]);
    return named(layer as Descriptor, { name: `${basename(path)}-image`, controlPlaneOnly });
  });
  for (const [i, [path, version]] of images.entries()) {
    const digest = containers[i]?.annotations?.[ANNOTATION.digest];
    components.push({ name: `${basename(path)}-image`, version, source: `registry.k8s.io/${path}`, digest });
  }

  const debian = await fetchDebian(HOST_TOOLS, place);
  const layers: LayerContent[] = [
    ...(await toolLayers(debian, [])),
    { name: "containerd", entries: into("usr/local/bin", "containerd", "containerd-shim-runc-v2", "ctr", "runc") },
    { name: "cni-plugins", entries: into("opt/cni/bin", ...CNI) },
    {
      name: "etcd-tools",
      entries: [...into("usr/local/bin", "etcdctl", "etcdutl"), ...into("opt/garboard/bin", "etcd")],
      controlPlaneOnly: true,
    },
    ...["kubeadm", "kubelet", "kubectl"].map((name) => ({ name, entries: into("usr/local/bin", name) })),
    helmLayer(files.get("helm") ?? ""),
  ];
  return {
    config: {
      architecture,
      os: "linux",
      kubernetes,
      components: [...components, ...(await Promise.all(HOST_TOOLS.map((name) => debian.component(name))))],
      kubeadm: { cluster: { dns: { imageTag: tags.coredns }, etcd: { local: { imageTag: tags.etcd } } } },
    },
    layers: [...layers, ...containers],
  };
}
