import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { INIT } from "./base.ts";

/** In the order of the kernel's bits. */
const CAPABILITIES = `CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
  NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE
  SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL
  SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`.split(
  /\s+/,
);

/** These act on the real machine. */
const WITHHELD = new Set(["SYS_MODULE", "SYS_RAWIO", "SYS_BOOT", "SYS_TIME", "AUDIT_CONTROL", "AUDIT_READ"]);

/** runc's config.json for a machine whose disk is in `folder`. */
export async function containerConfig(
  hostname: string,
  cgroup: string,
  folder: string,
  { hidesDisks }: { hidesDisks: boolean },
): Promise<object> {
  const held = BigInt(`0x${/^CapBnd:\s*(\w+)/m.exec(await readFile("/proc/self/status", "utf8"))?.[1]}`);
  const granted = CAPABILITIES.filter((name, bit) => (held >> BigInt(bit)) & 1n && !WITHHELD.has(name)).map(
    (name) => `CAP_${name}`,
  );
  const mount = (destination: string, type: string, ...options: string[]): object => ({
    destination,
    type,
    source: type,
    options,
  });
  return {
    ociVersion: "1.0.2",
    hostname,
    root: { path: "rootfs" },
    process: {
      args: [INIT],
      cwd: "/",
      user: { uid: 0, gid: 0 },
      env: [
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
        "container=garboard",
        // Lets systemd 257 start where the real machine has cgroup v1.
        "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
      ],
      capabilities: { bounding: granted, effective: granted, permitted: granted },
    },
    mounts: [
      mount("/proc", "proc"),
      mount("/dev", "tmpfs", "nosuid", "mode=755"),
      mount("/dev/pts", "devpts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
      mount("/dev/shm", "tmpfs", "nosuid", "nodev", "mode=1777"),
      mount("/dev/mqueue", "mqueue", "nosuid", "nodev", "noexec"),
      mount("/sys", "sysfs", "nosuid", "nodev", "noexec", "ro"),
      mount("/sys/fs/cgroup", "cgroup", "nosuid", "nodev", "noexec"),
      mount("/run", "tmpfs", "nosuid", "mode=755"),
      { destination: "/var/lib", type: "bind", source: join(folder, "var-lib"), options: ["rbind"] },
    ],
    linux: {
      // A relative path keeps the machine under whatever limits this process has.
      cgroupsPath: cgroup,
      namespaces: ["pid", "ipc", "uts", "mount", "cgroup", "network"].map((type) => ({ type })),
      readonlyPaths: ["/proc/sysrq-trigger"],
      resources: {
        devices: [{ allow: true, access: "rwm" }, ...(hidesDisks ? [{ allow: false, type: "b", access: "rw" }] : [])],
      },
    },
  };
}
