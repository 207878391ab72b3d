import { type ErrorCode, GarboardError, type Problem, toProblem } from "../errors.ts";
import { describeEvent } from "../reconcile/run-log.ts";
import type { Event, Options, Question } from "../reconcile/types.ts";
import { askOnTerminal } from "./ask.ts";
import type { Display } from "./display.ts";
import { newsFilter } from "./news.ts";
import { PlainLog } from "./plain-log.ts";
import { formatPlan, formatProblem, type Paint, painter, printable } from "./text.ts";

export interface GlobalFlags {
  output?: "text" | "json" | "markdown" | "prometheus";
  lockTimeout?: number;
  state?: string;
  stateIdentity?: string;
  checkout?: string;
  verbose?: boolean;
  acceptNewHostKeys?: boolean;
  wait?: number;
}

export interface Verb<T> {
  run(options: Options): Promise<T>;
  text(result: T, paint: Paint): string;
  /** What follows on stderr. */
  trouble?(result: T, paint: Paint): string;
  json?(result: T): unknown;
  /** For the format that only this verb has. */
  special?(result: T): Promise<string | undefined>;
  status?(result: T): number;
  /** Set for verbs that change things: they show their plan first, and can be resumed. */
  changes?: boolean;
  /** How to go on after a failure, if not by running the same command again. */
  resume?: string | undefined;
}

/** What `-o json` prints in place of a result. */
export interface JsonFailure {
  error: { code: ErrorCode; message: string; problems: readonly Problem[]; logFile: string | undefined };
}

export type Run = <T>(verb: Verb<T>) => Promise<void>;

const MOST_PROBLEMS_SHOWN = 100;

/** Runs one verb: results to stdout, all else to stderr, and the exit status. */
export async function runVerb<T>(flags: GlobalFlags, verb: Verb<T>): Promise<void> {
  const json = flags.output === "json";
  const isSpecial = flags.output === "markdown" || flags.output === "prometheus";
  const paint = painter(process.stderr);
  const isLive = !json && !flags.verbose && process.stderr.isTTY && process.env.TERM !== "dumb";
  const resume = verb.resume ?? "Run the same command again to go on from here.";
  const isNews = newsFilter(flags.verbose ?? false);
  const stop = new AbortController();
  let logFile: string | undefined;
  let signalled: number | undefined;

  const say = (text: string): void => {
    display.clear();
    process.stderr.write(`${text}\n`);
  };
  // A machine that enrols keeps no log file, so its output is the only record.
  const listsSteps = (): boolean => !!flags.verbose || logFile === undefined;
  const display: Display = isLive
    ? new (await import("./live.ts")).LiveDisplay(process.stderr, paint)
    : new PlainLog((line) => say(printable(line)), listsSteps);
  const onEvent = (event: Event): void => {
    if (event.type === "log-file") logFile = event.path;
    if (event.type === "step-log" && !flags.verbose) return;
    if (json) {
      if (event.type !== "step-progress" || event.bytes === event.total) say(JSON.stringify(event));
    } else if (!isNews(event)) return;
    else if (event.type === "warning") say(formatProblem("warning", event.problem, paint));
    else if (event.type === "plan") {
      if (verb.changes && event.plan.changes.length > 0) say(formatPlan(event.plan, paint));
    } else if (event.type === "run-started") display.beginRun(event.steps);
    else if (event.type === "run-ended") display.endRun();
    else if ("step" in event) display.step(event);
    else {
      const line = describeEvent(event);
      if (line !== undefined) say(printable(line));
    }
  };
  const ask = async (question: Question): Promise<string | boolean> => {
    display.clear();
    display.isPaused = true;
    return askOnTerminal(question, stop.signal).finally(() => {
      display.isPaused = false;
    });
  };
  for (const [signal, status] of Object.entries({ SIGINT: 130, SIGTERM: 143 })) {
    process.on(signal, () => {
      if (signalled) process.exit(status);
      signalled = status;
      const hint = verb.changes ? `nothing is lost. ${resume}` : undefined;
      stop.abort(new GarboardError("interrupted", "interrupted", { hint }));
    });
  }
  // A reader that has gone, such as `head`, is no reason to leave a cluster half made.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  // On Node 20 the S3 client would print a notice among the events.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

  try {
    const { output: _, ...given } = flags;
    const onProgress: Options["onProgress"] = json ? undefined : (progress) => display.progress(progress);
    const interactive = { ask: process.stdin.isTTY ? ask : undefined, onEvent, onProgress, signal: stop.signal };
    const result = await verb.run({ ...given, ...interactive }).finally(() => display.close());
    const special = isSpecial ? await verb.special?.(result) : undefined;
    const shown = json
      ? JSON.stringify(verb.json?.(result) ?? result, null, 2)
      : (special ?? verb.text(result, painter(process.stdout)));
    if (shown !== "") process.stdout.write(`${shown.trimEnd()}\n`);
    const trouble = !json && verb.trouble?.(result, paint);
    if (trouble) say(trouble);
    process.exitCode = verb.status?.(result) ?? 0;
  } catch (thrown) {
    const error: unknown = stop.signal.aborted ? stop.signal.reason : thrown;
    const known = error instanceof GarboardError ? error : undefined;
    const problems: readonly Problem[] = known?.problems.length ? known.problems : [toProblem(error)];
    process.exitCode = signalled ?? 1;
    if (json) {
      const report: JsonFailure["error"] = {
        code: known?.code ?? "failed",
        message: toProblem(error).message,
        problems,
        logFile,
      };
      process.stdout.write(`${JSON.stringify({ error: report }, null, 2)}\n`);
      return;
    }
    if (flags.output === "markdown")
      process.stdout.write(`${(await import("./markdown.ts")).failureAsMarkdown(problems)}\n`);
    for (const problem of problems.slice(0, MOST_PROBLEMS_SHOWN)) say(formatProblem("error", problem, paint));
    if (problems.length > MOST_PROBLEMS_SHOWN)
      say(`and ${problems.length - MOST_PROBLEMS_SHOWN} more; -o json lists all`);
    if (known?.problems.length) say(printable(known.message));
    if (known?.code === "failed") say(`${resume} The full log is ${logFile}`);
    if (!known && flags.verbose && error instanceof Error) say(error.stack ?? "");
  }
}
