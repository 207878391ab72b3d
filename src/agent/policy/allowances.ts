import { createHash } from "node:crypto";
import {
  type Labels,
  matches,
  type NetworkPolicy,
  type PolicyPeer,
  type PolicyPort,
  type Protocol,
} from "../../kube/network-policy.ts";
import { versionOf } from "../settings.ts";
import type { Endpoint, EndpointIndex } from "./endpoints.ts";
import { formatAddress, formatInterval, intervalsOf, merge } from "./intervals.ts";
import { type NftSet, setOf } from "./tables.ts";

// Turns one policy's rules into nftables matches, and the sets that those name. No name or label reaches nft: only
// addresses, numbers and digests do.

export type Direction = "Ingress" | "Egress";

/** Where a packet has its connection's client, server and server port. */
export const FIELDS = {
  request: { client: "saddr", server: "daddr", port: "dport" },
  reply: { client: "daddr", server: "saddr", port: "sport" },
} as const;

export type Fields = (typeof FIELDS)[keyof typeof FIELDS];
export type Match = (fields: Fields) => string;

/** The pods that one kind of connection can have at its ends. */
export interface Scope {
  /** Part of the names of its sets. */
  name: string;
  pods: EndpointIndex;
}

const PROTOCOLS: Protocol[] = ["TCP", "UDP", "SCTP"];
const ANY: Match = () => "";

export function digest(meaning: unknown): string {
  return createHash("sha256").update(JSON.stringify(meaning)).digest("hex").slice(0, 24);
}

export function addressOf({ addresses }: Endpoint, version: 4 | 6): string | undefined {
  return addresses.find((address) => versionOf(address) === version);
}

/** For one IP family. */
export class Allowances {
  readonly ip: "ip" | "ip6";
  /** Every set that a match has named. */
  readonly sets = new Map<string, NftSet>();
  private readonly names = new Map<string, string | undefined>();
  private readonly version: 4 | 6;
  private readonly namespaces: Map<string, Labels>;

  constructor(version: 4 | 6, namespaces: Map<string, Labels>) {
    this.ip = version === 4 ? "ip" : "ip6";
    this.version = version;
    this.namespaces = namespaces;
  }

  /** A connection is allowed if any one of these matches it. */
  of({ metadata, spec }: NetworkPolicy, direction: Direction, peers: Scope, servers: Scope): Match[] {
    const rules =
      direction === "Ingress"
        ? spec.ingress?.map(({ from, ports }) => ({ listed: from, ports }))
        : spec.egress?.map(({ to, ports }) => ({ listed: to, ports }));
    const end = direction === "Ingress" ? "client" : "server";
    return (rules ?? []).flatMap(({ listed, ports }) => {
      const who = listed?.length
        ? this.peerSets(listed, metadata.namespace, peers).map(
            (set): Match =>
              (at) =>
                `${this.ip} ${at[end]} @${set}`,
          )
        : [ANY];
      if (who.length === 0) return [];
      const where = ports?.length ? PROTOCOLS.flatMap((one) => this.portMatches(ports, one, servers)) : [ANY];
      return who.flatMap((peer) =>
        where.map(
          (port): Match =>
            (at) =>
              `${peer(at)} ${port(at)}`.trim(),
        ),
      );
    });
  }

  private peerSets(peers: PolicyPeer[], namespace: string, scope: Scope): string[] {
    const type = `typeof ${this.ip} saddr`;
    const blocks = merge(peers.flatMap(({ ipBlock }) => (ipBlock ? intervalsOf(ipBlock, this.version) : [])));
    const ranges = blocks.map((block) => formatInterval(block, (value) => formatAddress(value, this.version)));
    const selected = peers.map(({ podSelector, namespaceSelector }) => {
      if (!podSelector && !namespaceSelector) return undefined;
      return this.set("pods", [scope.name, namespaceSelector ?? namespace, podSelector], type, () => {
        const isChosen = (name: string): boolean => {
          const labels = this.namespaces.get(name);
          return !!labels && matches(namespaceSelector ?? {}, labels);
        };
        const pods = namespaceSelector
          ? scope.pods.inNamespaces(isChosen, podSelector ?? {})
          : scope.pods.inNamespace(namespace, podSelector ?? {});
        return pods.flatMap((pod) => addressOf(pod, this.version) ?? []);
      });
    });
    const all = [...selected, this.set("blocks", ranges, `${type}; flags interval`, () => ranges)];
    return all.filter((name) => name !== undefined);
  }

  private portMatches(all: PolicyPort[], protocol: Protocol, servers: Scope): Match[] {
    const ports = all.filter((one) => one.protocol === protocol);
    const header = protocol.toLowerCase();
    if (ports.some(({ port }) => port === undefined)) return [() => `meta l4proto ${header}`];

    const ranges = merge(
      ports.flatMap(({ port, endPort }) =>
        typeof port === "number" ? { first: BigInt(port), last: BigInt(endPort ?? port) } : [],
      ),
    ).map((range) => formatInterval(range));
    const numbers =
      ranges.length > 1 ? [`@${this.set("ports", ranges, "typeof tcp dport; flags interval", () => ranges)}`] : ranges;
    const named = ports.flatMap(({ port }) =>
      typeof port === "string" ? (this.namedPort(port, protocol, servers) ?? []) : [],
    );
    return [
      ...numbers.map(
        (value): Match =>
          (at) =>
            `${header} ${at.port} ${value}`,
      ),
      ...named.map(
        (set): Match =>
          (at) =>
            `${this.ip} ${at.server} . ${header} ${at.port} @${set}`,
      ),
    ];
  }

  /** A name can stand for another number in each pod. */
  private namedPort(name: string, protocol: Protocol, servers: Scope): string | undefined {
    return this.set("named", [servers.name, name, protocol], `typeof ${this.ip} daddr . tcp dport`, () =>
      servers.pods.all.flatMap((pod) => {
        const ports = pod.ports.filter((one) => one.name === name && one.protocol === protocol);
        const address = addressOf(pod, this.version);
        return address ? ports.map(({ port }) => `${address} . ${port}`) : [];
      }),
    );
  }

  /** Rules that mean the same share a set. Undefined if it would be empty. */
  private set(kind: string, meaning: unknown, type: string, keys: () => string[]): string | undefined {
    const key = kind + JSON.stringify(meaning);
    if (!this.names.has(key)) {
      const set = setOf(type, keys());
      const name = set.elements.size > 0 ? `${kind}${this.version}-${digest(key)}` : undefined;
      if (name) this.sets.set(name, set);
      this.names.set(key, name);
    }
    return this.names.get(key);
  }
}
