import type { Problem } from "../errors.ts";
import type { Facts } from "../host/facts.ts";
import { formatBytes } from "../os/format.ts";

interface Disk {
  mountedOn: string;
  /** Bytes, or inodes. */
  size: number;
  free: number;
}

const DATA = "/var/lib";
/** These often have a disk of their own. */
const BELOW_DATA = ["etcd", "containerd", "kubelet"].map((name) => `${DATA}/${name}`);
/** With less than this free, the kubelet evicts pods. */
const LEAST = { shareOfBytes: 0.1, shareOfInodes: 0.05, bytesInContainer: 2 ** 30 };
const MAKE_ROOM = "make room: the kubelet evicts pods, and etcd stops on a full disk.";

/** What `df -P` prints, without its heading and complaints. */
function parseDf(output = "", unit = 1): Disk[] {
  return [...output.matchAll(/ (\d+) +\d+ +(-?\d+) +\S+ +(\/.*)$/gm)].map(([, size, free, mountedOn = ""]) => ({
    mountedOn,
    size: Number(size) * unit,
    free: Math.max(0, Number(free)) * unit,
  }));
}

/** The disks with a node's data that are full or read-only. */
export function* diskProblems({ mounts: { lib }, container, ...facts }: Facts): Generator<Problem> {
  const isBelowData = ({ mountedOn }: Disk): boolean => BELOW_DATA.includes(mountedOn);
  const disks = [...(lib ? [{ ...lib, mountedOn: DATA }] : []), ...parseDf(facts.disks, 1024).filter(isBelowData)];
  for (const { mountedOn, size, free } of disks) {
    if (free >= (container ? LEAST.bytesInContainer : size * LEAST.shareOfBytes)) continue;
    const message = `the disk of ${mountedOn} has only ${formatBytes(free)} of ${formatBytes(size)} free`;
    yield { message, hint: MAKE_ROOM };
  }

  const inodes = parseDf(facts.inodes);
  const nearest = [DATA, "/var", "/"].flatMap((path) => inodes.filter(({ mountedOn }) => mountedOn === path));
  for (const { mountedOn, size, free } of [...nearest.slice(0, 1), ...inodes.filter(isBelowData)]) {
    if (free >= size * LEAST.shareOfInodes) continue;
    yield { message: `the disk of ${mountedOn} has only ${free} of ${size} inodes free`, hint: MAKE_ROOM };
  }

  // After an error, a newer kernel's ext4 still says rw, and adds emergency_ro.
  if (lib?.options.some((option) => option === "ro" || option === "emergency_ro")) {
    yield { message: `${DATA} is read-only`, hint: "look for disk errors in the kernel's log." };
  }
}
