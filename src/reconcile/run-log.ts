import { closeSync, mkdirSync, openSync, readdirSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { formatDuration } from "../os/format.ts";
import type { Event } from "./types.ts";

const KEPT = 100;

/** One line for an event, or nothing for those that only a live display needs. */
export function describeEvent(event: Event): string | undefined {
  if (event.type === "stage") return event.message;
  if (event.type === "host-waiting") return `${event.host}: waiting for SSH: ${event.reason}`;
  if (event.type === "warning") return `warning: ${event.problem.message}`;
  if (!("step" in event)) return undefined;
  const subject = `${event.step.host ?? "cluster"}: ${event.step.title}`;
  switch (event.type) {
    case "step-started":
      return subject;
    case "step-waiting":
      return `${subject}: waiting for ${event.reason}`;
    case "step-log":
      return `${subject}: | ${event.line}`;
    case "step-retrying":
      return `${subject}: trying again: ${event.reason}`;
    case "step-done":
      return `${subject}: done in ${formatDuration(event.ms)}`;
    case "step-failed":
      return `${subject}: failed: ${event.problem.message}`;
    case "step-skipped":
      return `${subject}: skipped, because ${event.because} failed`;
    case "step-progress":
      return undefined;
  }
}

/** The full log of one run. Lines are written at once, so a kill loses none. */
export class RunLog {
  readonly path: string;
  private readonly descriptor: number;

  constructor(logs: string, cluster: string, verb: string) {
    const folder = join(logs, cluster);
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const old of readdirSync(folder).sort().slice(0, -KEPT)) rmSync(join(folder, old), { force: true });
    this.path = join(folder, `${new Date().toISOString().replaceAll(":", "")}-${verb}.log`);
    this.descriptor = openSync(this.path, "a", 0o600);
  }

  event(event: Event): void {
    if (event.type !== "plan") this.write(describeEvent(event));
    else for (const c of event.plan.changes) this.write(`plan: ${c.action} ${c.subject}: ${c.reasons.join("; ")}`);
  }

  write(line: string | undefined): void {
    if (line !== undefined) writeSync(this.descriptor, `${new Date().toISOString()} ${line}\n`);
  }

  close(): void {
    closeSync(this.descriptor);
  }
}
