// Where scheduled backups lie, what they are called, and which of them stay. All of it is pure.

export const HOST_FOLDER = "/var/lib/garboard/backups";

const NAME = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z(?:-([\da-f]{8}))?\.tar(\.age)?$/;

export interface Named {
  name: string;
  /** When it was taken, in milliseconds, by its host's clock. */
  time: number;
  /** Tells which keys it holds, and to whom it is encrypted. Only objects in a bucket have it. */
  tag: string | undefined;
  isEncrypted: boolean;
}

export function nameOf({ time, tag, isEncrypted }: Omit<Named, "name">): string {
  const stamp = new Date(time).toISOString().replace(/[-:]|\.\d+/g, "");
  return `${stamp}${tag ? `-${tag}` : ""}.tar${isEncrypted ? ".age" : ""}`;
}

/** Those of the names that a schedule could have given, newest first. Every other file is somebody else's. */
export function backupsAmong(names: Iterable<string>): Named[] {
  const found = [...names].flatMap((name) => {
    const [, year, month, day, hour, minute, second, tag, age] = NAME.exec(name) ?? [];
    const time = Date.parse(`${year}-${month}-${day}T${hour}:${minute}:${second}Z`);
    return Number.isNaN(time) ? [] : { name, time, tag, isEncrypted: age !== undefined };
  });
  return found.sort((a, b) => b.time - a.time);
}

/** Below the prefix. The id keeps apart two clusters of one name, such as a lost one and its empty successor. */
export function folderOf({ name, id }: { name: string; id: string }): string {
  return `${name}/${id}/`;
}

/** Time is cut into periods of `every` milliseconds from the epoch, so all control planes agree on them. */
export function periodOf(time: number, every: number): number {
  return Math.floor(time / every);
}

/** Leaves out what a wrong clock has dated in the future, which must neither count as recent nor push others out. */
export function upTo(backups: Named[], now: number, every: number): Named[] {
  return backups.filter(({ time }) => periodOf(time, every) <= periodOf(now, every));
}

/** What a bucket can lose: all but the newest `keep` periods that have a backup, however many hosts sent one. */
export function expired(backups: Named[], now: number, every: number, keep: number): Named[] {
  const past = upTo(backups, now, every);
  const kept = new Set([...new Set(past.map(({ time }) => periodOf(time, every)))].slice(0, keep));
  return past.filter(({ time }) => !kept.has(periodOf(time, every)));
}
