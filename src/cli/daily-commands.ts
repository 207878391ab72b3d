import type { Command } from "@commander-js/extra-typings";
import { count, GarboardError } from "../errors.ts";
import type { Diagnosis } from "../operations/diagnose.ts";
import type { ExecResult, OutputLine } from "../operations/remote.ts";
import type { Run } from "./console.ts";
import { collect, wholeNumber, YES } from "./flags.ts";
import { formatProblem, type Paint, painter, printable } from "./text.ts";

const GROUP = ["--group <group>", "the nodes of this group; may be repeated (default: all nodes)"] as const;
const NODE = ["--node <node>", "this node; may be repeated"] as const;

function showLine({ host, stream, line }: OutputLine): void {
  process[stream].write(`${painter(process[stream])("dim", `${host}:`)} ${printable(line.replace(/\r$/, ""))}\n`);
}

function formatFailures({ hosts }: ExecResult, paint: Paint): string {
  const failures = hosts.flatMap(({ host, status, problem }) => {
    const message = `${host}: ${problem?.message ?? `it ended with status ${status}`}`;
    return status === 0 ? [] : formatProblem("error", { ...problem, message }, paint);
  });
  return failures.join("\n");
}

function formatDiagnosis({ cluster, findings, archive }: Diagnosis, paint: Paint): string {
  return [
    `${cluster}: ${findings.length > 0 ? `${count(findings.length, "finding")}, the likeliest cause first` : "nothing wrong was found"}`,
    ...findings.map((finding) => formatProblem(finding.level, finding, paint)),
    `The support archive is ${archive}`,
  ].join("\n\n");
}

/** Before `--`, a flag of the command, as in `grep -v`, would be taken for garboard's own. */
function afterDashes(command: string[]): string[] {
  const dashes = process.argv.indexOf("--");
  if (command.length <= (dashes < 0 ? 0 : process.argv.length - dashes - 1)) return command;
  throw new GarboardError("invalid-option", "the command must follow --", { hint: `write -- before ${command[0]}.` });
}

export function addDailyCommands(program: Command, run: Run): void {
  program
    .command("ssh")
    .description("log in to a node")
    .argument("<name>")
    .argument("<node>")
    .argument("[command...]", "after --: a command for its login shell")
    .action((name, node, command) =>
      run({
        run: async (options) =>
          (await import("../operations/remote.ts")).ssh({ ...options, name, node, command: afterDashes(command) }),
        text: () => "",
        status: ({ status }) => status,
      }),
    );

  program
    .command("exec")
    .description("run a command as root on many nodes")
    .argument("<name>")
    .argument("<command...>", "after --: one line for the shell, or a program and its arguments")
    .option(...GROUP, collect)
    .option(...NODE, collect)
    .option("--at-once <hosts>", "on how many hosts at once (default: 16)", wholeNumber)
    .action((name, command, { group: groups, node: nodes, atOnce }) => {
      const onLine = program.getOptionValue("output") === "json" ? undefined : showLine;
      return run({
        run: async (options) =>
          (await import("../operations/remote.ts")).exec({
            ...options,
            name,
            command: afterDashes(command),
            groups,
            nodes,
            atOnce,
            onLine,
          }),
        text: () => "",
        trouble: formatFailures,
        status: ({ hosts }) => (hosts.every(({ status }) => status === 0) ? 0 : 1),
      });
    });

  program
    .command("reboot")
    .description("drain and reboot nodes, one at a time")
    .argument("<name>")
    .option(...GROUP, collect)
    .option(...NODE, collect)
    .option(...YES)
    .action((name, { group: groups, node: nodes, yes }) =>
      run({
        changes: true,
        run: async (options) =>
          (await import("../operations/reboot.ts")).reboot({ ...options, name, groups, nodes, yes }),
        text: ({ rebooted }) => `${name}: ${count(rebooted.length, "node")} rebooted and Ready`,
      }),
    );

  program
    .command("diagnose")
    .description("name likely causes of trouble, and write a support archive without secrets")
    .argument("<name>")
    .option("--out <file>", "where to write the .tar.gz (default: beside the logs)")
    .action((name, { out }) =>
      run({
        run: async (options) => (await import("../operations/diagnose.ts")).diagnose({ ...options, name, out }),
        text: formatDiagnosis,
        status: ({ findings }) => (findings.some(({ level }) => level === "error") ? 2 : 0),
      }),
    );
}
