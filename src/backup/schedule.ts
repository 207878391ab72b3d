import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rm, stat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GarboardError, hasCode, toProblem } from "../errors.ts";
import { ifExists, sha256, wholeFile, writePrivate } from "../os/files.ts";
import { attempt, lastLines } from "../os/process.ts";
import { Bucket } from "../state/bucket.ts";
import type { S3Access } from "../state/s3-client.ts";
import { backupsAmong, expired, folderOf, type Named, nameOf, periodOf, upTo } from "./names.ts";
import { type Disk, makeRoom } from "./room.ts";
import { writeBackup } from "./write.ts";

// What a control plane does to keep its schedule. assets/node/snapshots.sh starts a program for each round, so nothing
// but a shell stays in memory between two backups.

/** The node's schedule.json. */
export interface ScheduleSettings {
  /** Seconds. */
  every: number;
  keep: number;
  recipients?: readonly string[] | undefined;
  to?: string | undefined;
  access?: S3Access | undefined;
  /** HTTP_PROXY and the like. */
  environment?: Record<string, string | undefined> | undefined;
}

export interface Place {
  node: string;
  /** Holds schedule.json, backup.json and keys.json, which are part of the node's config. */
  config: string;
  /** Holds what the schedule notes, for itself and for the host's facts. */
  notes: string;
  backups: string;
  /** Folders on the disks that must not fill. */
  shared: string[];
  /** Carries out one step on the host. */
  script: string;
}

interface Progress {
  taken?: { name: string; tag: string };
  /** The backup that needs no upload any more, and for which bucket. */
  sent?: { name: string; destination: string };
}

const MINUTE = 60_000;
/** The longest pause between two rounds, so that new keys or a corrected clock are soon noticed. */
const LONGEST_PAUSE = 10 * MINUTE;
/** How long the first backup waits for the end of the apply that is making the cluster. */
const FIRST_DELAY = 5 * MINUTE;
const CHECK_WITHIN = 30_000;

export class HostSchedule {
  private readonly place: Place;
  private readonly settings: ScheduleSettings;
  private readonly about: { name: string; id: string; controlPlanes: { name: string }[] };
  private readonly signal: AbortSignal;
  private readonly bucket: Bucket | undefined;
  private readonly every: number;

  private constructor(place: Place, settings: string, about: string, signal: AbortSignal) {
    this.place = place;
    this.settings = parsePrivate(settings, "schedule.json");
    this.about = parsePrivate(about, "backup.json");
    this.signal = signal;
    const { to, access, every, environment = {} } = this.settings;
    for (const [name, value] of Object.entries(environment)) if (value) process.env[name] = value;
    this.bucket = to && access ? new Bucket(to, access) : undefined;
    this.every = every * 1000;
  }

  static async open(place: Place, signal: AbortSignal): Promise<HostSchedule> {
    const read = (name: string): Promise<string> => readFile(join(place.config, name), "utf8");
    return new HostSchedule(place, await read("schedule.json"), await read("backup.json"), signal);
  }

  /** Does what is due. Resolves to the milliseconds until the next round. */
  async round(now = Date.now()): Promise<number> {
    await mkdir(this.place.backups, { recursive: true, mode: 0o700 });
    const pauses = [
      await this.noting("backup", async () => ((await this.dueAt(now)) <= now ? this.take() : undefined)),
    ];
    // One that was taken earlier may still have to be sent.
    pauses.push(
      await this.noting("upload", async () => {
        const hasUploaded = await this.send();
        if (!hasUploaded && existsSync(this.note("upload-failure"))) await this.probe();
      }),
    );
    const due = (await this.dueAt(now)) - Date.now();
    return Math.min(pauses[0] ?? Math.max(1000, due), pauses[1] ?? LONGEST_PAUSE, LONGEST_PAUSE);
  }

  /** Finds at once what the next round would run into, and notes it, or that it is cured. */
  async check(): Promise<void> {
    if (existsSync(this.note("backup-failure"))) await this.noting("backup", async () => void (await this.surplus()));
    await this.noting("upload", () => this.probe());
  }

