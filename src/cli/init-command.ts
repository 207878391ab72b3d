import { existsSync } from "node:fs";
import { type Command, Option } from "@commander-js/extra-typings";
import { choicesOf, type Starter, versionFor } from "../cluster-file/starter.ts";
import { DEFAULT_PROVIDER, findProvider, PROVIDERS, providerNames } from "../providers/lookup.ts";
import { SOURCES } from "../spec/sources.ts";
import { STARTER } from "../spec/starter.ts";
import type { Run } from "./console.ts";
import { EXAMPLES } from "./examples.ts";
import { shellWord } from "./text.ts";

const NAMES = PROVIDERS.map(({ name }) => name) as NonNullable<Starter["provider"]>[];

function machines(value: string): string[] | number {
  return /^\s*\d+\s*$/.test(value) ? Number(value) : value.split(/[\s,]+/).filter(Boolean);
}

function isEnough(given: Starter): boolean {
  const provider = findProvider(given.provider) ?? DEFAULT_PROVIDER;
  const hasHosts = provider.machines === "created" || !!given.controlPlanes;
  return hasHosts && choicesOf(provider).every(({ key, isRequired }) => !isRequired || given[key]);
}

/** Asks for what the flags leave open. */
async function interview(given: Starter, signal: AbortSignal | undefined): Promise<Starter> {
  const { askForText } = await import("./ask.ts");
  const ask = (prompt: string, usual?: string, isRight?: (answer: string) => boolean): Promise<string> =>
    askForText(prompt, usual, isRight, signal);
  const starter = { ...given };
  const prompt = `Provider (${providerNames(() => true)})`;
  starter.provider ??= (await ask(prompt, DEFAULT_PROVIDER.name, (one) => !!findProvider(one))) as Starter["provider"];
  starter.name ??= await ask("The cluster's name", STARTER.name);
  const provider = findProvider(starter.provider) ?? DEFAULT_PROVIDER;
  if (starter.image === undefined)
    starter.kubernetes ??= await ask("Kubernetes version", versionFor(provider, starter));
  if (provider.machines === "listed") {
    starter.controlPlanes ??= machines(await ask("Addresses of the control planes", undefined, Boolean));
    starter.workers ??= machines(await ask("Addresses of the workers, if any"));
  } else {
    const isNumber = (answer: string): boolean => /^\d+$/.test(answer);
    starter.controlPlanes ??= Number(await ask("How many control planes", `${STARTER.controlPlanes}`, isNumber));
    starter.workers ??= Number(await ask("How many workers", `${STARTER.workers}`, isNumber));
  }
  for (const { key, question, isRequired } of choicesOf(provider)) {
    if (question) starter[key] ??= (await ask(question, undefined, isRequired ? Boolean : undefined)) || undefined;
  }
  return starter;
}

/** Gives `init` its flags, the providers' among them, and its action. */
export function defineInitCommand(init: Command, run: Run): void {
  const creating = providerNames((one) => one.machines === "created", "and");
  const source = `where the machines come from (default: ${DEFAULT_PROVIDER.name})`;
  const common = init
    .addOption(new Option("--provider <name>", source).choices(NAMES))
    .option("--name <name>", "the cluster's name (default: demo)")
    .option("--kubernetes <version>", "such as 1.36, for its newest patch")
    .addOption(new Option("--source <source>", "where its binaries come from").choices(SOURCES))
    .option("--image <image>", "a cluster image, in place of a version")
    .option("--control-planes <hosts>", `addresses with commas between; for ${creating}, a number`, machines)
    .option("--workers <hosts>", "the same, for the workers", machines);
  // Several providers may take the same flag.
  for (const { key, flag, value, help } of new Map(
    PROVIDERS.flatMap(choicesOf).map((one) => [one.key, one]),
  ).values()) {
    init.option(`${flag} <${value}>`, `${providerNames((one) => key in one.starter.choices, "and")}: ${help}`);
  }
  EXAMPLES.push(...PROVIDERS.map(({ starter }) => `init ${starter.example}`));
  common
    .option("--out <file>", "where to write it", "cluster.yaml")
    .option("--force", "replace that file")
    .action((flags) =>
      run({
        async run(options) {
          // Nobody should answer questions for a file that will be refused.
          const asks = options.ask && !isEnough(flags) && (flags.force || !existsSync(flags.out));
          const starter = asks ? await interview(flags, options.signal) : {};
          return (await import("../operations/init.ts")).init({ ...options, ...flags, ...starter });
        },
        text: ({ file }) => `wrote ${file}. Next: garboard apply -f ${shellWord(file)}`,
      }),
    );
}
