import { readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { GarboardError } from "../../errors.ts";
import { ifExists, readJson, writePrivate } from "../../os/files.ts";
import { attempt, exec } from "../../os/process.ts";
import { overlap } from "../../spec/addresses.ts";
import { LocalNetwork } from "./network.ts";

// Clusters that name the same `local.network` get a veth pair between each two of their namespaces. A pair is deleted
// with either end, so no cluster's life depends on another's.

interface Membership {
  network: string;
  cluster: string;
  subnet: string;
}

const FILE = "shared.json";

function vethTo({ folder }: LocalNetwork): string {
  return `to-${basename(folder)}`;
}

export class SharedNetwork {
  private readonly own: LocalNetwork;
  private readonly wanted: Membership | undefined;

  constructor(own: LocalNetwork, cluster: string, network: string | undefined) {
    this.own = own;
    this.wanted = network === undefined ? undefined : { network, cluster, subnet: own.subnet };
  }

  /** Throws if the cluster could not join. `inner` are its pod and service ranges. */
  async isCurrent(inner: readonly string[]): Promise<boolean> {
    const { own, wanted } = this;
    const peers = await this.peers();
    for (const { cluster, peer } of peers) {
      const clash = [own.subnet, ...inner].find((range) => overlap(range, peer.subnet));
      if (clash) {
        throw new GarboardError(
          "refused",
          `${clash} overlaps ${peer.subnet}, the subnet of ${cluster} on the network ${wanted?.network}`,
          {
            hint: "give each cluster on a network a `local.subnet` of its own, such as 172.29.1.0/24 and 172.29.2.0/24.",
          },
        );
      }
    }
    if ((await readJson<Membership>(join(own.folder, FILE)))?.network !== wanted?.network) return false;
    for (const { peer } of peers) {
      const isRouted = (await attempt(own.inside("ip", "route", "show", peer.subnet))).stdout.includes(vethTo(peer));
      if (!isRouted && (await peer.isUp())) return false;
    }
    return true;
  }

  async connect(): Promise<void> {
    const { own, wanted } = this;
    // Of two clusters that join at once, the later one thus sees the other.
    if (wanted) await writePrivate(join(own.folder, FILE), JSON.stringify(wanted));
    const peers = (await this.peers()).map(({ peer }) => peer);
    for (const veth of (await exec(own.inside("ip", "-brief", "link"))).match(/^to-\w+/gm) ?? []) {
      if (!peers.some((peer) => vethTo(peer) === veth)) await exec(own.inside("ip", "link", "delete", veth));
    }
    if (!wanted) await rm(join(own.folder, FILE), { force: true });
    for (const peer of peers) {
      if (!(await peer.isUp())) continue;
      const farEnd = ["peer", "name", vethTo(own), "netns", peer.name];
      // It may be there already. If it is not, what follows fails.
      await attempt(own.inside("ip", "link", "add", vethTo(peer), "type", "veth", ...farEnd));
      await route(peer, own);
      await route(own, peer);
    }
  }

  private async peers(): Promise<{ cluster: string; peer: LocalNetwork }[]> {
    const machines = dirname(this.own.folder);
    const peers = [];
    for (const id of this.wanted ? ((await ifExists(readdir(machines))) ?? []) : []) {
      const folder = join(machines, id);
      const other = folder === this.own.folder ? undefined : await readJson<Membership>(join(folder, FILE));
      if (other && other.network === this.wanted?.network)
        peers.push({ cluster: other.cluster, peer: new LocalNetwork(id, folder, other.subnet) });
    }
    return peers;
  }
}

async function route(here: LocalNetwork, there: LocalNetwork): Promise<void> {
  await here.enableForwarding();
  await here.ip(
    `link set ${vethTo(there)} up`,
    `route replace ${there.subnet} via ${there.gateway} dev ${vethTo(there)} onlink src ${here.gateway}`,
  );
}
