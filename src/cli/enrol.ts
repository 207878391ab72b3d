// The program that bootstrap.sh starts. Arguments: the unpacked bundle, a work folder, and the user's flags.
import { parseArgs } from "node:util";
import { refusal } from "../enrol/machine/access.ts";
import { openBundle } from "../enrol/machine/bundle.ts";
import { messageOf } from "../errors.ts";
import { enrol, resetMachine } from "../operations/enrol.ts";
import type { Options } from "../reconcile/types.ts";
import { runVerb } from "./console.ts";

const FLAGS = {
  name: { type: "string" },
  address: { type: "string" },
  "second-address": { type: "string" },
  reset: { type: "boolean" },
  "force-reset": { type: "boolean" },
} as const;

function parseFlags(args: string[]): ReturnType<typeof parseArgs<{ options: typeof FLAGS }>>["values"] {
  try {
    return parseArgs({ args, options: FLAGS }).values;
  } catch (error) {
    throw refusal(messageOf(error), "see bootstrap.sh --help.");
  }
}

async function run({ signal = new AbortController().signal, onEvent }: Options): Promise<string> {
  const [folder = "", work = "", ...args] = process.argv.slice(2);
  const { reset, "force-reset": isForced = false, "second-address": secondAddress, ...flags } = parseFlags(args);
  const bundle = await openBundle(folder, work);
  const reporter = { signal, emit: onEvent ?? (() => {}) };
  return reset || isForced
    ? resetMachine(bundle, isForced, reporter)
    : enrol(bundle, { ...flags, secondAddress }, reporter);
}

void runVerb({}, { run, changes: true, text: () => "", trouble: (result) => result });
