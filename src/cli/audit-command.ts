import type { Command } from "@commander-js/extra-typings";
import type { Result } from "../audit/control.ts";
import type { ControlFinding, ControlResult } from "../audit/judge.ts";
import { count } from "../errors.ts";
import type { AuditResult } from "../operations/audit.ts";
import { formatList } from "../os/format.ts";
import type { Run } from "./console.ts";
import { collect } from "./flags.ts";
import { type Paint, printable } from "./text.ts";

const STATUS = { pass: 0, fail: 2, incomplete: 1 };

const TALLIES: [Result, string][] = [
  ["pass", "passed"],
  ["fail", "failed"],
  ["unknown", "could not be checked"],
  ["advice", "left to you"],
  ["not-judged", "not judged"],
  ["not-applicable", "not applicable"],
];

function formatFinding({ nodes, message }: ControlFinding): string {
  return printable(nodes.length > 0 ? `${formatList(nodes)}: ${message}` : message);
}

function formatControl({ id, title, result, findings, hint }: ControlResult, paint: Paint): string {
  const label = paint(result === "fail" ? "red" : result === "pass" ? "green" : "yellow", result.replace("-", " "));
  const details = [...findings.map(formatFinding), ...(hint ? [`hint: ${hint}`] : [])];
  return [`${id} ${label}: ${title}`, ...details.map((line) => `  ${line}`)].join("\n");
}

/** One line for each reason, since a node that is off leaves dozens of controls open. */
function formatUnknown(controls: ControlResult[]): string[] {
  const reasons = new Map<string, string[]>();
  for (const { id, findings } of controls) {
    for (const reason of findings.filter(({ result }) => result === "unknown").map(formatFinding)) {
      reasons.set(reason, [...(reasons.get(reason) ?? []), id]);
    }
  }
  return [...reasons].map(([reason, ids]) => `${reason}\n  not checked: ${formatList(ids, 8)}`);
}

export function formatAudit(audit: AuditResult, paint: Paint, showsAll = false): string {
  const { cluster, benchmark, verdict, hardened, nodes, controls } = audit;
  const having = (result: Result): ControlResult[] => controls.filter((one) => one.result === result);
  const outcome = {
    pass: "nothing found",
    fail: `${count(having("fail").length, "control")} failed`,
    incomplete: "the audit is incomplete",
  }[verdict];
  const tallies = TALLIES.flatMap(([result, words]) =>
    having(result).length > 0 ? `${having(result).length} ${words}` : [],
  );
  const failed = having("fail").map((one) => ({
    ...one,
    findings: one.findings.filter(({ result }) => result === "fail"),
  }));
  const shown = (showsAll ? controls : failed).map((one) => formatControl(one, paint));
  return [
    `${cluster}: ${outcome} (${benchmark}, ${count(nodes.length, "node")})`,
    shown.join(showsAll ? "\n" : "\n\n"),
    showsAll ? "" : formatUnknown(controls).join("\n"),
    `${tallies.join(", ")}.${showsAll ? "" : " `--all` lists them."}`,
    verdict === "fail" && !hardened
      ? "It lacks the hardening of new clusters. Put `defaults: 1` in its spec, and read the plan."
      : "",
  ]
    .filter(Boolean)
    .join("\n\n");
}

export function addAuditCommand(program: Command, run: Run): void {
  program
    .command("audit")
    .description("check the hosts and the API against the CIS Kubernetes Benchmark")
    .argument("<name>")
    .option("--all", "list every control, not only those that fail")
    .option("--group <group>", "only the hosts of this group; may be repeated (default: all nodes)", collect)
    .option("--node <node>", "only this node; may be repeated", collect)
    .action((name, { all, group: groups, node: nodes }) =>
      run({
        run: async (options) => (await import("../operations/audit.ts")).audit({ ...options, name, groups, nodes }),
        text: (result, paint) => formatAudit(result, paint, all),
        status: ({ verdict }) => STATUS[verdict],
      }),
    );
}
