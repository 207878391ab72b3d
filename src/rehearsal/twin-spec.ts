import { isDeepStrictEqual } from "node:util";
import { withoutEncryptionFile } from "../backup/recover.ts";
import type { Member } from "../machines/plan.ts";
import { dig, isRecord } from "../os/data.ts";
import { overlap, range } from "../spec/addresses.ts";
import { type Cluster, type Host, rangesOf } from "../spec/cluster.ts";
import { type KubeadmSettings, mergeSettings, type Settings } from "../spec/kubeadm-documents.ts";
import { poolOf } from "../spec/load-balancer.ts";
import { rangesIn } from "../spec/pool.ts";
import { PREFLIGHT_CHECKS } from "../spec/schema.ts";
import type { Status } from "../spec/status.ts";

// Where the twin's settings must differ from production's. All of it is pure.

/** These name the hosts' CPUs, memory or resolver. */
const OF_HARDWARE = /^(reservedSystemCPUs|reservedMemory|(cpu|memory|topology)Manager\w+|resolvConf)$/;
const RESERVATIONS = ["kubeReserved", "systemReserved"];

function without<T extends object>(map: T, isDropped: (key: string) => boolean): T {
  return Object.fromEntries(Object.entries(map).filter(([key]) => !isDropped(key))) as T;
}

function kubeletForTwin(settings: Settings | undefined): Settings | undefined {
  if (!settings) return settings;
  const kept = without(settings, (key) => OF_HARDWARE.test(key));
  for (const key of RESERVATIONS) {
    const amounts = kept[key];
    // An amount that cannot be read stays, and stops the kubelet here too.
    if (isRecord(amounts))
      kept[key] = without(
        amounts,
        (name) => /^(cpu|memory)$/.test(name) && /^[\d.]+(m|[kMGT]|[KMGT]i)?$/.test(String(amounts[name])),
      );
  }
  return isDeepStrictEqual(kept, settings) ? settings : kept;
}

function kubeadmForTwin(kubeadm: KubeadmSettings): KubeadmSettings {
  const kubelet = kubeletForTwin(kubeadm.kubelet);
  const cluster = dig(kubeadm.cluster, "etcd", "external")
    ? without(kubeadm.cluster ?? {}, (key) => key === "etcd")
    : kubeadm.cluster;
  return { ...kubeadm, ...(kubelet && { kubelet }), ...(cluster && { cluster }) };
}

/** `settable` are the kernel settings that a machine of the twin has for itself. */
export function hostForTwin(host: Host, settable: ReadonlySet<string>): Host {
  return {
    ...host,
    ssh: {},
    hugePages: {},
    sysctls: without(host.sysctls, (name) => !settable.has(name)),
    kubelet: kubeletForTwin(host.kubelet),
  };
}

/** It holds neither production's CA nor the key to its bucket, and runs its own etcd. */
export function clusterForTwin(cluster: Cluster, members: Member[]): Cluster {
  const { ca: _, bastions: __, ...spec } = cluster.spec;
  const { external, snapshots } = spec.etcd ?? {};
  const own = snapshots && without(snapshots, (key) => ["to", "s3", "recipients"].includes(key));
  const groups = spec.groups.map((group) => {
    const hosts = members.filter((member) => member.group === group.name).map(({ host }) => host);
    // Every host has its group's settings by now, and the group's own files may no longer exist.
    return { ...group, files: [], scripts: {}, hosts, size: group.size === undefined ? undefined : hosts.length };
  });
  const kubeadm = kubeadmForTwin(cluster.kubeadm);
  // Only the real machine may size the table of connections.
  const kubeProxy = mergeSettings(kubeadm.kubeProxy, { conntrack: { maxPerCore: 0 } });
  const etcd = { snapshots: external ? { enabled: false, keep: 1 } : own };
  return {
    ...cluster,
    spec: { ...spec, groups, etcd, copies: "direct", preflight: { ignore: [...PREFLIGHT_CHECKS] } },
    kubeadm: { ...kubeadm, kubeProxy },
  };
}

/** An adopted cluster's endpoint is outside the twin, so its nodes use their own proxies. */
export function statusForTwin(
  { adopted, provider: _, ...status }: Status,
  { spec }: Cluster,
  hasEncryptionFile: boolean,
): Status {
  if (!adopted) return status;
  const kubeadm = kubeadmForTwin(hasEncryptionFile ? withoutEncryptionFile(adopted.kubeadm) : adopted.kubeadm);
  return {
    ...status,
    adopted: { endpoint: `127.0.0.1:${spec.api.proxyPort}`, hasPodRange: adopted.hasPodRange, kubeadm },
  };
}

/** What `hostForTwin` and `clusterForTwin` have left out, for the result. */
export function describeOmissions(cluster: Cluster, hosts: Host[], settable: ReadonlySet<string>): string[] {
  const sysctls = new Set(hosts.flatMap((host) => Object.keys(host.sysctls)).filter((name) => !settable.has(name)));
  const kubelets = [cluster.kubeadm.kubelet, ...hosts.map(({ kubelet }) => kubelet)];
  const { external, snapshots } = cluster.spec.etcd ?? {};
  return [
    sysctls.size > 0 && `the kernel settings ${[...sysctls].join(", ")}`,
    hosts.some(({ hugePages }) => Object.values(hugePages).some(Boolean)) && "huge pages",
    kubelets.some((one) => kubeletForTwin(one) !== one) && "the kubelet's settings for CPUs, memory and the resolver",
    external && "the external etcd: the twin's control planes run its data",
    snapshots?.to && "uploads of backups",
  ].filter((line) => typeof line === "string");
}

/**
 * The hosts' netmasks are not known. This is the longest that makes no address a subnet's first or last, and puts the
 * virtual IP and the pool on a link of the nodes'.
 */
export function prefixFor(address: string, all: string[], cluster: Cluster): number {
  const { bits } = range(address);
  const usual = bits === 32 ? 24 : 64;
  const own = all.filter((one) => range(one).bits === bits);
  const floating = [cluster.spec.api.virtualIP ?? [], poolOf(cluster)?.flatMap(rangesIn) ?? []]
    .flat()
    .filter((one) => range(one).bits === bits);
  const inner = [...rangesOf(cluster, "pods"), ...rangesOf(cluster, "services")];
  for (let prefix = usual; prefix >= usual - 8; prefix--) {
    const subnets = own.map((one) => `${one}/${prefix}`);
    if (subnets.some((subnet) => inner.some((other) => overlap(subnet, other)))) break;
    const isAtEdge = (one: string): boolean =>
      [range(`${one}/${prefix}`).first, range(`${one}/${prefix}`).last].includes(range(one).first);
    if (!own.some(isAtEdge) && floating.every((one) => subnets.some((subnet) => overlap(subnet, one)))) return prefix;
  }
  return usual;
}
