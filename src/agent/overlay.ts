import { writeFile } from "node:fs/promises";
import { hasCode } from "../errors.ts";
import { formatList } from "../os/format.ts";
import { VXLAN_OVERHEAD, WIREGUARD_EXTRA } from "../spec/tunnels.ts";
import { CNI_CONFIG, cniConfig } from "./cni-config.ts";
import { BRIDGE, VXLAN_DEVICE as DEVICE, WIREGUARD_DEVICE } from "./devices.ts";
import { encrypt, hasKey, markEncrypted, publish } from "./encryption.ts";
import { batch, ensureFile, type Link, linkWith, type Route, show } from "./host.ts";
import { addressCommands, firstAddress, resizePods, upCommands } from "./links.ts";
import { ensureTable, tableEvent } from "./nft.ts";
import { addressOf, type ClusterNode, NO_KEY, NODES } from "./nodes.ts";
import { FILTER_TABLE, filterTable } from "./overlay-filter.ts";
import type { Reconciler } from "./reconciler.ts";
import { type Settings, versionOf } from "./settings.ts";
import { deleteWireguard } from "./wireguard.ts";

// Pod traffic between nodes goes through one VXLAN device. Each node's end has the first address of its pod range and a
// MAC address taken from its Node's uid, so nothing needs to be published or learnt. encryption.ts takes nodes off it.

const TUNNELS = `(${DEVICE}|${WIREGUARD_DEVICE})`;

/** What leads from the device to the other nodes' pods. */
export interface Tables {
  /** The forwarding database: from the MAC address of a node's end, to the node's address. */
  fdb: Map<string, string>;
  /** From the IP address of a node's end, to its MAC address. */
  neighbours: Map<string, string>;
  /** From a pod range, to the IP address of its node's end. */
  routes: Map<string, string>;
}

/** Seconds for which a node that has changed over still takes VXLAN from the other, which notices a little later. */
const GRACE = 5;
/** By address: when that ends. */
const graces = new Map<string, number>();

export const overlay: Reconciler = {
  name: "pod network",
  runsOn: ({ hasOverlay }) => hasOverlay,
  resync: 60,
  // A restart of systemd-networkd, for one, removes routes that it did not make.
  wakesOn: new RegExp(`^Deleted .* ${TUNNELS}\\b| ${TUNNELS}: .* state DOWN|${tableEvent(FILTER_TABLE)}`),
  async reconcile(context) {
    const { settings, read } = context;
    const { name, address, wireguardPort: port } = settings;
    const nodes = read(NODES);
    const self = nodes?.find((node) => node.name === name && node.podRanges.length > 0);
    const others = nodes?.filter((node) => node.name !== name);
    const addresses = (some: ClusterNode[]): string[] => some.flatMap((node) => addressOf(node, settings) ?? []);
    const own = [address, ...addresses(self ? [self] : [])];
    const filter = (senders: string[]): Promise<void> =>
      ensureTable(FILTER_TABLE, filterTable(settings, { senders: [...senders, ...inGrace()], own }));

    // The device listens as soon as it is up, so its filter comes first. Without a list of the Nodes, those that it sends
    // to may send to it. After a reboot there are none.
    const fdb = port || !others ? await runningFdb() : new Map<string, string>();
    await filter(port || !others ? [...fdb.values()] : addresses(others));
    const links = await linksWithDevice(settings);
    const mtu = settings.mtu ?? linkWith(address, links).mtu - VXLAN_OVERHEAD[versionOf(address)];
    const podMtu = port && !settings.mtu ? mtu - WIREGUARD_EXTRA : mtu;
    // A new MAC address empties the neighbour table, so the tables are read after this.
    await batch("ip", linkCommands(links, mtu, self, podMtu));

    const isOnVxlan = (node: ClusterNode): boolean => fdb.has(macOf(node));
    const encryption = port ? await encrypt(context, { port, mtu: podMtu, links, self, others, isOnVxlan }) : undefined;
    // Without a list of the Nodes, what an earlier run set up is the best there is.
    if (!others) return;
    // The others go on with WireGuard until they see this. So does this node, which it wakes at the same moment.
    if (!port && self && hasKey(self)) return publish(context, NO_KEY);

    const onVxlan = encryption?.onVxlan ?? others;
    if (encryption) {
      const left = new Set(onVxlan);
      for (const one of addresses(others.filter((node) => isOnVxlan(node) && !left.has(node))))
        graces.set(one, performance.now() + GRACE * 1000);
      await filter(addresses(onVxlan));
      if (graces.size > 0) context.again(1);
    }
    const { bridge, ip } = tableCommands(await readTables(settings), wantedTables(settings, onVxlan));
    const outcomes = await Promise.allSettled([batch("bridge", bridge), batch("ip", ip)]);
    // This makes the node Ready, so it comes late. One peer that cannot be routed to must not hold it up.
    if (self) await ensureFile(CNI_CONFIG, cniConfig(self.podRanges, podMtu));
    if (!port && links.some(({ ifname }) => ifname === WIREGUARD_DEVICE)) await deleteWireguard();
    await resizePods(links, podMtu);
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;

    const silent = port ? onVxlan.filter(hasKey).map((node) => node.name) : [];
    await markEncrypted(encryption?.isPublished && silent.length + graces.size === 0 ? port : undefined);
    if (silent.length > 0) throw new Error(`no WireGuard handshake yet with ${formatList(silent)} on UDP port ${port}`);
  },
};

function inGrace(): string[] {
  for (const [address, end] of graces) if (end < performance.now()) graces.delete(address);
  return [...graces.keys()];
}

async function runningFdb(): Promise<Tables["fdb"]> {
  return (await show<Link>("ip", "link", "show")).some(({ ifname }) => ifname === DEVICE) ? readFdb() : new Map();
}

/** The last five bytes of the uid, after one that marks the address as locally administered. */
function macOf({ uid }: ClusterNode): string {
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
    readFdb(),
    show<{ dst: string; lladdr: string }>("ip", "neighbour", "show", "dev", DEVICE, "nud", "permanent"),
    ...families.map(({ version }) => show<Route>("ip", `-${version}`, "route", "show", "dev", DEVICE)),
  ]);
  // A route of any other shape is the kernel's or the user's.
  const own = routes.flat().filter(({ dst, gateway }) => gateway === firstAddress(dst));
  return {
    fdb,
    neighbours: new Map(neighbours.map(({ dst, lladdr }) => [dst, lladdr])),
    routes: new Map(own.map(({ dst }) => [dst, firstAddress(dst)])),
  };
}

async function readFdb(): Promise<Tables["fdb"]> {
  const entries = await show<{ mac: string; dst?: string }>("bridge", "fdb", "show", "dev", DEVICE);
  return new Map(entries.flatMap(({ mac, dst }) => (dst ? [[mac, dst]] : [])));
}
