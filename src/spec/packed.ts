import { isDeepStrictEqual } from "node:util";
import { isRecord } from "../os/data.ts";
import type { Cluster, Group, Host } from "./cluster.ts";
import type { ExtraFile } from "./schema.ts";

// In memory, hosts share what they inherit. As JSON it would be repeated for each, and one file of 1 MB becomes gigabytes.

/** With `inherits`, a host lists only what it adds to its group's settings, or has in their place. */
type PackedHost = Pick<Host, "address"> & Partial<Host> & { inherits?: true };

export interface PackedCluster extends Omit<Cluster, "spec"> {
  spec: Omit<Cluster["spec"], "groups"> & { groups: (Omit<Group, "hosts"> & { hosts: PackedHost[] })[] };
}

/** How many bytes of repeated settings are tolerated, by where they go. */
export const ROOM = { state: 2 ** 18, yaml: 2 ** 22, json: 2 ** 26 } as const;

type Settings = Record<string, unknown>;

function inheritable(group: PackedCluster["spec"]["groups"][number]): Settings {
  const { name: _name, role: _role, size: _size, hosts: _hosts, ...settings } = group;
  return settings;
}

/** How much of the cluster's JSON would be groups' settings, repeated for their hosts. */
export function repeatedBytes({ spec }: PackedCluster): number {
  const bytes = spec.groups.map((group) => group.hosts.length && JSON.stringify(inheritable(group)).length);
  return spec.groups.reduce((sum, { hosts }, i) => sum + hosts.length * (bytes[i] ?? 0), 0);
}

/** A group's files and then a host's, which replace those of the same path. */
export function mergeFiles(base: ExtraFile[], own: ExtraFile[]): ExtraFile[] {
  if (own.length === 0) return base;
  const replaced = new Set(own.map(({ path }) => path));
  return [...base.filter(({ path }) => !replaced.has(path)), ...own];
}

/** The form in which to store or print a cluster. It is the cluster itself, unless that repeats more than `room` bytes. */
export function pack(cluster: PackedCluster, room: number = ROOM.state): PackedCluster {
  if (repeatedBytes(cluster) <= room) return cluster;
  const groups = cluster.spec.groups.map((group) => {
    const base = inheritable(group);
    return { ...group, hosts: group.hosts.map((host) => (host.inherits ? host : packHost(host, base))) };
  });
  return { ...cluster, spec: { ...cluster.spec, groups } };
}

/** The inverse of `pack`. What was never packed is returned as it is. */
export function unpack(cluster: PackedCluster): Cluster {
  if (!cluster.spec.groups.some(({ hosts }) => hosts.some((host) => host.inherits))) return cluster as Cluster;
  const groups = cluster.spec.groups.map((group) => {
    const base = inheritable(group);
    return { ...group, hosts: group.hosts.map((host) => (host.inherits ? unpackHost(host, base) : host) as Host) };
  });
  return { ...cluster, spec: { ...cluster.spec, groups } };
}

function packHost(host: PackedHost, base: Settings): PackedHost {
  const own: Settings = { ...host, inherits: true };
  for (const [key, inherited] of Object.entries(base)) {
    const value = own[key];
    if (isDeepStrictEqual(value, inherited)) delete own[key];
    else if (key === "files") {
      const files = ownFiles(inherited as ExtraFile[], value as ExtraFile[]);
      if (!isDeepStrictEqual(mergeFiles(inherited as ExtraFile[], files), value)) return host;
      own[key] = files;
    } else if (isRecord(inherited) && isRecord(value)) {
      // A host that lacks something of its group's cannot be written as an addition to it.
      if (Object.keys(inherited).some((name) => inherited[name] !== undefined && value[name] === undefined))
        return host;
      const added = Object.entries(value).filter(([name, item]) => !isDeepStrictEqual(item, inherited[name]));
      own[key] = Object.fromEntries(added);
    } else if (value === undefined) return host;
  }
  return own as PackedHost;
}

/** What follows the files that are the group's, in the group's order. */
function ownFiles(base: ExtraFile[], files: ExtraFile[]): ExtraFile[] {
  let inherited = 0;
  for (const file of base) if (isDeepStrictEqual(file, files[inherited])) inherited++;
  return files.slice(inherited);
}

function unpackHost({ inherits: _, ...own }: PackedHost, base: Settings): unknown {
  const host: Settings = { ...own };
  for (const [key, inherited] of Object.entries(base)) {
    const value = host[key];
    // Set afresh, so that the keys have the order that they have in a host that was never packed.
    delete host[key];
    if (key === "files") host[key] = mergeFiles(inherited as ExtraFile[], (value ?? []) as ExtraFile[]);
    else host[key] = isRecord(inherited) && isRecord(value) ? { ...inherited, ...value } : (value ?? inherited);
  }
  return host;
}
