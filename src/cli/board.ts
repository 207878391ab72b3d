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

/** A line for each host of a run, which says what it is doing. */
export class Board {
  private readonly rows = new Map<string, Row>();
  private readonly paint: Paint;
  private readonly started = performance.now();
  private idle = "waiting for other hosts";

  constructor(steps: StepInfo[], paint: Paint) {
    for (const { host = "cluster" } of steps) {
      const row = this.rows.get(host) ?? { total: 0, done: 0, failed: false, active: new Map(), sent: new Map() };
      row.total++;
      this.rows.set(host, row);
    }
    this.paint = paint;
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

  stop(): void {
    for (const row of this.rows.values()) row.active.clear();
    this.idle = "stopped";
  }

  lines(columns: number, rows: number): string[] {
    const all = [...this.rows];
    const room = Math.max(1, rows - 3);
    const urgency = (row: Row): number => (row.failed ? 0 : row.active.size > 0 ? 1 : 2);
    const shown = all.length > room ? all.toSorted(([, a], [, b]) => urgency(a) - urgency(b)).slice(0, room) : all;
    const width = Math.max(...shown.map(([name]) => name.length));
    const lines = shown.map(([name, row]) => {
      const finished = row.done === row.total;
      const sent = [...row.sent.values()].reduce((sum, bytes) => sum + bytes, 0);
      const doing = row.failed ? "failed" : finished ? "done" : [...row.active.values()].join(", ") || this.idle;
      const counts = `${`${row.done}/${row.total}`.padStart(5)} ${(sent > 0 ? formatBytes(sent) : "").padStart(7)}`;
      const whole = printable(`${name.padEnd(width)} ${counts}  ${doing}`).replace(/\s/g, " ");
      const line = whole.length > columns ? `${whole.slice(0, Math.max(columns - 3, 0))}...` : whole;
      return row.failed ? this.paint("red", line) : finished ? this.paint("green", line) : line;
    });
    const hidden = all.length > shown.length ? `, ${all.length - shown.length} more hosts` : "";
    return [...lines, this.paint("dim", formatDuration(performance.now() - this.started) + hidden)];
  }
}
