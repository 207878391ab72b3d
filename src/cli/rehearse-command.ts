import { readdir } from "node:fs/promises";
import { type Command, InvalidArgumentError } from "@commander-js/extra-typings";
import { count, messageOf } from "../errors.ts";
import { folders } from "../os/folders.ts";
import type { Options } from "../reconcile/types.ts";
import { factsOf, headlineOf } from "../rehearsal/describe.ts";
import type { ImageSource } from "../rehearsal/images.ts";
import { NEVER_SHOWN, type Rehearsal } from "../rehearsal/result.ts";
import { reporting } from "./cluster-commands.ts";
import type { Run } from "./console.ts";
import { collect, FILE, REPLACE_FILES, STRAND, wholeNumber } from "./flags.ts";
import { wrap } from "./layout.ts";
import { formatProblem, type Paint, printable } from "./text.ts";

const operations = (): Promise<typeof import("../operations/rehearse.ts")> => import("../operations/rehearse.ts");

/** Every command begins with this, so a twin outlives a killed rehearsal only until the next one that runs as root. */
export async function eraseAbandonedTwins({ onEvent }: Options): Promise<void> {
  const { twins } = folders();
  if (process.getuid?.() !== 0 || (await readdir(twins).catch(() => [])).length === 0) return;
  try {
    const erased = await (await import("../rehearsal/folders.ts")).eraseTwinsIn(twins, { kept: false });
    if (erased > 0) onEvent?.({ type: "stage", message: `erased ${count(erased, "twin")} that a rehearsal had left` });
  } catch (error) {
    const problem = {
      message: `a twin in ${twins} could not be erased: ${messageOf(error)}`,
      hint: "it holds Secrets. Run `garboard rehearse --erase`.",
    };
    onEvent?.({ type: "warning", problem });
  }
}

function sources(value: string, earlier: ImageSource[] | undefined): ImageSource[] {
  const all = collect(value, earlier);
  if (all.every((one): one is ImageSource => one === "nodes" || one === "registry")) return all;
  throw new InvalidArgumentError("Write nodes, registry, or both with a comma between.");
}

export function formatRehearsal(result: Rehearsal, paint: Paint): string {
  const facts = factsOf(result);
  const width = Math.max(0, ...facts.map(([heading]) => heading.length)) + 4;
  const columns = Math.min(paint.columns, 80);
  const rows = facts.flatMap(([heading, fact]) =>
    wrap(printable(fact), columns - width).map((line, i) => (i > 0 ? "" : `  ${heading}`).padEnd(width) + line),
  );
  return [
    `${result.cluster}: ${paint(result.passed ? "green" : "red", headlineOf(result))}`,
    ...result.faults.map((fault) =>
      formatProblem("error", { ...fault, message: `${fault.step ? `at ${fault.step}: ` : ""}${fault.message}` }, paint),
    ),
    ...result.warnings.map((warning) => formatProblem("warning", warning, paint)),
    rows.join("\n"),
    result.twin && wrap(NEVER_SHOWN, columns).join("\n"),
  ]
    .filter(Boolean)
    .join("\n\n");
}

export function addRehearseCommand(program: Command, run: Run): void {
  program
    .command("rehearse")
    .description("try a file on a twin of the cluster (exit 0: passed, 2: faults, 1: error)")
    .option(...FILE)
    .option(...REPLACE_FILES)
    .option(...STRAND)
    .option("--from <backup>", "build the twin from this backup, and not from a fresh one")
    .option("--identity <file>", "the age key file for an encrypted backup")
    .option("--images <sources>", "also read container images from nodes, a registry, or both", sources)
    .option("--sample <hosts>", "how many workers of each group the twin has (default: 3)", wholeNumber)
    .option("--current-image <image>", "the cluster image that runs now, if it has been moved or replaced")
    .option("--check <command>", "run your own tests in the twin's network, after the change")
    .option("--out <file>", "save the plan with the result, for apply --plan")
    .option("--report <file>", "write the result and the timeline as an HTML page")
    .option("--keep", "leave the twin running, with a kubeconfig")
    .option("--erase", "erase the twins that were kept, and do nothing else")
    .action(({ file, report, erase, ...flags }, command) => {
      if (erase) {
        if (file ?? report ?? Object.keys(flags)[0]) command.error("error: --erase takes no other option");
        return run({
          run: async (options) => (await operations()).eraseTwins(options),
          text: ({ erased }) => `erased ${count(erased, "twin")}`,
        });
      }
      if (file === undefined) return command.error(`error: required option '${FILE[0]}' not specified`);
      const rehearse = async (options: Options): Promise<Rehearsal> =>
        (await operations()).rehearse({ ...options, ...flags, file });
      return run({
        changes: true,
        resume: "Production was not changed.",
        run: reporting(report, [...file, flags.from, flags.out, flags.identity], rehearse, (result) => ({
          outcome: result.passed ? "Passed its rehearsal" : "Failed its rehearsal",
          faults: result.faults.map(({ message, hint }) => [message, hint ?? []].flat().join(". Hint: ")),
          facts: [
            ...factsOf(result),
            ...result.warnings.map(({ message }): [string, string] => ["Warning", message]),
            ["Limits", NEVER_SHOWN],
          ],
        })),
        text: formatRehearsal,
        status: ({ passed }) => (passed ? 0 : 2),
      });
    });
}
