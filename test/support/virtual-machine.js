import { mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ensureBase } from "../../dist/providers/local/base.js";
import { LocalMachine } from "../../dist/providers/local/machine.js";
import { run, start, succeeded } from "./run.js";
import { CACHE } from "./setup.js";

const KERNEL = ["linux-image-cloud-amd64", "udev", "kmod"];
const SYSTEM = { suite: "trixie", extraPackages: [...KERNEL, "runc", "mmdebstrap"] };
/** It boots with either security module. */
export const CONFINED = { suite: "trixie", extraPackages: [...KERNEL, "selinux-policy-default", "apparmor"] };

/**
 * A host with a kernel of its own, on a lab's network: cgroup v2, modules, swap, huge pages, and a page cache that a
 * power cut really loses. QEMU emulates its processor, so it is about ten times slower than a lab host.
 */
export class VirtualMachine {
  /** `number` ends its address, and `security` is "selinux" or "apparmor". */
  constructor(lab, { number = 200, security, cpus = 2, memory = "4G" } = {}) {
    Object.assign(this, { lab, number, security, cpus, memory });
    this.name = `vm${number}`;
    this.address = `10.77.0.${number}`;
    this.disk = join(lab.folder, `${this.name}.img`);
  }

  /** `copies` are paths on this machine, by their path on the new one. */
  async create(copies = {}) {
    const { network, folder } = this.lab;
    this.base = await ensureBase(CACHE, this.security ? CONFINED : SYSTEM);
    const identity = new LocalMachine(network, this.name);
    await identity.create(this.number, this.base);
    const root = join(folder, `${this.name}-root`);
    await run(["cp", "-a", this.base, root]);
    await run(["cp", "-a", `${identity.folder}/upper/.`, root]);
    const link = `[Match]\nName=e*\n[Network]\nAddress=${this.address}/16\nGateway=${network.gateway}\n`;
    await writeFile(join(root, "etc/systemd/network/lab.network"), link);
    await run(["chroot", root, "systemctl", "enable", "systemd-networkd"]);
    for (const [path, source] of Object.entries(copies)) {
      await mkdir(dirname(join(root, path)), { recursive: true });
      await run(["cp", "-aH", source, join(root, path)]);
    }
    if (this.security === "selinux") {
      await run(["chroot", root, "setfiles", "-F", "-m", "/etc/selinux/default/contexts/files/file_contexts", "/"]);
    }
    await run(["mkfs.ext4", "-q", "-d", root, this.disk, "16G"]);
    await rm(root, { recursive: true });
    await run(network.inside("ip", "tuntap", "add", this.name, "mode", "tap"));
    await run(network.inside("ip", "link", "set", this.name, "master", "bridge0", "up"));
  }

  async powerOn() {
    const security = { selinux: "security=selinux enforcing=1", apparmor: "security=apparmor" }[this.security] ?? "";
    const mac = `52:54:00:00:00:${this.number.toString(16)}`;
    const qemu = [
      ...["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-display", "none"],
      ...["-smp", String(this.cpus), "-m", this.memory],
      ...["-kernel", join(this.base, "vmlinuz"), "-initrd", join(this.base, "initrd.img")],
      ...["-append", `root=/dev/vda rw mitigations=off ${security}`],
      ...["-drive", `file=${this.disk},format=raw,if=virtio`],
      ...["-nic", `tap,ifname=${this.name},script=no,downscript=no,model=virtio-net-pci,mac=${mac}`],
    ];
    this.qemu = start(this.lab.network.inside(...qemu));
    while ((await this.attempt("true")).status !== 0) {
      if (this.qemu.child.exitCode !== null) throw new Error((await this.qemu.done).stderr);
      await sleep(2000);
    }
  }

  async powerOff() {
    this.qemu?.child.kill("SIGKILL");
    await this.qemu?.done;
  }

  attempt(script) {
    const { identityFile, knownHostsFile, configFile } = this.lab.network.ssh;
    const options = ["-F", configFile, "-i", identityFile, "-o", `UserKnownHostsFile=${knownHostsFile}`];
    return start(this.lab.network.inside("ssh", ...options, `root@${this.address}`, "sh -e"), { input: script }).done;
  }

  async sh(script) {
    return succeeded(await this.attempt(script));
  }
}
