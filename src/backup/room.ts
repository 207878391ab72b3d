import { GarboardError } from "../errors.ts";
import { formatBytes } from "../os/format.ts";
import { HOST_FOLDER } from "./names.ts";

export interface Disk {
  size: number;
  free: number;
  /** etcd or the kubelet uses it too. */
  isShared: boolean;
  /** A container sees its machine's whole disk, of which a share would mean nothing. */
  isContainer: boolean;
}

/** With less than this share free, the kubelet starts to evict pods for their images. */
const KUBELETS_SHARE = 0.15;
const LEAST_FREE = 2 ** 30;

/**
 * The old backups that must go first, so that one of `database` bytes can be taken. `own` is newest first, and the
 * newest never goes. It throws, and so deletes nothing, if that would not be enough.
 */
export function makeRoom<Own extends { bytes: number }>(disk: Disk, database: number, own: Own[]): Own[] {
  // etcd needs room for a second copy of its database, to defragment or to catch up.
  const reserve = disk.isShared
    ? Math.max(LEAST_FREE, disk.isContainer ? 0 : disk.size * KUBELETS_SHARE) + database
    : 0;
  // The snapshot and the archive exist side by side for a moment.
  const needed = reserve + 2 * database + 2 ** 20;
  const older = own.slice(1);
  const going: Own[] = [];
  for (let free = disk.free; free < needed; ) {
    const oldest = older.pop();
    if (!oldest) {
      const message = `a backup needs ${formatBytes(needed)} free in ${HOST_FOLDER}, which has ${formatBytes(disk.free)}`;
      throw new GarboardError("disk-full", message, { hint: "make room, or mount a disk of its own there." });
    }
    going.push(oldest);
    free += oldest.bytes;
  }
  return going;
}
