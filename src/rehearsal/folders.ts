import { randomBytes } from "node:crypto";
import { mkdir, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { ifExists, writePrivate } from "../os/files.ts";
import { IsolatedMachines } from "../providers/isolated.ts";

// All of a twin is in one folder. Its name says which process made it, so none is ever without an owner.

const KEPT = "kept";

/** A process id is used again, but not with the same start time. Undefined if there is no such process. */
async function identityOf(pid: string): Promise<string | undefined> {
  const stat = await readFile(`/proc/${pid}/stat`, "utf8").catch(() => undefined);
  const [state, ...fields] = stat?.slice(stat.lastIndexOf(")") + 2).split(" ") ?? [];
  return state === undefined || state === "Z" ? undefined : `${pid}-${fields[18]}`;
}

export async function makeTwinFolder(twins: string): Promise<string> {
  const folder = join(twins, `${await identityOf(String(process.pid))}-${randomBytes(4).toString("hex")}`);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  return folder;
}

/** For the backup, which has production's keys, until the twin is built. */
export function backupFolder(twin: string): string {
  return join(twin, "backup");
}

export function markKept(folder: string, cluster: string): Promise<void> {
  return writePrivate(join(folder, KEPT), cluster);
}

/** Erases the twins of runs that have ended, and with `kept`, also those that were kept. Resolves to their number. */
export async function eraseTwinsIn(twins: string, { kept }: { kept: boolean }): Promise<number> {
  let erased = 0;
  for (const name of (await ifExists(readdir(twins))) ?? []) {
    const [, owner, pid = ""] = /^((\d+)-\d+)-[\da-f]{8}$/.exec(name) ?? [];
    if (!owner) continue;
    const machines = new IsolatedMachines(join(twins, name));
    const isKept = (await ifExists(readFile(join(twins, name, KEPT)))) !== undefined;
    if (isKept ? !kept && machines.exists() : (await identityOf(pid)) === owner) continue;
    await machines.erase();
    erased++;
  }
  return erased;
}
