import { mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ensureBase } from "../../dist/providers/local/base.js";
import { LocalMachine } from "../../dist/providers/local/machine.js";
import { run, start, succeeded } from "./run.js";
import { CACHE } from "./setup.js";

const SYSTEM = { suite: "trixie", extraPackages: ["linux-image-cloud-amd64", "udev", "kmod", "runc", "mmdebstrap"] };

/**
 * A host with a kernel of its own, on a lab's network: cgroup v2, modules, swap, huge pages, and a page cache that a
 * power cut really loses. QEMU emulates its processor, so it is about ten times slower than a lab host.
 */
export class VirtualMachine {
  address = "10.77.0.200";

  constructor(lab) {
    this.lab = lab;
    this.disk = join(lab.folder, "vm.img");
  }

  /** `copies` are paths on this machine, by their path on the new one. */
  async create(copies) {
    const { network, folder } = this.lab;
    this.base = await ensureBase(CACHE, SYSTEM);
    const identity = new LocalMachine(network, "vm");
    await identity.create(200, this.base);
    const root = join(folder, "vm-root");
    await run(["cp", "-a", this.base, root]);
    await run(["cp", "-a", `${identity.folder}/upper/.`, root]);
    const link = `[Match]\nName=e*\n[Network]\nAddress=${this.address}/16\nGateway=${network.gateway}\n`;
    await writeFile(join(root, "etc/systemd/network/lab.network"), link);
    await run(["chroot", root, "systemctl", "enable", "systemd-networkd"]);
    for (const [path, source] of Object.entries(copies)) {
      await mkdir(dirname(join(root, path)), { recursive: true });
      await run(["cp", "-aH", source, join(root, path)]);
    }
    await run(["mkfs.ext4", "-q", "-d", root, this.disk, "16G"]);
    await rm(root, { recursive: true });
    await run(network.inside("ip", "tuntap", "add", "vm0", "mode", "tap"));
    await run(network.inside("ip", "link", "set", "vm0", "master", "bridge0", "up"));
  }

  async powerOn() {
    const qemu = [
      ...["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "4G", "-display", "none"],
      ...["-kernel", join(this.base, "vmlinuz"), "-initrd", join(this.base, "initrd.img")],
      ...["-append", "root=/dev/vda rw mitigations=off", "-drive", `file=${this.disk},format=raw,if=virtio`],
      ...["-nic", "tap,ifname=vm0,script=no,downscript=no,model=virtio-net-pci"],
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
