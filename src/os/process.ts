import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { GarboardError, hasCode } from "../errors.ts";

export interface ExecOptions {
  input?: string;
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal | undefined;
  /** Gets standard error as it comes. */
  onStderr?(text: string): void;
  /** For a program that leaves its children running when it is ended: `signal` ends them all, and waits for that. */
  endsChildren?: boolean;
}

export interface ExecResult {
  status: number | null;
  stdout: string;
  stderr: string;
}

export type Command = readonly [string, ...string[]];

const PACKAGE_OF: Record<string, string> = {
  ssh: "openssh-client",
  "ssh-keygen": "openssh-client",
  ip: "iproute2",
  nsenter: "util-linux",
  unshare: "util-linux",
};

/** Turns a failure to start `program` into an error that says what to install. */
export function spawnFailure(program: string, error: unknown): unknown {
  if (!hasCode(error, "ENOENT")) return error;
  return new GarboardError("missing-tool", `${program} is not installed on this machine`, {
    hint: `install the ${PACKAGE_OF[program] ?? program} package and run this again.`,
  });
}

/** Runs a program to its end, whatever its exit status. No shell is involved. */
export async function attempt([program, ...args]: Command, options: ExecOptions = {}): Promise<ExecResult> {
  const { input, onStderr, endsChildren, signal, ...rest } = options;
  if (endsChildren) signal?.throwIfAborted();
  const child = spawn(program, args, endsChildren ? { ...rest, detached: true } : { ...rest, signal });
  const endGroup = (): void =>
    void (child.pid && child.exitCode === null && !child.signalCode && process.kill(-child.pid));
  if (endsChildren) signal?.addEventListener("abort", endGroup);
  if (onStderr) child.stderr.setEncoding("utf8").on("data", onStderr);
  // A program may exit without reading its input; its status tells the story.
  child.stdin.on("error", () => {}).end(input);
  try {
    const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    if (endsChildren) signal?.throwIfAborted();
    return { status: child.exitCode, stdout, stderr };
  } catch (error) {
    signal?.throwIfAborted();
    throw spawnFailure(program, error);
  } finally {
    signal?.removeEventListener("abort", endGroup);
  }
}

/** Runs a program that must succeed, and returns its output. */
export async function exec(command: Command, options: ExecOptions = {}): Promise<string> {
  const { status, stdout, stderr } = await attempt(command, options);
  if (status === 0) return stdout;
  throw new GarboardError("command-failed", `${command[0]} failed with status ${status}`, {
    log: lastLines(stderr || stdout),
  });
}

/** A program's input and output as one stream, which fails if the program does. Closing it ends the program. */
export function filter([program, ...args]: Command): Duplex {
  // In a session of its own, it leaves Ctrl-C to garboard.
  const child = spawn(program, args, { detached: true, stdio: ["pipe", "pipe", "ignore"] });
  const stream = new Duplex({
    read: () => void child.stdout.resume(),
    // A write that fails is explained by the exit status.
    write: (chunk: Buffer, _, done) => void child.stdin.write(chunk, () => done()),
    final: (done) => void child.stdin.end(() => done()),
    destroy(error, done) {
      child.kill();
      child.stdin.destroy();
      child.stdout.destroy();
      done(error);
    },
  });
  child.stdin.on("error", () => {});
  child.stdout.on("data", (chunk: Buffer) => stream.push(chunk) || child.stdout.pause());
  child.on("error", (error) => stream.destroy(spawnFailure(program, error) as Error));
  child.on("close", (status) => {
    if (status === 0) stream.push(null);
    else stream.destroy(new GarboardError("command-failed", `${program} ended with status ${status}`));
  });
  return stream;
}

export function lastLines(output: string, lines = 12): string {
  return output.trimEnd().split("\n").slice(-lines).join("\n");
}

/** Starts a program that outlives this process, writing to `log`. `descriptors` become its 3, 4 and so on. */
export async function startDaemon(
  [program, ...args]: Command,
  log: string,
  env: Record<string, string>,
  descriptors: number[],
): Promise<void> {
  const output = openSync(log, "w", 0o600);
  const child = spawn(program, args, {
    cwd: "/",
    detached: true,
    env: { PATH: process.env.PATH, ...env },
    stdio: ["ignore", output, output, ...descriptors],
  });
  closeSync(output);
  await once(child, "spawn").catch((error: unknown) => Promise.reject(spawnFailure(program, error)));
  child.unref();
}

/** Whether this machine has such a process, ours or another user's. */
export function isRunning(pid: number): boolean {
  try {
    return pid > 0 && process.kill(pid, 0);
  } catch (error) {
    return !hasCode(error, "ESRCH");
  }
}

export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
