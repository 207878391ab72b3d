import { spawn } from "node:child_process";
import { once } from "node:events";
import { Writable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import { label } from "../cluster/observe/world.ts";
import { retry } from "../engine/retry.ts";
import { GarboardError, messageOf, type Problem, toProblem } from "../errors.ts";
import { overSocket } from "../host/shell.ts";
import { asset } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import type { HostRecord } from "../state/state.ts";
import { type Selection, selectHosts } from "./selection.ts";

// The user's own commands on the cluster's hosts. They take no lock.

export interface SshOptions extends Options {
  name: string;
  node: string;
  /** Words for the login shell, as for `ssh`. Default: an interactive shell. */
  command?: string[] | undefined;
}

export interface OutputLine {
  host: string;
  stream: "stdout" | "stderr";
  line: string;
}

export interface ExecOptions extends Options, Selection {
  name: string;
  /** One command line for the shell, as for `ssh`; or a program and its arguments, which no shell reads. */
  command: string[];
  /** On how many hosts it runs at once. Default: 16. */
  atOnce?: number | undefined;
  /** Gets every line as it arrives. */
  onLine?: ((output: OutputLine) => void) | undefined;
}

export interface HostOutcome {
  host: string;
  /** The exit status, where 255 reads 254. Undefined if the command could not be started, or the connection was lost. */
  status: number | undefined;
  /** Why there is no status. */
  problem: Problem | undefined;
  stdout: string;
  stderr: string;
  /** Only the first 256 KiB of a stream are kept here. `onLine` gets all. */
  truncated: boolean;
}

export interface ExecResult {
  cluster: string;
  hosts: HostOutcome[];
}

const MOST_KEPT = 256 * 1024;

function logIn(session: Session, host: HostRecord): Promise<string> {
  const { signal, patience, onWaiting } = session.observer(session.options.wait ?? 0);
  return retry(() => session.pool.to(host.target).open(), {
    signal,
    within: patience,
    onRetry: (_, error) => onWaiting(label(host), messageOf(error)),
  });
}

/** Logs in to a node as the cluster's SSH user. It alone of all verbs uses this process's terminal. */
export function ssh(options: SshOptions): Promise<{ status: number }> {
  return Session.open(options.name, { name: "ssh" }, options, async (session) => {
    const [host] = selectHosts(await session.existingRecord(), { nodes: [options.node] }) as [HostRecord];
    const socket = await logIn(session, host).catch((error: unknown) => {
      session.signal.throwIfAborted();
      throw error instanceof GarboardError
        ? new GarboardError(error.code, `${label(host)}: ${error.message}`, error)
        : error;
    });
    const args = [...overSocket(socket), "-o", "LogLevel=ERROR", "--", host.name, ...(options.command ?? [])];
    const child = spawn("ssh", args, { stdio: "inherit", signal: session.signal });
    await once(child, "exit").finally(() => session.signal.throwIfAborted());
    return { status: child.exitCode ?? 255 };
  });
}

/** Runs a command as root on many nodes. A host that fails stops no other, and is told of in the result. */
export async function exec(options: ExecOptions): Promise<ExecResult> {
  const { name, command, atOnce = 16 } = options;
  if (!command[0] || command.some((word) => word.includes("\0"))) {
    throw new GarboardError("invalid-option", "there is no command to run", { hint: "give one after --." });
  }
  if (!Number.isInteger(atOnce) || atOnce < 1) {
    throw new GarboardError("invalid-option", `it cannot run on ${atOnce} hosts at once`, { hint: "give 1 or more." });
  }
  return Session.open(name, { name: "exec" }, options, async (session) => {
    const hosts = selectHosts(await session.existingRecord(), options);
    return { cluster: name, hosts: await mapAtOnce(atOnce, hosts, (host) => runOn(session, host, options)) };
  });
}

async function runOn(session: Session, host: HostRecord, { command, onLine }: ExecOptions): Promise<HostOutcome> {
  const { signal } = session;
  const kept = { stdout: "", stderr: "", truncated: false };
  const take = (stream: OutputLine["stream"], line: string, end = "\n"): void => {
    const room = MOST_KEPT - kept[stream].length;
    kept[stream] += (line + end).slice(0, room);
    kept.truncated ||= line.length + end.length > room;
    onLine?.({ host: host.name, stream, line });
  };
  const decoder = new StringDecoder();
  let rest = "";
  const output = new Writable({
    write(chunk: Buffer, _, done) {
      const lines = (rest + decoder.write(chunk)).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) take("stdout", line);
      if (rest.length > MOST_KEPT) flush();
      done();
    },
  });
  const flush = (): void => {
    if (rest !== "") take("stdout", rest, "");
    rest = "";
  };
  const outcome = (status: number | undefined, problem?: Problem): HostOutcome => {
    flush();
    return { host: host.name, status, problem, ...kept };
  };

  try {
    await logIn(session, host);
    // Never tried again: the command may have run.
    const { status } = await session.pool.to(host.target).run({
      source: asset("steps/exec.sh"),
      args: command,
      input: { [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => {}) }) },
      output,
      onLine: (line) => take("stderr", line),
      signal,
    });
    return outcome(status);
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof GarboardError)) throw error;
    return outcome(undefined, toProblem(error));
  }
}
