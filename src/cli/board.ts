import { createLogUpdate } from "log-update";
import type { StepEvent, StepInfo } from "../engine/step.ts";
import { formatBytes, formatDuration } from "../os/format.ts";
import { type Paint, printable } from "./text.ts";

interface Row {
  total: number;
  done: number;
  failed: boolean;
  /** What each running step is doing, by its id. */
  active: Map<string, string>;
  /** Bytes sent by each step. */
  sent: Map<string, number>;
}

/** A live line for each host, on a terminal. */
export class Board {
  private readonly rows = new Map<string, Row>();
  private readonly stream: NodeJS.WriteStream;
  private readonly update: ReturnType<typeof createLogUpdate>;
  private readonly paint: Paint;
  private readonly started = performance.now();
  private readonly timer: NodeJS.Timeout;
  paused = false;

  constructor(steps: StepInfo[], stream: NodeJS.WriteStream, paint: Paint) {
    for (const { host = "cluster" } of steps) {
      const row = this.rows.get(host) ?? { total: 0, done: 0, failed: false, active: new Map(), sent: new Map() };
      row.total++;
      this.rows.set(host, row);
    }
    this.stream = stream;
    this.paint = paint;
    this.update = createLogUpdate(stream, { showCursor: true });
    this.timer = setInterval(() => this.draw(), 200);
  }

  show(event: StepEvent): void {
    const { id, title, host = "cluster" } = event.step;
    const row = this.rows.get(host);
    if (!row) return;
    if (event.type === "step-started") row.active.set(id, title);
    if (event.type === "step-waiting") row.active.set(id, `${title}: waiting for ${event.reason}`);
    if (event.type === "step-retrying") row.active.set(id, `${title}: trying again: ${event.reason}`);
    if (event.type === "step-progress") {
      row.active.set(id, `${title} ${formatBytes(event.bytes)} of ${formatBytes(event.total)}`);
      row.sent.set(id, event.bytes);
    }
    if (event.type === "step-done" || event.type === "step-failed") row.active.delete(id);
    if (event.type === "step-done") row.done++;
    if (event.type === "step-failed") row.failed = true;
  }

  clear(): void {
    this.update.clear();
  }

  close(): void {
    clearInterval(this.timer);
    for (const row of this.rows.values()) row.active.clear();
    this.draw("stopped");
    this.update.done();
  }

  private draw(idle = "waiting for other hosts"): void {
    if (this.paused) return;
    const all = [...this.rows];
    const room = Math.max(1, (this.stream.rows || 24) - 3);
    const urgency = (row: Row): number => (row.failed ? 0 : row.active.size > 0 ? 1 : 2);
    const shown = all.length > room ? all.toSorted(([, a], [, b]) => urgency(a) - urgency(b)).slice(0, room) : all;
    const width = Math.max(...shown.map(([name]) => name.length));
    const lines = shown.map(([name, row]) => {
      const finished = row.done === row.total;
      const sent = [...row.sent.values()].reduce((sum, bytes) => sum + bytes, 0);
      const doing = row.failed ? "failed" : finished ? "done" : [...row.active.values()].join(", ") || idle;
      const counts = `${`${row.done}/${row.total}`.padStart(5)} ${(sent > 0 ? formatBytes(sent) : "").padStart(7)}`;
      const line = printable(`${name.padEnd(width)} ${counts}  ${doing}`)
        .replace(/\s/g, " ")
        .slice(0, (this.stream.columns || 80) - 1);
      return row.failed ? this.paint("red", line) : finished ? this.paint("green", line) : line;
    });
    const hidden = all.length > shown.length ? `, ${all.length - shown.length} more hosts` : "";
    this.update([...lines, this.paint("dim", formatDuration(performance.now() - this.started) + hidden)].join("\n"));
  }
}