  private async probe(): Promise<void> {
    const { bucket } = this;
    if (!bucket) return;
    // AbortSignal.any alone would not keep this one from being collected.
    const deadline = AbortSignal.timeout(CHECK_WITHIN);
    const signal = AbortSignal.any([this.signal, deadline]);
    const key = `${folderOf(this.about)}.check-${this.place.node}`;
    try {
      await bucket.put(key, "", undefined, signal);
      await bucket.list(folderOf(this.about), signal);
      await bucket.delete(key, signal);
    } catch (error) {
      if (!deadline.aborted) throw error;
      const hint = "check the endpoint, and the way to it from this host.";
      throw new GarboardError("deadline", `${bucket.location} does not answer`, { hint });
    }
  }

  /** The control planes take their turns, so that the first one's upload spares the others theirs. */
  private get turn(): number {
    const { controlPlanes } = this.about;
    const index = controlPlanes.findIndex(({ name }) => name === this.place.node);
    return index < 0 ? controlPlanes.length : index;
  }

  private async dueAt(now: number): Promise<number> {
    const [newest] = upTo(await this.own(), now, this.every);
    if (!newest) {
      const started = await ifExists(stat(this.note("started")));
      const isMade = existsSync(this.note("cluster.yaml"));
      return isMade || !started ? now : Math.min(started.mtimeMs, now) + Math.min(FIRST_DELAY, this.every);
    }
    if ((await this.progress()).taken?.tag !== this.tagOf(await this.keys())) return now;
    const gap = Math.min(5 * MINUTE, this.every / (this.about.controlPlanes.length + 2));
    return (periodOf(newest.time, this.every) + 1) * this.every + this.turn * gap;
  }

  private async take(): Promise<void> {
    const { backups, config } = this.place;
    const { recipients = [], keep } = this.settings;
    const snapshotFile = join(backups, "snapshot.db");
    const clear = (): Promise<unknown> =>
      Promise.all([snapshotFile, `${snapshotFile}.part`].map((path) => rm(path, { force: true })));
    await clear();
    await this.remove(await this.surplus());
    try {
      const [keys, encryptionFile] = [await this.keys(), await this.step("encryption-file")];
      const time = Date.now();
      await this.step("save", snapshotFile);
      if (keys !== (await this.keys()) || encryptionFile !== (await this.step("encryption-file"))) {
        throw new GarboardError("failed", "the keys changed during the snapshot", { transient: true });
      }
      const about = await readFile(join(config, "backup.json"), "utf8");
      const clusterFile = await ifExists(readFile(this.note("cluster.yaml"), "utf8"));
      const name = nameOf({ time, tag: undefined, isEncrypted: recipients.length > 0 });
      await writeBackup({ about, keys, encryptionFile, clusterFile, snapshotFile }, join(backups, name), recipients);
      await this.advance({ taken: { name, tag: this.tagOf(keys) } });
      const others = (await this.own()).filter((one) => one.name !== name && one.time <= time);
      await this.remove(others.slice(keep - 1));
    } finally {
      await clear();
    }
  }

  /** The old backups that must make room for the next. */
  private async surplus(): Promise<Named[]> {
    const { backups, shared } = this.place;
    const database = Number(await this.step("size"));
    const [{ blocks, bavail, bsize }, { dev }] = [await statfs(backups), await stat(backups)];
    const others = await Promise.all(shared.map((path) => ifExists(stat(path))));
    const disk: Disk = {
      size: blocks * bsize,
      free: bavail * bsize,
      isShared: others.some((other) => other?.dev === dev),
      isContainer: existsSync("/run/systemd/container"),
    };
    const sized = (await this.own()).map(async (one) => ({
      ...one,
      bytes: (await stat(join(backups, one.name))).size,
    }));
    return makeRoom(disk, database, await Promise.all(sized));
  }

