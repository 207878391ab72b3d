import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Writable } from "node:stream";
import { GarboardError } from "../errors.ts";
import { type Command, lastLines, shellQuote } from "../os/process.ts";

export interface Script {
  source: string;
  args?: readonly string[];
  input?: AsyncIterable<Uint8Array> | Iterable<Uint8Array> | undefined;
  /** Takes standard output, in place of the result. */
  output?: Writable | undefined;
  /** More scripts are likely to follow, so its shell should stay. One that streams input or output always ends it. */
  expectsMore?: boolean;
  onSent?(bytes: number): void;
  /** Gets each line of standard error. */
  onLine?(line: string): void;
  signal: AbortSignal;
}

export interface ScriptResult {
  status: number;
  stdout: string;
}

/** A host that runs scripts as root: one that SSH reaches, or this machine. */
export interface ScriptRunner {
  open(): Promise<unknown>;
  run(script: Script): Promise<ScriptResult>;
}

export interface Sudo {
  /** Undefined when no password is to be had. */
  password(): Promise<string | undefined>;
}

/** Arguments that make ssh use an open connection, and fail rather than dial a new one. */
export function overSocket(socket: string): string[] {
  return ["-F", "/dev/null", "-o", "ProxyCommand=false", "-S", socket];
}

const PROMPT = "garboard-sudo-prompt";
const READY = "garboard-is-root";
/** The host holds this much input in memory. More is streamed. */
const SMALL_INPUT = 4 * 1024 * 1024;

/**
 * The only text that the login shell sees. It reads the same in sh, fish and csh, and carries no data: each script
 * follows on standard input, after a line with its size. Status 255 means that the session was lost. sudo drops
 * SSH_CONNECTION, so it goes as an argument.
 */
function remoteCommand(): string {
  const path = "PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin";
  const elevate = `${path}; [ "$(id -u)" = 0 ] || set -- sudo -S -p ${PROMPT} -- "$@"; exec "$@" "$SSH_CONNECTION"`;
  const serve = 'while read -r size; do eval "$(dd bs=$size count=1 iflag=fullblock 2>/dev/null)"; done; exit 255';
  const run = `${path}; CONNECTION=$1; echo ${READY}; echo ${READY} >&2; ${serve}`;
  return `/bin/sh -c '${elevate}' garboard /bin/sh -c '${run}' garboard`;
}

/** With a `sentinel`, both streams end in it and the shell stays. In braces, text that arrives cut short is a syntax error. */
function framed(script: Script, sentinel: string | undefined): string {
  const { source, args = [] } = script;
  // As one word, a script with a syntax error fails by itself.
  const run = `(set -- ${args.map(shellQuote).join(" ")}; eval ${shellQuote(source)})`;
  const size = inputSize(script);
  // dd takes all of the input before it passes any on, so none is left for the shell to read as its next script.
  const fed = size > 0 ? `dd bs=${size} count=1 iflag=fullblock 2>/dev/null | ${run}` : `${run} </dev/null`;
  const text = sentinel
    ? `{ ${fed}; echo "${sentinel} $?"; echo ${sentinel} >&2; }`
    : `{ ${run}; s=$?; exit $((s == 255 ? 254 : s)); }`;
  return `${Buffer.byteLength(text)}\n${text}`;
}

/** Infinite for a stream. */
function inputSize({ input = [] }: Script): number {
  return Array.isArray(input) ? input.reduce((sum: number, chunk: Uint8Array) => sum + chunk.length, 0) : Infinity;
}

function write(stream: Writable, chunk: Uint8Array | string): Promise<boolean> {
  return new Promise((resolve) => stream.write(chunk, (error) => resolve(!error)));
}

/**
 * A root shell on a host, which runs POSIX scripts one after another: a session, a login shell and sudo cost more than
 * most scripts. The sudo password is sent only in answer to sudo's prompt, and only once.
 */
export class Shell {
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly sudo: Sudo;
  private readonly closed: Promise<unknown>;
  /** Resolves once the greeting has come on standard error. */
  private readonly ready: Promise<void>;
  private isReady = false;
  private isGreeted = false;
  private stdout: Buffer[] = [];
  private before = "";
  private last = "";
  private failure: unknown;
  private onOutput = (): void => {};
  private onLine = (_line: string): void => {};

  static overSsh(socket: string, sudo: Sudo): Shell {
    return new Shell(["ssh", ...overSocket(socket), "-T", "host", remoteCommand()], sudo);
  }

  /** On this machine, for a process that is root already. */
  static local(): Shell {
    return new Shell(["/bin/sh", "-c", remoteCommand()], { password: async () => undefined });
  }

  private constructor([program, ...args]: Command, sudo: Sudo) {
    this.sudo = sudo;
    this.child = spawn(program, args, { detached: true });
    this.closed = once(this.child, "close").catch(this.fail);
    this.child.stdin.on("error", () => {});
    this.child.stdout.on("data", this.collect);
    this.answerPrompts();
    this.ready = new Promise((resolve) => {
      createInterface({ input: this.child.stderr, crlfDelay: Infinity }).on("line", (line) => {
        if (this.isReady) this.onLine(line);
        else this.isReady = line.endsWith(READY);
        if (this.isReady) resolve();
      });
    });
  }

  /** Whether it can take another script. */
  get isOpen(): boolean {
    return this.child.stdin.writable && this.child.exitCode === null && this.child.signalCode === null;
  }

