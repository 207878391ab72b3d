import { randomBytes } from "node:crypto";
import { appendFile, mkdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { GarboardError } from "../../errors.ts";
import { ifExists, readJson, writePrivate } from "../../os/files.ts";
import { attempt, type Command, exec, lastLines } from "../../os/process.ts";
import { containerConfig } from "./container.ts";
import { DESTROYED, ipBatch, type LocalNetwork, makeKey } from "./network.ts";
import { removeTree } from "./remove-tree.ts";

/** The disk is mounted where only the machine sees it, so it goes when the machine stops. */
const BOOT = `
  mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=work rootfs
  exec runc --root "$1" create --pid-file pid "$2"`;

/** A Debian host with systemd and sshd, made of namespaces. */
export class LocalMachine {
  readonly name: string;
  readonly folder: string;
  private readonly network: LocalNetwork;

  constructor(network: LocalNetwork, name: string) {
    this.network = network;
    this.name = name;
    this.folder = join(network.folder, "hosts", name);
  }

  /** Its place in the subnet. Undefined until its disk is whole. */
  async number(): Promise<number | undefined> {
    return (await readJson<{ number: number }>(join(this.folder, "machine.json")))?.number;
  }

  async create(number: number, base: string, id = randomBytes(16).toString("hex")): Promise<void> {
    await removeTree(this.folder);
    for (const name of ["upper/etc/ssh", "work", "rootfs"]) await mkdir(join(this.folder, name), { recursive: true });
    await symlink(base, join(this.folder, "base"));
    // containerd's overlay snapshots cannot lie on an overlay.
    await exec(["cp", "-aT", join(base, "var/lib"), join(this.folder, "var-lib")]);
    const files = {
      "etc/hostname": `${this.name}\n`,
      "etc/hosts": `127.0.0.1 localhost\n127.0.1.1 ${this.name}\n`,
      "etc/machine-id": `${id}\n`,
      "etc/resolv.conf": `nameserver ${this.network.gateway}\n`,
      "root/.ssh/authorized_keys": await readFile(`${this.network.ssh.identityFile}.pub`, "utf8"),
    };
    for (const [name, content] of Object.entries(files)) {
      await mkdir(dirname(join(this.folder, "upper", name)), { recursive: true });
      await writeFile(join(this.folder, "upper", name), content);
    }
    const hostKey = join(this.folder, "upper/etc/ssh/ssh_host_ed25519_key");
    await makeKey(hostKey);
    // Whatever this process's umask, the machine's own users must be able to read their system.
    await exec(["chmod", "-R", "go+rX", join(this.folder, "upper")]);
    await exec(["chmod", "go=", hostKey, join(this.folder, "upper/root")]);
    const known = `${this.network.addressOf(number)} ${await readFile(`${hostKey}.pub`, "utf8")}`;
    await appendFile(this.network.ssh.knownHostsFile, known);
    await writePrivate(join(this.folder, "machine.json"), JSON.stringify({ number }));
  }

  async isRunning(): Promise<boolean> {
    return (await attempt(this.runc("state", this.name))).stdout.includes('"status": "running"');
  }

  async powerOn(): Promise<void> {
    const number = await this.number();
    if (number === undefined) throw new GarboardError("not-found", `the machine ${this.name} has no disk`);
    await this.powerOff();
    const config = await containerConfig(this.name, `${this.network.name}-${this.name}`, this.folder, this.network);
    await writeFile(join(this.folder, "config.json"), JSON.stringify(config));
    // The machine keeps runc's output, which therefore cannot be a pipe to this process.
    const boot = ["sh", "-ec", `exec </dev/null >console 2>&1 ${BOOT}`, "sh", this.network.runtimeFolder, this.name];
    if ((await attempt(["setsid", "--wait", "unshare", "--mount", ...boot], { cwd: this.folder })).status !== 0) {
      throw new GarboardError("command-failed", "the machine did not start", {
        log: lastLines((await ifExists(readFile(join(this.folder, "console"), "utf8"))) ?? ""),
        hint: "local machines need runc, and GARBOARD_HOME on a disk that can hold an overlay, such as ext4 or XFS.",
      });
    }
    await this.plugIn(number);
    await exec(this.runc("start", this.name));
  }

  private async plugIn(number: number): Promise<void> {
    const { network } = this;
    const pid = await this.pid();
    const mac = `02:00:${number.toString(16).padStart(8, "0").replace(/..\B/g, "$&:")}`;
    await network.ip(
      `link add host${number} type veth peer name eth0 address ${mac} netns ${pid}`,
      `link set host${number} master bridge0 up`,
    );
    await ipBatch(["nsenter", "--target", pid, "--net", "ip"], network.wiringOf(number));
  }

  /** A command line that runs a program of this machine in the other's network namespace. */
  async onItsNetwork(...command: Command): Promise<Command> {
    // The process id of a machine that has stopped may be anybody's by now.
    if (!(await this.isRunning())) throw new GarboardError("not-found", `the machine ${this.name} is not running`);
    return ["nsenter", "--target", await this.pid(), "--net", ...command];
  }

  private pid(): Promise<string> {
    return readFile(join(this.folder, "pid"), "utf8");
  }

  /** As by pulling the plug. */
  async powerOff(): Promise<void> {
    await attempt(this.network.inside("ip", "link", "delete", `host${await this.number()}`));
    await exec(this.runc("delete", "--force", this.name));
  }

  /** A command line that runs a program in the machine, as root. */
  inside(...command: Command): Command {
    return this.runc("exec", this.name, ...command);
  }

  async destroy(): Promise<void> {
    await this.powerOff();
    await rm(join(this.folder, "machine.json"), { force: true });
    await removeTree(this.folder);
    // A mount in the folder keeps it there, and it must not pass for a half-made machine.
    await ifExists(writeFile(join(this.folder, DESTROYED), ""));
  }

  private runc(...args: string[]): Command {
    return ["runc", "--root", this.network.runtimeFolder, ...args];
  }
}
