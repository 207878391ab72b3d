import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readdir, readFile, readlink, rm, rmdir, stat, utimes } from "node:fs/promises";
import { hostname, userInfo } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GarboardError, hasCode } from "../errors.ts";
import { ifExists, readJson, writePrivate } from "../os/files.ts";
import type { Lock, Store } from "./store.ts";

interface Claim {
  cluster: string;
  purpose: string;
  user: string;
  machine: string;
  /** Where `pid` means something. */
  scope: string;
  pid: number;
  since: string;
}

const RENEW_EVERY = 5000;
const STALE_AFTER = 60_000;

export class FolderStore implements Store {
  readonly location: string;

  constructor(location: string) {
    this.location = location;
  }

  read(cluster: string, key: string): Promise<string | undefined> {
    return ifExists(readFile(join(this.location, cluster, key), "utf8"));
  }

  write(cluster: string, key: string, content: string): Promise<void> {
    return writePrivate(join(this.location, cluster, key), content);
  }

  async remove(cluster: string, key: string): Promise<void> {
    const folder = join(this.location, cluster);
    // A write that was killed leaves its draft, key.<number>, which may hold secrets.
    for (const name of (await ifExists(readdir(folder))) ?? []) {
      if (name.replace(/\.\d+$/, "") === key) await rm(join(folder, name));
    }
    await rmdir(folder).catch((error: unknown) => {
      if (!hasCode(error, "ENOTEMPTY", "ENOENT")) throw error;
    });
  }

  async list(key: string): Promise<string[]> {
    const names = (await ifExists(readdir(this.location))) ?? [];
    return names.filter((name) => existsSync(join(this.location, name, key))).sort();
  }

  /**
   * Each contender writes a claim of its own and then looks for others, so two can never both find themselves alone.
   * No name is ever reused, which makes it safe for anyone to clear a dead claim.
   */
  async lock(cluster: string, purpose: string): Promise<Lock> {
    const path = join(this.location, ".locks", `${randomUUID()}.json`);
    const claim: Claim = {
      cluster,
      purpose,
      user: process.env.USER ?? userInfo().username,
      machine: hostname(),
      scope: `${hostname()} ${await ifExists(readlink("/proc/self/ns/pid"))}`,
      pid: process.pid,
      since: new Date().toISOString(),
    };
    for (let attempt = 1; ; attempt++) {
      await writePrivate(path, JSON.stringify(claim));
      const rival = await this.findRival(path, claim);
      if (!rival) return hold(path, cluster);
      await rm(path);
      if (attempt === 5) {
        const holder = `${rival.user}@${rival.machine} (process ${rival.pid})`;
        throw new GarboardError(
          "locked",
          `${cluster} is locked: ${holder} has run ${rival.purpose} since ${rival.since}`,
          {
            hint: "wait for that run. If it has died, its lock clears by itself within a minute.",
          },
        );
      }
      await sleep(Math.random() * 100 * attempt);
    }
  }

  private async findRival(ownPath: string, own: Claim): Promise<Claim | undefined> {
    const folder = join(this.location, ".locks");
    // Both times come from the file server's clock.
    const now = (await stat(ownPath)).mtimeMs;
    for (const path of (await readdir(folder)).map((name) => join(folder, name))) {
      if (path === ownPath || !path.endsWith(".json")) continue;
      const [claim, info] = await Promise.all([readJson<Claim>(path), ifExists(stat(path))]);
      if (claim?.cluster !== own.cluster || !info) continue;
      const dead = now - info.mtimeMs > STALE_AFTER || (claim.scope === own.scope && !exists(claim.pid));
      if (!dead) return claim;
      await rm(path, { force: true });
    }
    return undefined;
  }
}

function exists(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return !hasCode(error, "ESRCH");
  }
}

function hold(path: string, cluster: string): Lock {
  const lost = new AbortController();
  const timer = setInterval(() => {
    utimes(path, new Date(), new Date()).catch((cause: unknown) => {
      const hint = "this run was paused for too long, and another took over. Run it again when that one ends.";
      lost.abort(new GarboardError("locked", `lost the lock on ${cluster}`, { hint, cause }));
    });
  }, RENEW_EVERY).unref();
  return {
    lost: lost.signal,
    async release() {
      clearInterval(timer);
      await rm(path, { force: true });
    },
  };
}