  /** Whether it had to upload. Old backups go only once the bucket has this period's. */
  private async send(): Promise<boolean> {
    const { bucket, signal, every } = this;
    const { taken, sent } = await this.progress();
    const backup = (await this.own()).find(({ name }) => name === taken?.name);
    // One from before `recipients` was set is in the clear, and must stay here.
    if (!bucket || !backup || taken?.tag !== this.tagOf(await this.keys())) return false;
    const destination = sha256(JSON.stringify([bucket.location, this.settings.access?.endpoint]));
    if (sent?.name === backup.name && sent.destination === destination) return false;

    // After an apply, all control planes get here at once.
    await sleep(this.turn * 2000, undefined, { signal });
    const folder = folderOf(this.about);
    const there = backupsAmong((await bucket.list(folder, signal)).objects).filter(({ tag }) => tag !== undefined);
    const isTwin = ({ time, tag }: Named): boolean =>
      tag === taken.tag && periodOf(time, every) === periodOf(backup.time, every);
    const isMissing = !there.some(isTwin);
    if (isMissing) {
      const name = nameOf({ ...backup, tag: taken.tag });
      await bucket.upload(folder + name, await wholeFile(join(this.place.backups, backup.name)), signal);
      there.unshift({ ...backup, name });
    }
    there.sort((a, b) => b.time - a.time);
    for (const { name } of expired(there, backup.time, every, this.settings.keep)) {
      await bucket.delete(folder + name, signal);
    }
    await this.advance({ sent: { name: backup.name, destination } });
    return isMissing;
  }

  /** Notes why `work` failed, or that it did not. After a failure, resolves to the pause before the next try. */
  private async noting(what: "backup" | "upload", work: () => Promise<void>): Promise<number | undefined> {
    const path = this.note(`${what}-failure`);
    try {
      await work();
      await rm(path, { force: true });
      return undefined;
    } catch (error) {
      this.signal.throwIfAborted();
      const { message, hint } = toProblem(error);
      // etcd restarts in every upgrade, and starts after this at boot.
      const isPassing = what === "backup" && error instanceof GarboardError && error.transient;
      const since = Math.min(Date.now(), (await readNote<{ since: number }>(path))?.since ?? Date.now());
      process.stderr.write(`the ${what} failed: ${message}\n`);
      await writePrivate(path, `${JSON.stringify({ message, hint, since, isPassing })}\n`);
      return Math.min(Math.max(10_000, Date.now() - since), isPassing ? MINUTE : this.every);
    }
  }

  private async step(...args: string[]): Promise<string> {
    const { status, stdout, stderr } = await attempt(["/bin/sh", this.place.script, ...args], { signal: this.signal });
    if (status === 0) return stdout;
    const hint = "`journalctl -u garboard-snapshots` on the host has more.";
    process.stderr.write(stderr);
    throw new GarboardError("command-failed", lastLines(stderr, 1).slice(0, 300), { hint, transient: status === 75 });
  }

  private async own(): Promise<Named[]> {
    return backupsAmong(await readdir(this.place.backups)).filter(({ tag }) => tag === undefined);
  }

  private async remove(backups: Named[]): Promise<void> {
    for (const { name } of backups) await rm(join(this.place.backups, name), { force: true });
  }

  private keys(): Promise<string> {
    return readFile(join(this.place.config, "keys.json"), "utf8");
  }

  private tagOf(keys: string): string {
    return sha256(JSON.stringify([keys, this.settings.recipients ?? []])).slice(0, 8);
  }

  private note(name: string): string {
    return join(this.place.notes, name);
  }

  private async progress(): Promise<Progress> {
    return (await readNote<Progress>(this.note("progress"))) ?? {};
  }

  private async advance(change: Progress): Promise<void> {
    await writePrivate(this.note("progress"), `${JSON.stringify({ ...(await this.progress()), ...change })}\n`);
  }
}

/** The parser's own message would quote the text, which holds secrets. */
function parsePrivate<T>(text: string, name: string): T {
  try {
    return JSON.parse(text) as T;
  } catch {
    throw new GarboardError("invalid-file", `${name} is damaged`);
  }
}

/** A note that is damaged counts as absent. */
async function readNote<T>(path: string): Promise<T | undefined> {
  try {
    return JSON.parse(await readFile(path, "utf8")) as T;
  } catch (error) {
    if (error instanceof SyntaxError || hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}
