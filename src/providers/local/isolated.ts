import { existsSync } from "node:fs";
import { isIPv6 } from "node:net";
import { basename, join } from "node:path";
import { attempt, type Command, exec } from "../../os/process.ts";
import type { OnProgress } from "../../os/progress.ts";
import { range, tidyRange } from "../../spec/addresses.ts";
import type { SshTarget } from "../../spec/cluster.ts";
import type { PortForward } from "../provider.ts";
import { DEFAULT_BASE, ensureBase, ensureDefaultBase } from "./base.ts";
import type { Daemon } from "./daemon.ts";
import { LocalMachine } from "./machine.ts";
import { LocalNetwork } from "./network.ts";
import { PublishedApi } from "./published-api.ts";
import { removeTree } from "./remove-tree.ts";

// Machines that may have any address, because they have no link to anything else. This file makes no interface that
// leads out of their network's namespace, and must never get one.

/** Neither can clash with a cluster's own ranges. */
const GATEWAY_SUBNET = "169.254.255.0/24";
const GATEWAY_6 = "fd67:6172:626f:6172::1";

export interface IsolatedHost {
  name: string;
  /** With their prefix lengths. SSH dials the first. */
  addresses: string[];
  machineId?: string | undefined;
}

class IsolatedNetwork extends LocalNetwork {
  override readonly hidesDisks = true;
  readonly hosts: IsolatedHost[] = [];
  mtu = 1500;

  override addressOf(number: number): string {
    return this.addressesOf(number)[0]?.replace(/\/.*/, "") ?? "";
  }

  override wiringOf(number: number): string[] {
    return [
      `link set eth0 mtu ${this.mtu} up`,
      ...this.addressesOf(number).flatMap((address) => {
        const [flags, gateway] = range(address).bits === 128 ? [" nodad", GATEWAY_6] : ["", this.gateway];
        return [`address add ${address} dev eth0${flags}`, `route add default via ${gateway} dev eth0 onlink`];
      }),
    ];
  }

  /** The first number is the gateway's. */
  numberOf(host: IsolatedHost): number {
    if (!this.hosts.includes(host)) this.hosts.push(host);
    return this.hosts.indexOf(host) + 2;
  }

  private addressesOf(number: number): string[] {
    return this.hosts[number - 2]?.addresses ?? [];
  }
}

export class IsolatedMachines {
  private readonly network: IsolatedNetwork;
  private readonly root: string;

  /** The name of `root` sets them apart from all others. `erase` deletes it, with whatever else it holds. */
  constructor(root: string) {
    this.root = root;
    this.network = new IsolatedNetwork(`twin-${basename(root).slice(-8)}`, join(root, "machines"), GATEWAY_SUBNET);
  }

  /** Throws if a tool is missing, and builds the machines' system on first use. Without the tools, nothing could be erased either. */
  static async prepare(cache: string, signal: AbortSignal, onProgress: OnProgress | undefined): Promise<void> {
    for (const tool of ["runc", "nsenter", "unshare", "ip"]) await attempt([tool, "-V"]);
    await ensureDefaultBase(cache, signal, onProgress);
  }

  /** False once this machine has restarted. */
  exists(): boolean {
    return existsSync(this.network.namespace);
  }

  /** The gateway routes among the hosts' subnets, and answers any other packet with "unreachable". */
  async create(hosts: IsolatedHost[], mtu: number): Promise<void> {
    const { network } = this;
    network.mtu = mtu;
    await network.create();
    await network.enableForwarding();
    const subnets = [...new Set(hosts.flatMap(({ addresses }) => addresses.map(tidyRange)))];
    if (subnets.some((subnet) => range(subnet).bits === 128)) {
      await network.ip(`address add ${GATEWAY_6}/64 dev bridge0 nodad`);
      await exec(network.inside("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding"));
    }
    await network.ip(...subnets.map((subnet) => `route replace ${subnet} dev bridge0`));
  }

  /** Where a host with this address reaches the programs that `daemon` runs. */
  gatewayFor(address: string): string {
    return isIPv6(address) ? GATEWAY_6 : this.network.gateway;
  }

  targetOf(host: IsolatedHost): SshTarget {
    const { network } = this;
    return { address: network.addressOf(network.numberOf(host)), ssh: network.ssh, namespace: network.namespace };
  }

  async start(host: IsolatedHost, cache: string): Promise<void> {
    const [machine, number] = [this.machine(host), this.network.numberOf(host)];
    await machine.create(number, await ensureBase(cache, DEFAULT_BASE), host.machineId);
    await machine.powerOn();
    await this.network.ip(`link set host${number} mtu ${this.network.mtu}`, "neighbour flush dev bridge0");
  }

  powerOff(host: IsolatedHost): Promise<void> {
    return this.machine(host).powerOff();
  }

  async write(host: IsolatedHost, folder: string, name: string, content: string): Promise<void> {
    const script = 'mkdir -p "$1" && cat >"$1/.new" && mv "$1/.new" "$1/$2"';
    await exec(this.machine(host).inside("sh", "-c", script, "sh", folder, name), { input: content });
  }

  async route(subnet: string, via: string): Promise<void> {
    await this.network.ip(`route replace ${subnet} via ${via} dev bridge0`);
  }

  /** Those of the kernel settings that a network namespace has for itself. */
  async settable(names: string[]): Promise<Set<string>> {
    const pathOf = (name: string): string => name.replace(/[./]/g, (mark) => (mark === "." ? "/" : "."));
    const found = new Set<string>();
    for (const name of new Set(names.filter((one) => one.startsWith("net.")))) {
      const { status } = await attempt(this.network.inside("test", "-w", `/proc/sys/${pathOf(name)}`));
      if (status === 0) found.add(name);
    }
    return found;
  }

  /** A command line that runs a program of this machine with the host's addresses and routes, and no others. */
  onNetworkOf(host: IsolatedHost, ...command: Command): Promise<Command> {
    return this.machine(host).onItsNetwork(...command);
  }

  /** Starts a program at the gateway. It runs until `erase`. */
  async daemon(name: string, command: Command): Promise<Daemon> {
    const daemon = this.network.daemon(name);
    await daemon.start(this.network.inside(...command));
    return daemon;
  }

  /** A way in from 127.0.0.1. No connection can be opened through it the other way. */
  portForward(): PortForward {
    return new PublishedApi(this.network);
  }

  async erase(): Promise<void> {
    const { network } = this;
    await Promise.all((await network.machineNames()).map((name) => new LocalMachine(network, name).destroy()));
    await network.destroy();
    await removeTree(this.root);
  }

  private machine(host: IsolatedHost): LocalMachine {
    // A host may take the name of one that leaves.
    return new LocalMachine(this.network, `${this.network.numberOf(host)}-${host.name}`.slice(0, 60));
  }
}
