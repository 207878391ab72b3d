import { writeFile } from "node:fs/promises";
import { hasCode } from "../errors.ts";
import { BRIDGE, VXLAN_DEVICE as DEVICE } from "../node/devices.ts";
import { addressAt, parseRange } from "../spec/addresses.ts";
import { batch, type Link, type Route, show } from "./host.ts";
import { addressCommands, firstAddress, upCommands } from "./links.ts";
import { addressOf, type ClusterNode } from "./nodes.ts";
import type { Settings } from "./settings.ts";

// Pod traffic between nodes goes through one VXLAN device. Each node's end has the first address of its pod range and a
// MAC address taken from its Node's uid, so nothing needs to be published or learnt.

/** What leads from the device to the other nodes' pods. */
export interface Tables {
  /** The forwarding database: from the MAC address of a node's end, to the node's address. */
  fdb: Map<string, string>;
  /** From a gateway, to the MAC address of its node's end. */
  neighbours: Map<string, string>;
  /** From a pod range, to its gateway. */
  routes: Map<string, string>;
}

export async function runningFdb(): Promise<Tables["fdb"]> {
  return (await show<Link>("ip", "link", "show")).some(({ ifname }) => ifname === DEVICE) ? readFdb() : new Map();
}

/** The last five bytes of the uid, after one that marks the address as locally administered. */
export function macOf({ uid }: ClusterNode): string {
  return `02${uid.slice(-10).replace(/../g, ":$&")}`;
}

/** `self` is undefined while this node has no Node, or no pod range. */
export function linkCommands(links: Link[], mtu: number, self: ClusterNode | undefined, podMtu = mtu): string[] {
  const [device, bridge] = [DEVICE, BRIDGE].map((name) => links.find(({ ifname }) => ifname === name));
  const commands = upCommands(links, DEVICE, mtu);
  if (bridge && bridge.mtu !== podMtu) commands.push(`link set ${BRIDGE} mtu ${podMtu}`);
  if (!self) return commands;
  if (device?.address !== macOf(self)) commands.push(`link set ${DEVICE} address ${macOf(self)}`);
  return [...commands, ...addressCommands(links, DEVICE, self.podRanges)];
}

/**
 * What leads from a pod range's route to its neighbour entry. No packet carries it. For IPv6 it is link-local, and ends
 * in the range's prefix: Linux refuses any other that a route on another device covers, such as the host's own for
 * fd00::/8, or WireGuard's for the same range.
 */
function gatewayOf(range: string): string {
  const parsed = parseRange(range);
  if (parsed?.bits !== 128) return firstAddress(range);
  return addressAt((0xfe80n << 112n) | BigInt.asUintN(64, parsed.first >> BigInt(128 - parsed.prefix)), 128);
}

export function wantedTables(settings: Settings, nodes: ClusterNode[]): Tables {
  const tables: Tables = { fdb: new Map(), neighbours: new Map(), routes: new Map() };
  for (const node of nodes) {
    const address = addressOf(node, settings);
    if (node.name === settings.name || !address) continue;
    for (const range of node.podRanges) {
      tables.fdb.set(macOf(node), address);
      const gateway = gatewayOf(range);
      tables.neighbours.set(gateway, macOf(node));
      tables.routes.set(range, gateway);
    }
  }
  return tables;
}

/** An entry that is right is not touched, so that a restart of the agent loses no packet. */
export function tableCommands(found: Tables, wanted: Tables): Record<"bridge" | "ip", string[]> {
  const missing = (table: keyof Tables): [string, string][] =>
    [...wanted[table]].filter(([key, value]) => found[table].get(key) !== value);
  const surplus = (table: keyof Tables): string[] => [...found[table].keys()].filter((key) => !wanted[table].has(key));
  return {
    bridge: [
      ...missing("fdb").map(([mac, address]) => `fdb replace ${mac} dev ${DEVICE} dst ${address} self permanent`),
      ...surplus("fdb").map((mac) => `fdb delete ${mac} dev ${DEVICE}`),
    ],
    ip: [
      ...missing("neighbours").map(
        ([gateway, mac]) => `neighbour replace ${gateway} lladdr ${mac} dev ${DEVICE} nud permanent`,
      ),
      ...missing("routes").map(([range, gateway]) => `route replace ${range} via ${gateway} dev ${DEVICE} onlink`),
      ...surplus("routes").map((range) => `route delete ${range} dev ${DEVICE}`),
      ...surplus("neighbours").map((gateway) => `neighbour delete ${gateway} dev ${DEVICE}`),
    ],
  };
}

/** The host's interfaces, once the device is among them. */
export async function linksWithDevice({ address, vxlanPort }: Settings): Promise<Link[]> {
  let links = await show<Link>("ip", "address", "show");
  if (!links.some(({ ifname }) => ifname === DEVICE)) {
    // With a MAC address of its own from the start, it is given none by udev.
    const tunnel = `type vxlan id 1 local ${address} dstport ${vxlanPort} nolearning`;
    await batch("ip", [`link add ${DEVICE} address 02:00:00:00:00:01 ${tunnel}`]);
    links = await show<Link>("ip", "address", "show");
  }
  // Nothing that comes through the tunnel may pose as the host's router. A host without IPv6 has no such setting.
  await writeFile(`/proc/sys/net/ipv6/conf/${DEVICE}/accept_ra`, "0").catch((error: unknown) => {
    if (!hasCode(error, "ENOENT", "EROFS", "EACCES")) throw error;
  });
  return links;
}

export async function readTables({ families }: Settings): Promise<Tables> {
  const [fdb, neighbours, ...routes] = await Promise.all([
    readFdb(),
    show<{ dst: string; lladdr: string }>("ip", "neighbour", "show", "dev", DEVICE, "nud", "permanent"),
    ...families.map(({ version }) => show<Route>("ip", `-${version}`, "route", "show", "dev", DEVICE)),
  ]);
  // An older agent routed IPv6 too by a range's first address. A route of any other shape is the kernel's or the user's.
  const own = routes.flat().filter(({ dst, gateway }) => gateway === gatewayOf(dst) || gateway === firstAddress(dst));
  return {
    fdb,
    neighbours: new Map(neighbours.map(({ dst, lladdr }) => [dst, lladdr])),
    routes: new Map(own.map(({ dst, gateway = "" }) => [dst, gateway])),
  };
}

async function readFdb(): Promise<Tables["fdb"]> {
  const entries = await show<{ mac: string; dst?: string }>("bridge", "fdb", "show", "dev", DEVICE);
  return new Map(entries.flatMap(({ mac, dst }) => (dst ? [[mac, dst]] : [])));
}