  close(): void {
    this.child.stdin.end();
  }

  async run(script: Script): Promise<ScriptResult> {
    const stays = script.expectsMore && inputSize(script) <= SMALL_INPUT && !script.output;
    const sentinel = stays ? `garboard-end-${randomUUID()}` : undefined;
    const abort = (): void => this.fail(script.signal.reason);
    script.signal.addEventListener("abort", abort);
    this.ready.then(() => this.send(script, sentinel)).catch(this.fail);
    const ended = sentinel ? this.untilSentinel(script, sentinel) : this.passOn(script);
    const result = await Promise.race([ended, this.closed.then(() => undefined)]);
    script.signal.removeEventListener("abort", abort);

    if (this.failure !== undefined) throw this.failure;
    if (result) return result;
    const status = this.child.exitCode;
    if (status === 255 || status === null) throw lostConnection(this.before + this.last);
    if (!this.isReady) throw explainSudo(this.before.replaceAll(PROMPT, ""));
    // Without its sentinel, the script may never have started.
    if (sentinel) throw lostConnection(this.last);
    return { status, stdout: this.takeOutput().toString() };
  }

  private async send(script: Script, sentinel: string | undefined): Promise<void> {
    const { stdin } = this.child;
    let sent = 0;
    if (!(await write(stdin, framed(script, sentinel)))) return;
    for await (const chunk of script.input ?? []) {
      if (!(await write(stdin, chunk))) return;
      sent += chunk.length;
      script.onSent?.(sent);
    }
    if (!sentinel) stdin.end();
  }

  private async untilSentinel(script: Script, sentinel: string): Promise<ScriptResult> {
    const said = new Promise<void>((resolve) => {
      this.onLine = (line) => {
        const isLast = line.endsWith(sentinel);
        if (line !== sentinel) this.pass(script, isLast ? line.slice(0, -sentinel.length) : line);
        if (isLast) resolve();
      };
    });
    const printed = new Promise<ScriptResult>((resolve) => {
      let tail = "";
      this.onOutput = () => {
        tail = (tail + this.stdout.at(-1)?.toString("latin1")).slice(-2 * sentinel.length);
        const [end, status] = new RegExp(`${sentinel} (\\d+)\\n$`).exec(tail) ?? [];
        if (end) resolve({ status: Number(status), stdout: this.takeOutput().subarray(0, -end.length).toString() });
      };
    });
    await said;
    return printed;
  }

  /** For a script that ends with the shell. */
  private passOn(script: Script): Promise<never> {
    const { output } = script;
    this.onLine = (line) => this.pass(script, line);
    this.onOutput = () => {
      if (!output) return;
      output.on("error", this.fail).write(this.takeOutput());
      this.child.stdout.off("data", this.collect).pipe(output, { end: false });
    };
    return new Promise(() => {});
  }

  private pass(script: Script, line: string): void {
    this.last = line;
    script.onLine?.(line);
  }

  /** Drops whatever the login shell's profile printed. */
  private readonly collect = (chunk: Buffer): void => {
    this.stdout.push(chunk);
    if (!this.isGreeted) {
      const all = Buffer.concat(this.stdout);
      const at = all.indexOf(`${READY}\n`);
      if (at < 0) return;
      this.isGreeted = true;
      this.stdout = [all.subarray(at + READY.length + 1)];
    }
    this.onOutput();
  };

  private takeOutput(): Buffer {
    return Buffer.concat(this.isGreeted ? this.stdout.splice(0) : []);
  }

  /** sudo's prompt ends in no newline, so it is looked for in the raw stream. */
  private answerPrompts(): void {
    let prompts = 0;
    const answer = async (): Promise<void> => {
      if (++prompts > 1) throw sudoFailure("sudo refused the password", "correct ssh.sudoPassword.");
      const password = await this.sudo.password();
      if (password === undefined) throw sudoFailure("sudo wants a password", "set ssh.sudoPassword.");
      await write(this.child.stdin, `${password}\n`);
    };
    this.child.stderr.on("data", (chunk: Buffer) => {
      if (this.isReady) return;
      this.before += chunk.toString();
      if (!this.before.includes(READY) && this.before.split(PROMPT).length - 1 > prompts) answer().catch(this.fail);
    });
  }

  private readonly fail = (error: unknown): void => {
    this.failure ??= error;
    this.child.stdin.destroy();
    this.child.kill();
    // The connection's master process holds the other ends of these.
    this.child.stdout.destroy();
    this.child.stderr.destroy();
  };
}

function lostConnection(stderr: string): GarboardError {
  return stderr.includes("Session open refused")
    ? new GarboardError("refused", "sshd refused another session", { transient: true, hint: "raise its MaxSessions." })
    : new GarboardError("unreachable", "the SSH connection was lost", { transient: true });
}

function sudoFailure(message: string, hint: string, log?: string): GarboardError {
  return new GarboardError("login-failed", message, { hint, log });
}

function explainSudo(stderr: string): GarboardError {
  const log = lastLines(stderr, 4);
  if (/must have a tty/.test(stderr)) {
    return sudoFailure("sudo insists on a terminal", "turn `requiretty` off for this user in sudoers.", log);
  }
  if (/sudo: .*not found/.test(stderr)) return sudoFailure("sudo is not installed", "install it, or log in as root.");
  return sudoFailure("cannot run commands as root", "give this user a login shell and the right to sudo /bin/sh.", log);
}
