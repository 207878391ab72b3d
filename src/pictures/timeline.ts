import type { StepEvent } from "../engine/step.ts";
import type { LinkedStep } from "./graph.ts";

/** One step that started. Times are milliseconds since the operation began. */
export interface Span extends LinkedStep {
  start: number;
  end: number;
  outcome: "done" | "failed" | "interrupted";
  /** What it last waited for, or why it failed. */
  note: string | undefined;
  /** The step whose end let it start. */
  after: Span | undefined;
}

const byEnd = (a: Span, b: Span): number => a.end - b.end;

/** When each step ran, over all reconcile passes of an operation. */
export class Timeline {
  readonly spans: Span[] = [];
  skipped = 0;
  private readonly planned = new Map<string, LinkedStep>();
  private readonly latest = new Map<string, Span>();
  private lastEnded: Span | undefined;
  private lastOfEarlierPass: Span | undefined;

  plan(steps: readonly LinkedStep[]): void {
    for (const step of steps) this.planned.set(step.id, step);
  }

  beginPass(): void {
    this.lastOfEarlierPass = this.lastEnded;
  }

  note(event: StepEvent, now: number): void {
    const { step } = event;
    if (event.type === "step-started") {
      const { needs = [], enough = needs.length, follows = [] } = this.planned.get(step.id) ?? {};
      const spansOf = (ids: readonly string[]): Span[] => ids.flatMap((id) => this.latest.get(id) ?? []).sort(byEnd);
      const met = spansOf(needs).filter(({ outcome }) => outcome === "done");
      const after = [...met.slice(0, enough), ...spansOf(follows)].sort(byEnd).at(-1) ?? this.lastOfEarlierPass;
      const span: Span = { ...step, needs, start: now, end: now, outcome: "interrupted", note: undefined, after };
      this.spans.push(span);
      this.latest.set(step.id, span);
    }
    if (event.type === "step-skipped") this.skipped++;
    const span = this.latest.get(step.id);
    if (!span) return;
    if (event.type === "step-waiting") span.note = `waited for ${event.reason}`;
    if (event.type === "step-failed") span.note = event.problem.message;
    if (event.type === "step-done" || event.type === "step-failed") {
      span.end = now;
      span.outcome = event.type === "step-done" ? "done" : "failed";
      this.lastEnded = span;
    }
  }

  close(now: number): void {
    for (const span of this.spans) if (span.outcome === "interrupted") span.end = now;
  }

  /** The chain of steps, each waiting for the one before, that ends with the last to end. */
  criticalPath(): Span[] {
    const path: Span[] = [];
    for (let span = this.spans.toSorted(byEnd).at(-1); span; span = span.after) path.push(span);
    return path.reverse();
  }
}
