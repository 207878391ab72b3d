import { homedir } from "node:os";
import { join, resolve } from "node:path";

export interface Folders {
  /** The default state store. */
  state: string;
  cache: string;
  logs: string;
  /** The backups that are taken before upgrades. */
  backups: string;
  /** Disks of local machines. */
  machines: string;
  /** For each cluster, the folders in which its file has been used. */
  checkouts: string;
  /** The volumes of local clusters that were deleted. */
  volumes: string;
  /** All that belongs to rehearsals' twins. */
  twins: string;
}

/** Everything goes under `home` if there is one, else into the XDG folders. */
export function folders(home: string | undefined = process.env.GARBOARD_HOME): Folders {
  const xdg = (variable: string, fallback: string): string =>
    join(process.env[variable] || join(homedir(), fallback), "garboard");
  const data = home ? resolve(home) : xdg("XDG_STATE_HOME", ".local/state");
  return {
    state: join(data, "state"),
    cache: home ? join(data, "cache") : xdg("XDG_CACHE_HOME", ".cache"),
    logs: join(data, "logs"),
    backups: join(data, "backups"),
    machines: join(data, "machines"),
    checkouts: join(data, "checkouts"),
    volumes: join(data, "volumes"),
    twins: join(data, "twins"),
  };
}
