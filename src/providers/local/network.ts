import { existsSync } from "node:fs";
import { mkdir, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { GarboardError } from "../../errors.ts";
import { ifExists } from "../../os/files.ts";
import type { Folders } from "../../os/folders.ts";
import { attempt, type Command, exec } from "../../os/process.ts";
import { nthAddress, range } from "../../spec/addresses.ts";
import type { SshSettings } from "../../spec/schema.ts";
import { Daemon } from "./daemon.ts";
import { removeTree } from "./remove-tree.ts";
import { FIRST_MACHINE } from "./schema.ts";

/** The marker file in what is left of a destroyed machine's folder. */
export const DESTROYED = ".garboard-destroyed";

/** A bridge in a network namespace of its own, with no way in or out, and the folder of the machines on it. */
export class LocalNetwork {
  readonly name: string;
  readonly folder: string;
  readonly subnet: string;
  readonly namespace: string;
  readonly gateway: string;
  readonly ssh: Required<Pick<SshSettings, "user" | "identityFile" | "knownHostsFile" | "configFile">>;
  /** Where runc keeps the state of running machines. */
  readonly runtimeFolder: string;
  /** Its machines can read and write no block device of this one. */
  readonly hidesDisks: boolean = false;

  /** `id` sets it apart from every other network on this machine. */
  constructor(id: string, folder: string, subnet: string) {
    this.name = `garboard-${id}`;
    this.folder = folder;
    this.subnet = subnet;
    this.namespace = `/run/netns/${this.name}`;
    this.runtimeFolder = `/run/runc-${this.name}`;
    this.gateway = nthAddress(subnet, 1);
    this.ssh = {
      user: "root",
      identityFile: join(folder, "id_ed25519"),
      knownHostsFile: join(folder, "known_hosts"),
      configFile: join(folder, "ssh_config"),
    };
  }

  inside(...command: Command): Command {
    return ["nsenter", `--net=${this.namespace}`, ...command];
  }

  addressOf(number: number): string {
    return nthAddress(this.subnet, number);
  }

  /** The commands of `ip` with which a machine sets up its eth0. */
  wiringOf(number: number): string[] {
    return [
      `address add ${this.addressOf(number)}/${range(this.subnet).prefix} dev eth0`,
      "link set eth0 up",
      `route add default via ${this.gateway}`,
    ];
  }

  /** Runs commands of `ip` in the namespace, up to the first that fails. */
  ip(...commands: string[]): Promise<void> {
    return ipBatch(this.inside("ip"), commands);
  }

  async enableForwarding(): Promise<void> {
    await exec(this.inside("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"));
  }

  async isUp(): Promise<boolean> {
    return (await attempt(this.inside("ip", "route", "get", nthAddress(this.subnet, 2)))).stdout.includes("bridge0");
  }

  async create(): Promise<void> {
    await mkdir(join(this.folder, "hosts"), { recursive: true, mode: 0o700 });
    await makeKey(this.ssh.identityFile);
    // Keeps the user's own settings, such as a jump host for every address, away from these machines.
    await writeFile(this.ssh.configFile, "KexAlgorithms curve25519-sha256\n");
    if (await this.isUp()) return;
    await attempt(["ip", "netns", "delete", this.name]);
    await exec(["ip", "netns", "add", this.name]);
    await this.ip(
      "link set lo up",
      // Left to itself, a bridge changes its address as machines come and go.
      "link add bridge0 address 02:00:00:00:00:01 type bridge",
      `address add ${this.gateway}/${range(this.subnet).prefix} dev bridge0`,
      "link set bridge0 up",
    );
  }

  async machineNames(): Promise<string[]> {
    const names = (await ifExists(readdir(join(this.folder, "hosts")))) ?? [];
    return names.filter((name) => !existsSync(join(this.folder, "hosts", name, DESTROYED))).sort();
  }

  /** The places in the subnet for new machines, lowest first. Throws when there is none left. */
  *freeNumbers(taken: ReadonlySet<number | undefined>, isSpare = (_address: string) => true): Generator<number, never> {
    const { first, last } = range(this.subnet);
    for (let number = FIRST_MACHINE; number < last - first; number++)
      if (!taken.has(number) && isSpare(nthAddress(this.subnet, number))) yield number;
    throw new GarboardError("refused", `${this.subnet} has no address left for a new machine; nothing was changed`, {
      hint: "machines keep their addresses until the new ones have joined. Remove some in one apply, and add in the next.",
    });
  }

  daemon(name: string): Daemon {
    return new Daemon(join(this.folder, "daemons", name));
  }

  /** Its machines must be gone first. */
  async destroy(): Promise<void> {
    for (const name of (await ifExists(readdir(join(this.folder, "daemons")))) ?? []) await this.daemon(name).stop();
    if (existsSync(this.namespace)) await exec(["ip", "netns", "delete", this.name]);
    await removeTree(this.runtimeFolder, this.folder);
  }
}

/** The network of the cluster with this id. */
export function networkOf(id: string, { machines }: Folders, subnet: string): LocalNetwork {
  return new LocalNetwork(id.slice(0, 8), join(machines, id.slice(0, 8)), subnet);
}

/** `ip` is the command line that starts that program in some namespace. */
export async function ipBatch(ip: Command, commands: string[]): Promise<void> {
  await exec([...ip, "-batch", "-"], { input: `${commands.join("\n")}\n` });
}

export async function makeKey(path: string): Promise<void> {
  if (existsSync(`${path}.pub`)) return;
  await rm(path, { force: true });
  await exec(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "garboard", "-f", path]);
}
