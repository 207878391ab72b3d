import type { Opening } from "./openings.ts";
import { isSameFamily, type Peer } from "./peers.ts";

/** What one node's firewall is to let in. The node keeps a copy, from which its agent admits nodes that come later. */
export interface FirewallSettings {
  /** The node's own, with the one that other nodes use first. */
  addresses: string[];
  /** The interface that has it. */
  device: string;
  pods: string[];
  openings: Opening[];
  /** The nodes that the cluster file lists. */
  peers: Peer[];
}

/** An opening, for one address or range. */
export interface Grant {
  opening: Opening;
  source: string;
}

/** The same needs as lists, from which each firewall's rules are written. */
export interface Grants extends Pick<FirewallSettings, "device" | "pods"> {
  toAnyone: Opening[];
  toNodes: Grant[];
  /** The other nodes' addresses of the first family. */
  nodes: string[];
}

/** `others` are the nodes that the API knows, among them those that the file does not list. */
export function grantsOf({ addresses, device, pods, openings, peers }: FirewallSettings, others: Peer[]): Grants {
  const isControlPlane = new Map<string, boolean>();
  for (const peer of [...peers, ...others]) {
    for (const address of peer.addresses.filter((one) => !addresses.includes(one)))
      isControlPlane.set(address, peer.isControlPlane || !!isControlPlane.get(address));
  }
  const isFirstFamily = (address: string): boolean => isSameFamily(address, addresses[0] ?? "");
  const limited = openings.filter(({ from }) => from !== "anyone");
  const everything = limited.filter(({ protocol, from }) => protocol === "all" && from === "nodes");
  const toNodes = (everything.length > 0 ? everything : limited).flatMap((opening) =>
    [...isControlPlane.keys()]
      .filter((source) => opening.from === "nodes" || isControlPlane.get(source))
      .filter((source) =>
        opening.inBothFamilies ? pods.some((one) => isSameFamily(one, source)) : isFirstFamily(source),
      )
      .map((source) => ({ opening, source })),
  );
  const toAnyone = openings.filter(({ from }) => from === "anyone");
  return { device, pods, toAnyone, toNodes, nodes: [...isControlPlane.keys()].filter(isFirstFamily) };
}

/** A rule, in words. */
export interface Meaning {
  /** The firewall, and its zone. */
  where: string;
  what: string;
  /** An address or a range. Undefined for anyone. */
  source: string | undefined;
}

/** Something in a firewall that stops the cluster's traffic, and is the operator's to change. */
export interface Obstacle {
  message: string;
  hint: string;
}
