import type { StepEvent, StepInfo } from "../engine/step.ts";
import { count } from "../errors.ts";
import { formatBytes, formatDuration } from "../os/format.ts";
import type { Progress } from "../os/progress.ts";
import { describeEvent } from "../reconcile/run-log.ts";
import type { Display } from "./display.ts";
import { stageOf } from "./stages.ts";

/** Work gets a line once it has taken this long, and again each time that it waits for something else. */
const LASTING = 10_000;
/** A CI system may end a job that stays silent. */
const REMINDER = 60_000;

/** A running step, download or build. */
interface Work {
  subject: string;
  started: number;
  /** What it waits for. A change is worth a line, which one of `detail` is not. */
  reason?: string;
  detail?: string | undefined;
  told?: { at: number; reason: string | undefined };
}

interface Host {
  total: number;
  done: number;
  stages: Set<string>;
  /** By step id. */
  running: Map<string, Work>;
  /** For each skipped step, the one that failed. */
  skipped: string[];
  lastLine: number;
}

/** For a pipe: a line for each stage of each host, and for work that lasts, is tried again or fails. */
export class PlainLog implements Display {
  private readonly say: (line: string) => void;
  private readonly listsSteps: () => boolean;
  private readonly timer: NodeJS.Timeout;
  private readonly hosts = new Map<string | undefined, Host>();
  private readonly tasks = new Map<number, Work>();
  private runStarted = 0;
  isPaused = false;

  /** While `listsSteps` holds, each of a step's events has a line. */
  constructor(say: (line: string) => void, listsSteps: () => boolean) {
    this.say = say;
    this.listsSteps = listsSteps;
    this.timer = setInterval(() => this.tellOfLastingWork(), 1000).unref();
  }

  beginRun(steps: StepInfo[]): void {
    this.runStarted = performance.now();
    for (const { host: name } of this.listsSteps() ? [] : steps) {
      const lastLine = this.runStarted;
      const host = this.hosts.get(name) ?? {
        total: 0,
        done: 0,
        stages: new Set(),
        running: new Map(),
        skipped: [],
        lastLine,
      };
      host.total++;
      this.hosts.set(name, host);
    }
  }

  step(event: StepEvent): void {
    const host = this.hosts.get(event.step.host);
    for (const line of host ? this.linesFor(event, host) : [describeEvent(event)]) {
      if (line !== undefined) this.say(line);
    }
  }

  private linesFor(event: StepEvent, host: Host): (string | undefined)[] {
    const { id, title, host: name } = event.step;
    const work = host.running.get(id);
    switch (event.type) {
      case "step-started": {
        host.running.set(id, { subject: `${name ?? "cluster"}: ${title}`, started: performance.now() });
        const stage = stageOf(event.step);
        if (stage === undefined || host.stages.has(stage)) return [];
        host.stages.add(stage);
        return [`${name ?? "cluster"}: ${stage}`];
      }
      case "step-waiting":
        if (work) work.reason = event.reason;
        return [];
      case "step-progress":
        if (work) work.detail = `${formatBytes(event.bytes)} of ${formatBytes(event.total)}`;
        return [];
      case "step-log":
        return [];
      case "step-retrying":
        return [describeEvent(event)];
      case "step-failed":
        host.running.delete(id);
        return [describeEvent(event)];
      case "step-skipped":
        host.skipped.push(event.because);
        return [];
      case "step-done": {
        host.running.delete(id);
        const isLast = ++host.done === host.total && host.total > 1 && name !== undefined;
        if (isLast) return [`${name}: done after ${formatDuration(performance.now() - this.runStarted)}`];
        return work?.told ? [describeEvent(event)] : [];
      }
    }
  }

  endRun(): void {
    for (const [name = "cluster", { skipped }] of this.hosts) {
      if (skipped[0]) this.say(`${name}: ${count(skipped.length, "step")} skipped, because ${skipped[0]} failed`);
    }
    this.hosts.clear();
  }

  progress({ id, task, detail, isOver }: Progress): void {
    if (isOver) this.tasks.delete(id);
    else this.tasks.set(id, { subject: task, started: performance.now(), ...this.tasks.get(id), detail });
  }

  clear(): void {}

  close(): void {
    clearInterval(this.timer);
  }

  private tellOfLastingWork(): void {
    if (this.isPaused) return;
    const now = performance.now();
    const isDue = ({ started, reason, told }: Work): boolean =>
      now - (told?.at ?? started) >= (told && told.reason === reason ? REMINDER : LASTING);
    const tell = (work: Work): void => {
      const { subject, reason, detail = "still running", started } = work;
      this.say(`${subject}: ${reason ? `waiting for ${reason}` : detail} (${formatDuration(now - started)})`);
      work.told = { at: now, reason };
    };
    for (const task of this.tasks.values()) if (isDue(task)) tell(task);
    for (const host of this.hosts.values()) {
      const due = now - host.lastLine < LASTING ? [] : [...host.running.values()].filter(isDue);
      const work = due.find(({ reason }) => reason) ?? due[0];
      if (!work) continue;
      tell(work);
      host.lastLine = now;
    }
  }
}
