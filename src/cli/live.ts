import { createLogUpdate } from "log-update";
import type { StepEvent, StepInfo } from "../engine/step.ts";
import { formatDuration } from "../os/format.ts";
import type { Progress } from "../os/progress.ts";
import { Board } from "./board.ts";
import type { Display } from "./display.ts";
import { shorten } from "./layout.ts";
import { type Paint, printable } from "./text.ts";

const BAR = 12;
const MOST_TASKS = 8;

/** Lines on a terminal that are redrawn in place: one for each download or build, and the hosts' board. */
export class LiveDisplay implements Display {
  private readonly stream: NodeJS.WriteStream;
  private readonly update: ReturnType<typeof createLogUpdate>;
  private readonly paint: Paint;
  private readonly timer: NodeJS.Timeout;
  private readonly tasks = new Map<number, Progress & { started: number }>();
  private board: Board | undefined;
  private isDrawn = false;
  isPaused = false;

  constructor(stream: NodeJS.WriteStream, paint: Paint) {
    this.stream = stream;
    this.paint = paint;
    this.update = createLogUpdate(stream, { showCursor: true });
    this.timer = setInterval(() => this.draw(), 200).unref();
  }

  beginRun(steps: StepInfo[]): void {
    this.board = new Board(steps, this.paint);
  }

  step(event: StepEvent): void {
    this.board?.show(event);
  }

  endRun(): void {
    this.board?.stop();
    this.draw();
    this.update.done();
    [this.board, this.isDrawn] = [undefined, false];
  }

  progress(progress: Progress): void {
    const { id, isOver } = progress;
    if (!isOver) this.tasks.set(id, { ...progress, started: this.tasks.get(id)?.started ?? performance.now() });
    // What follows may be another program's output, which a later redraw would erase.
    else if (this.tasks.delete(id) && this.tasks.size === 0 && !this.board) this.clear();
  }

  clear(): void {
    if (this.isDrawn) this.update.clear();
    this.isDrawn = false;
  }

  close(): void {
    clearInterval(this.timer);
    this.clear();
  }

  private draw(): void {
    if (this.isPaused) return;
    const [columns, rows] = [(this.stream.columns || 80) - 1, this.stream.rows || 24];
    const tasks = [...this.tasks.values()].slice(0, MOST_TASKS).map((task) => this.describe(task, columns));
    const lines = [...tasks, ...(this.board?.lines(columns, rows - tasks.length) ?? [])];
    if (lines.length === 0) return;
    this.update(lines.join("\n"));
    this.isDrawn = true;
  }

  private describe({ task, detail, fraction, started }: Progress & { started: number }, columns: number): string {
    const filled = Math.floor(Math.min(fraction ?? 0, 1) * BAR);
    const bar = fraction === undefined ? "" : ` [${"=".repeat(filled).padEnd(BAR)}]`;
    const time = formatDuration(performance.now() - started).padStart(6);
    const state = printable(detail ? `${bar || ":"} ${detail}` : bar);
    const name = shorten(printable(task), Math.max(columns - 8 - state.length, 20));
    return `${this.paint("dim", time)}  ${(name + state).replace(/\s/g, " ").slice(0, Math.max(columns - 8, 0))}`;
  }
}
