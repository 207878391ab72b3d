import { isIPv6 } from "node:net";
import { type Entries, type Entry, fitsInRegistry, valuesOf } from "../dns/registry.ts";
import type { RecordSet } from "../dns/zone.ts";
import { canonical, isAddress } from "../spec/addresses.ts";

// From exported Services to DNS records. All of it is pure.

export interface NodeAddresses {
  name: string;
  isReady: boolean;
  addresses: string[];
}

export interface ServiceSummary {
  type: string | undefined;
  /** The load balancer's addresses, or its names. */
  balancers: string[];
  externalIPs: string[];
  ports: { name?: string; protocol: string; port: number; nodePort?: number }[];
  /** `externalTrafficPolicy: Local`: only nodes with an endpoint answer. */
  isLocal: boolean;
}

/** The addresses and ports at which one member serves an exported Service. */
export interface Offer {
  name: string;
  namespace: string;
  /** Empty unless it has a ready endpoint. */
  addresses: string[];
  ports: { name: string; protocol: string; port: number }[];
}

export interface MemberExports {
  id: string;
  region: string | undefined;
  /** Undefined if the member cannot be read. */
  offers: Offer[] | undefined;
}

/** BIND takes 100 records in a set. */
const MOST = { ofMember: 16, inSet: 100 };

export function readyAddresses(nodes: readonly NodeAddresses[]): string[] {
  return nodes.flatMap(({ isReady, addresses }) => (isReady ? addresses : []));
}

/** `endpoints` has the node of each ready one. */
export function offerOf(
  { name, namespace }: Pick<Offer, "name" | "namespace">,
  service: ServiceSummary,
  endpoints: readonly (string | undefined)[],
  nodes: readonly NodeAddresses[],
): Offer {
  const own = service.balancers.length > 0 ? service.balancers : service.externalIPs;
  const serving = nodes.filter((node) => !service.isLocal || endpoints.includes(node.name));
  const usesNodes = own.length === 0 && service.type === "NodePort";
  const ports = service.ports.map((one) => ({
    name: one.name ?? name.slice(0, 62),
    protocol: one.protocol.toLowerCase(),
    port: (usesNodes && one.nodePort) || one.port,
  }));
  return { name, namespace, ports, addresses: endpoints.length === 0 ? [] : usesNodes ? readyAddresses(serving) : own };
}

export function addressSets(name: string, ttl: number, lists: readonly string[][]): RecordSet[] {
  return (["A", "AAAA"] as const).flatMap((type) => {
    const each = Math.min(MOST.ofMember, Math.floor(MOST.inSet / lists.length));
    const fits = (address: string): boolean => isAddress(address) && isIPv6(address) === (type === "AAAA");
    const values = [...new Set(lists.flatMap((list) => list.filter(fits).map(canonical).sort().slice(0, each)))];
    return values.length > 0 ? [{ name, type, ttl, values }] : [];
  });
}

/** The records for all exported Services. `published` is what DNS has now. */
export function serviceEntries(
  domain: string,
  ttl: number,
  members: readonly MemberExports[],
  published: Entries,
): Entries {
  const services = new Map<string, { member: MemberExports; offer: Offer }[]>();
  for (const member of members) {
    for (const offer of member.offers ?? []) {
      const service = `${offer.name}.${offer.namespace}`;
      services.set(service, [...(services.get(service) ?? []), { member, offer }]);
    }
  }
  const entries: Entries = new Map();
  const served = new Set<string>();
  for (const [service, all] of services) {
    const live = all.filter(({ offer }) => offer.addresses.some(isAddress));
    if (live.length === 0) continue;
    served.add(service);
    const add = (name: string, sets: RecordSet[], from: typeof live): void => {
      const notes = [`service=${service}`, ...from.map(({ member }) => `member=${member.id}`)];
      if (fitsInRegistry(name)) entries.set(name, { sets, notes } satisfies Entry);
    };
    const addAddresses = (name: string, from: typeof live): void =>
      add(
        name,
        addressSets(
          name,
          ttl,
          from.map(({ offer }) => offer.addresses),
        ),
        live,
      );
    const ownName = ({ id }: MemberExports): string => `${service}.svc.${id}.members.${domain}`;
    const addWithPorts = (name: string, from: typeof live): void => {
      addAddresses(name, from);
      const ports = new Map<string, string[]>();
      for (const { member, offer } of from.filter((one) => fitsInRegistry(ownName(one.member)))) {
        for (const port of offer.ports) {
          const key = `_${port.name}._${port.protocol}.${name}`;
          ports.set(key, [...(ports.get(key) ?? []), `0 1 ${port.port} ${ownName(member)}.`]);
        }
      }
      for (const [key, values] of ports) add(key, [{ name: key, type: "SRV", ttl, values }], live);
    };

    addWithPorts(`${service}.svc.${domain}`, live);
    for (const one of live) addAddresses(ownName(one.member), [one]);
    for (const region of new Set(members.flatMap((member) => member.region ?? []))) {
      const near = live.filter(({ member }) => member.region === region);
      addWithPorts(`${service}.svc.${region}.${domain}`, near.length > 0 ? near : live);
    }
  }

  // If every member looks down, the controller's own network may be at fault, so the last published records stay.
  const unseen = new Set(members.filter(({ offers }) => !offers).map(({ id }) => id));
  for (const [name, entry] of published) {
    const [service] = valuesOf(entry.notes, "service");
    if (service === undefined || served.has(service)) continue;
    if (services.has(service) || valuesOf(entry.notes, "member").some((id) => unseen.has(id))) entries.set(name, entry);
  }
  return entries;
}
