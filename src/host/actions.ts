import type { StepControl } from "../engine/step.ts";
import { GarboardError } from "../errors.ts";
import { asset } from "../os/files.ts";
import { shellQuote } from "../os/process.ts";
import type { Secrets } from "../spec/secrets.ts";
import { type Facts, parseFacts } from "./facts.ts";
import type { Script, ScriptRunner } from "./shell.ts";

/** A script in assets/steps/, with its values. */
export interface Action {
  script: string;
  args?: readonly string[];
  input?: Script["input"];
  output?: Script["output"];
  /** The size of `input`, if progress is worth showing. */
  size?: number;
  /** In place of `input`: the arguments with which assets/steps/obtain.sh gets it on the host. */
  obtain?: readonly string[];
}

export interface ActionOptions {
  secrets: Secrets;
  verbose: boolean;
}

/** The status with which a script asks to be tried again. */
const TRY_AGAIN = 75;
/** The status with which `obtain` says that it could not. */
const UNAVAILABLE = 69;
const QUOTED_LINES = 15;

/** With --verbose, kubeadm follows its error with a stack trace, which would push the error out of the quote. */
const GO_STACK_FRAME = /^\t\S+:\d+$|^(k8s\.io|github\.com|main|runtime)[./]\S+$/;

function source({ script, obtain }: Action, verbose: boolean): string {
  const libraries = [...asset(`steps/${script}.sh`).matchAll(/^# uses: (\S+)$/gm)].map((match) => match[1]);
  const files = ["common", ...libraries].map((name) => asset(`steps/${name}.sh`));
  const first = obtain ? [asset("steps/obtain.sh"), `obtain ${obtain.map(shellQuote).join(" ")}`] : [];
  return [`VERBOSITY=${verbose ? 5 : 0}`, ...files, ...first, asset(`steps/${script}.sh`)].join("\n");
}

/** Runs a script and returns its output. The lines that assets/steps/common.sh writes become events and errors. */
export async function perform(
  connection: ScriptRunner,
  action: Action,
  control: StepControl,
  { secrets, verbose }: ActionOptions,
): Promise<string> {
  const said: Record<string, string> = {};
  const quoted: string[] = [];
  const other: string[] = [];
  const { size } = action;
  const { status, stdout } = await connection.run({
    source: source(action, verbose),
    args: action.args ?? [],
    input: action.input,
    output: action.output,
    expectsMore: true,
    signal: control.signal,
    onSent: (bytes) => size && control.progress(bytes, size),
    onLine(raw) {
      const [, kind, text = raw] = /^garboard-(waiting|error|hint|quote): (.*)$/s.exec(raw) ?? [];
      if (kind === "waiting") return control.waiting(text);
      // Only other programs' words can hold a secret.
      const line = kind === "error" || kind === "hint" ? text : secrets.redact(text);
      control.log(line);
      if (kind === "quote") quoted.push(line);
      else if (kind) said[kind] = line;
      else if (!GO_STACK_FRAME.test(line) && other.push(line) > QUOTED_LINES) other.shift();
    },
  });
  if (status === 0) return stdout;
  const code = action.obtain && status === UNAVAILABLE ? "not-found" : "command-failed";
  throw new GarboardError(code, said.error ?? `${action.script} failed with status ${status}`, {
    hint: said.hint,
    log: (quoted.length > 0 ? quoted : other).join("\n") || undefined,
    transient: status === TRY_AGAIN,
  });
}

/** One round trip. `questions` are the script's arguments. */
export async function gatherFacts(connection: ScriptRunner, questions: string[], signal: AbortSignal): Promise<Facts> {
  await connection.open();
  const hung = new AbortController();
  const hint = "look on the host for a stuck network mount, or a systemd that does not answer.";
  const timer = setTimeout(
    () => hung.abort(new GarboardError("deadline", "it gave no facts in 2m", { hint })),
    120_000,
  );
  try {
    const asked = Date.now();
    const script = {
      source: source({ script: "facts" }, false),
      args: questions,
      signal: AbortSignal.any([signal, hung.signal]),
    };
    return parseFacts((await connection.run(script)).stdout, asked, Date.now());
  } finally {
    clearTimeout(timer);
  }
}
