import type { Problem } from "../errors.ts";
import type { Facts } from "../host/facts.ts";
import type { NodeObject, Pod } from "../kube/objects.ts";
import type { Member } from "../providers/provider.ts";
import type { NodeSettings } from "../spec/cluster.ts";
import type { HostRecord } from "../state/ledger.ts";

/** What one attempt to look at a host gave: its facts, or why there are none. */
export interface Sighting {
  facts?: Facts | undefined;
  failure?: (Problem & { unreachable: boolean }) | undefined;
  /** The name or address that SSH dials, once aliases are resolved. */
  dialled?: string | undefined;
  direct?: boolean | undefined;
}

export type SeenMember = Member & Sighting;

/** The things that garboard keeps in the cluster. */
export type ClusterPart = "access" | "joining" | "config" | "kube-proxy" | "coredns";

export interface ApiFacts {
  nodes: NodeObject[];
  /** For each part whose objects exist, the digest of the settings that they were made from. */
  parts: Partial<Record<ClusterPart, string>>;
  /** The pods of nodes that are no longer in the file. */
  podsOn: Record<string, Pod[]>;
}

/** All that the planner knows. It is plain data. */
export interface World {
  members: SeenMember[];
  /** Hosts that we own and the file no longer lists, by name. */
  others: Record<string, Sighting>;
  /** Undefined if no API server answers. */
  api: ApiFacts | undefined;
}

/** A member of the file, once it is known which node it is. */
export interface Node extends HostRecord {
  settings: NodeSettings;
  /** Undefined if it is unreachable, which never means blank. */
  facts: Facts | undefined;
  /** Its entry in the state, if we own it already. */
  known: HostRecord | undefined;
}

export type ReachableNode = Node & { facts: Facts };

export function isReachable(node: Node): node is ReachableNode {
  return node.facts !== undefined;
}

export function hasMarker(facts: Facts, marker: string): boolean {
  return facts.installation?.markers.includes(marker) ?? false;
}

export function hasJoined(node: ReachableNode): boolean {
  return hasMarker(node.facts, "done/joined");
}

export function label(host: { name?: string | undefined; target: HostRecord["target"] }): string {
  const { address, ssh } = host.target;
  const where = ssh.port === undefined || ssh.port === 22 ? address : `${address} port ${ssh.port}`;
  return host.name === undefined || host.name === where ? where : `${host.name} (${where})`;
}
