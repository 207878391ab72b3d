import { writeFile } from "node:fs/promises";
import { hasCode } from "../errors.ts";
import { CNI_CONFIG, cniConfig } from "./cni-config.ts";
import { BRIDGE, VXLAN_DEVICE as DEVICE } from "./devices.ts";
import { batch, ensureFile, type Link, linkWith, type Route, show } from "./host.ts";
import { ensureTable, tableEvent } from "./nft.ts";
import { addressOf, type ClusterNode, NODES } from "./nodes.ts";
import { FILTER_TABLE, filterTable, type Tunnel } from "./overlay-filter.ts";
import type { Reconciler } from "./reconciler.ts";
import { type Settings, versionOf } from "./settings.ts";

// Pod traffic between nodes goes through one VXLAN device. Each node's end has the first address of its pod range and a
// MAC address taken from its Node's uid, so nothing needs to be published or learnt.

/** The bytes that VXLAN adds to a packet, by the IP version between the nodes. */
const OVERHEAD = { 4: 50, 6: 70 };

/** What leads from the device to the other nodes' pods. */
export interface Tables {
  /** The forwarding database: from the MAC address of a node's end, to the node's address. */
  fdb: Map<string, string>;
  /** From the IP address of a node's end, to its MAC address. */
  neighbours: Map<string, string>;
  /** From a pod range, to the IP address of its node's end. */
  routes: Map<string, string>;
}

export const overlay: Reconciler = {
  name: "pod network",
  runsOn: ({ hasOverlay }) => hasOverlay,
  resync: 60,
  // A restart of systemd-networkd, for one, removes routes that it did not make.
  wakesOn: new RegExp(`^Deleted .* ${DEVICE}\\b| ${DEVICE}: .* state DOWN|${tableEvent(FILTER_TABLE)}`),
  async reconcile({ settings, read }) {
    const nodes = read(NODES);
    const tunnel = nodes ? tunnelOf(settings, nodes) : await runningTunnel(settings);
    // The device listens as soon as it is up, so its filter comes first.
    await ensureTable(FILTER_TABLE, filterTable(settings, tunnel));
    const links = await linksWithDevice(settings);
    const mtu = settings.mtu ?? linkWith(settings.address, links).mtu - OVERHEAD[versionOf(settings.address)];
    const self = nodes?.find(({ name, podRanges }) => name === settings.name && podRanges.length > 0);
    // A new MAC address empties the neighbour table, so the tables are read after this.
    await batch("ip", linkCommands(links, mtu, self));
    // Without a list of the Nodes, what an earlier run set up is the best there is.
    if (!nodes) return;

    const { bridge, ip } = tableCommands(await readTables(settings), wantedTables(settings, nodes));
    const outcomes = await Promise.allSettled([batch("bridge", bridge), batch("ip", ip)]);
    // This makes the node Ready, so it comes last. One peer that cannot be routed to must not hold it up.
    if (self) await ensureFile(CNI_CONFIG, cniConfig(self.podRanges, mtu));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  },
};

function tunnelOf(settings: Settings, nodes: ClusterNode[]): Tunnel {
  const addresses = (isOwn: boolean): string[] =>
    nodes.filter(({ name }) => (name === settings.name) === isOwn).flatMap((node) => addressOf(node, settings) ?? []);
  return { senders: addresses(false), own: [settings.address, ...addresses(true)] };
}

/** Without a list of the Nodes, those that the device sends to may send to it. After a reboot there are none. */
async function runningTunnel(settings: Settings): Promise<Tunnel> {
  const hasDevice = (await show<Link>("ip", "link", "show")).some(({ ifname }) => ifname === DEVICE);
  return { senders: hasDevice ? [...(await readTables(settings)).fdb.values()] : [], own: [settings.address] };
}

/** The last five bytes of the uid, after one that marks the address as locally administered. */
function macOf({ uid }: ClusterNode): string {
  return `02${uid.slice(-10).replace(/../g, ":$&")}`;
}

function firstAddress(range: string): string {
  return range.replace(/\/.*/, "");
}

/** `self` is undefined while this node has no Node, or no pod range. */
export function linkCommands(links: Link[], mtu: number, self: ClusterNode | undefined): string[] {
  const [device, bridge] = [DEVICE, BRIDGE].map((name) => links.find(({ ifname }) => ifname === name));
  const commands: string[] = [];
  if (device?.mtu !== mtu || !device.flags.includes("UP")) commands.push(`link set ${DEVICE} mtu ${mtu} up`);
  if (bridge && bridge.mtu !== mtu) commands.push(`link set ${BRIDGE} mtu ${mtu}`);
  if (!self) return commands;

  if (device?.address !== macOf(self)) commands.push(`link set ${DEVICE} address ${macOf(self)}`);
  const wanted = self.podRanges.map((range) => `${firstAddress(range)}/${versionOf(range) === 4 ? 32 : 128}`);
  const found = (device?.addr_info ?? []).flatMap((one) =>
    one.scope === "global" ? `${one.local}/${one.prefixlen}` : [],
  );
  // Add before deleting: a device that loses its last IPv4 address loses its routes.
  for (const address of wanted.filter((one) => !found.includes(one))) {
    commands.push(`address add ${address} dev ${DEVICE}${versionOf(address) === 6 ? " nodad" : ""}`);
  }
  for (const address of found.filter((one) => !wanted.includes(one))) {
    commands.push(`address delete ${address} dev ${DEVICE}`);
  }
  return commands;
}

export function wantedTables(settings: Settings, nodes: ClusterNode[]): Tables {
  const tables: Tables = { fdb: new Map(), neighbours: new Map(), routes: new Map() };
  for (const node of nodes) {
    const address = addressOf(node, settings);
    if (node.name === settings.name || !address) continue;
    for (const range of node.podRanges) {
      tables.fdb.set(macOf(node), address);
      tables.neighbours.set(firstAddress(range), macOf(node));
      tables.routes.set(range, firstAddress(range));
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
        ([end, mac]) => `neighbour replace ${end} lladdr ${mac} dev ${DEVICE} nud permanent`,
      ),
      ...missing("routes").map(([range, end]) => `route replace ${range} via ${end} dev ${DEVICE} onlink`),
      ...surplus("routes").map((range) => `route delete ${range} dev ${DEVICE}`),
      ...surplus("neighbours").map((end) => `neighbour delete ${end} dev ${DEVICE}`),
    ],
  };
}

/** The host's interfaces, once the device is among them. */
async function linksWithDevice({ address, vxlanPort }: Settings): Promise<Link[]> {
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

async function readTables({ families }: Settings): Promise<Tables> {
  const [fdb, neighbours, ...routes] = await Promise.all([
    show<{ mac: string; dst?: string }>("bridge", "fdb", "show", "dev", DEVICE),
    show<{ dst: string; lladdr: string }>("ip", "neighbour", "show", "dev", DEVICE, "nud", "permanent"),
    ...families.map(({ version }) => show<Route>("ip", `-${version}`, "route", "show", "dev", DEVICE)),
  ]);
  // A route of any other shape is the kernel's or the user's.
  const own = routes.flat().filter(({ dst, gateway }) => gateway === firstAddress(dst));
  return {
    fdb: new Map(fdb.flatMap(({ mac, dst }) => (dst ? [[mac, dst]] : []))),
    neighbours: new Map(neighbours.map(({ dst, lladdr }) => [dst, lladdr])),
    routes: new Map(own.map(({ dst }) => [dst, firstAddress(dst)])),
  };
}
