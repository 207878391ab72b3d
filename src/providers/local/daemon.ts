import { mkdir, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../../errors.ts";
import { sha256 } from "../../os/files.ts";
import { type Command, startDaemon } from "../../os/process.ts";
import { removeTree } from "./remove-tree.ts";

/**
 * A helper process that outlives garboard. It is found by a token in its environment, which it has from the start:
 * a PID file could be missing after a kill, or name an unrelated process after a reboot.
 */
export class Daemon {
  readonly log: string;
  private readonly folder: string;
  private readonly token: string;

  constructor(folder: string) {
    this.folder = folder;
    this.log = join(folder, "log");
    this.token = sha256(folder);
  }

  async isRunning(): Promise<boolean> {
    return (await this.ids()).length > 0;
  }

  async start(command: Command, descriptors: number[] = []): Promise<void> {
    await mkdir(this.folder, { recursive: true });
    await startDaemon(command, this.log, { GARBOARD_DAEMON: this.token }, descriptors);
  }

  async stop(): Promise<void> {
    for (let ids = await this.ids(); ids.length > 0; ids = await this.ids()) {
      try {
        for (const id of ids) process.kill(id, "SIGKILL");
      } catch (error) {
        if (!hasCode(error, "ESRCH")) throw error;
      }
      await sleep(20);
    }
    await removeTree(this.folder);
  }

  private async ids(): Promise<number[]> {
    const found: number[] = [];
    for (const id of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
      // A process may end while it is being looked at.
      const environment = await readFile(`/proc/${id}/environ`, "latin1").catch(() => "");
      if (environment.split("\0").includes(`GARBOARD_DAEMON=${this.token}`)) found.push(Number(id));
    }
    return found;
  }
}
