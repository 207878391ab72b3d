import { maskShapes } from "./masking.ts";

export type ErrorCode =
  | "invalid-file"
  | "invalid-option"
  | "not-found"
  | "missing-tool"
  | "command-failed"
  | "bad-image"
  | "download"
  | "disk-full"
  | "bad-state"
  | "locked"
  | "unreachable"
  | "login-failed"
  | "host-key"
  | "preflight"
  | "refused"
  | "declined"
  | "api"
  | "deadline"
  | "interrupted"
  | "failed";

/** A place in a file. Lines and columns count from 1. */
export interface Location {
  file: string;
  line: number;
  column: number;
}

/** One thing that is wrong, and its cure. */
export interface Problem {
  message: string;
  hint?: string | undefined;
  at?: Location | undefined;
  /** The end of the log of the component that failed. */
  log?: string | undefined;
}

export interface ErrorDetails extends Omit<Problem, "message"> {
  cause?: unknown;
  /** Trying again unchanged may succeed. */
  transient?: boolean;
  /** The separate problems, where several were found at once. */
  problems?: readonly Problem[];
}

export class GarboardError extends Error implements Problem {
  override readonly name = "GarboardError";
  readonly code: ErrorCode;
  readonly hint: string | undefined;
  readonly at: Location | undefined;
  readonly log: string | undefined;
  readonly transient: boolean;
  readonly problems: readonly Problem[];

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    super(maskShapes(message), { cause: details.cause });
    this.code = code;
    this.hint = details.hint && maskShapes(details.hint);
    this.at = details.at;
    this.log = details.log;
    this.transient = details.transient ?? false;
    this.problems = details.problems ?? [];
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Whether `error` carries one of these codes, ours or the operating system's. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

export function isTransient(error: unknown): boolean {
  return error instanceof GarboardError && error.transient;
}

/** `subject` names the host or step that the error belongs to. */
export function toProblem(error: unknown, subject?: string): Problem {
  const message = maskShapes(subject === undefined ? messageOf(error) : `${subject}: ${messageOf(error)}`);
  return error instanceof GarboardError ? { message, hint: error.hint, at: error.at, log: error.log } : { message };
}

export function count(n: number, noun: string): string {
  return `${n} ${noun}${n === 1 ? "" : "s"}`;
}

export function refuse(problems: Problem[], code: ErrorCode = "preflight"): void {
  if (problems.length === 0) return;
  throw new GarboardError(code, `${count(problems.length, "problem")}; nothing was changed`, { problems });
}
