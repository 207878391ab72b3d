import { styleText } from "node:util";
import { type Change, titleOf } from "../engine/change.ts";
import type { Problem } from "../errors.ts";
import type { ClusterStatus, ClusterSummary } from "../operations/status.ts";
import { formatAge, formatList } from "../os/format.ts";
import { shellQuote } from "../os/process.ts";
import type { Plan } from "../reconcile/types.ts";
import { alignColumns, wrap } from "./layout.ts";

// How results read. Nothing here prints.

const MOST_FAULTS = 20;

type Style = Parameters<typeof styleText>[0];
/** Colours text, where the stream takes colours, and knows how wide a line may be there. */
export type Paint = ((style: Style, text: string) => string) & { columns: number };

export function painter(stream: NodeJS.WriteStream): Paint {
  const hasColours = stream.isTTY && stream.hasColors();
  const paint = (style: Style, text: string): string => (hasColours ? styleText(style, text, { stream }) : text);
  return Object.assign(paint, { columns: stream.columns || Infinity });
}

export function shellWord(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : shellQuote(text);
}

/** Hosts and files supply some of what is shown, and must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "?");
}

export function minute(time: string): string {
  return `${time.slice(0, 16).replace("T", " ")} UTC`;
}

export function apartFrom(unreachable: string[]): string {
  return unreachable.length > 0 ? `, apart from ${unreachable.join(", ")} (unreachable)` : "";
}

/** What follows the first line of a result that leaves something to be done. */
export function formatFaults(
  { faults, pending = [] }: { faults: Problem[]; pending?: string[] },
  paint: Paint,
): string {
  const lines = [
    ...(pending.length > 0 ? [`the file has not been applied to ${formatList(pending, 20)}`] : []),
    ...faults.slice(0, MOST_FAULTS).map(({ message }) => message),
    ...(faults.length > MOST_FAULTS ? [`and ${faults.length - MOST_FAULTS} more`] : []),
  ];
  const fitted = lines.flatMap((line) =>
    wrap(printable(line), paint.columns - 4).map((part, i) => `  ${i ? " " : paint("red", "!")} ${part}`),
  );
  return fitted.length > 0 ? ["", "", ...fitted, "", "`garboard diagnose` has the cures."].join("\n") : "";
}

export function formatProblem(level: "error" | "warning", { message, at, log, hint }: Problem, paint: Paint): string {
  const place = at ? `${at.file}:${at.line}:${at.column}: ` : "";
  // A hint is not wrapped, since it may hold a command to copy.
  const said = wrap(printable(place + message), paint.columns - level.length - 2).join(
    `\n${" ".repeat(level.length + 2)}`,
  );
  const lines = [`${paint(level === "error" ? "red" : "yellow", `${level}:`)} ${said}`];
  if (log)
    lines.push(
      "  its log ends:",
      ...printable(log)
        .split("\n")
        .map((line) => paint("dim", `    ${line}`)),
    );
  if (hint) lines.push(`  hint: ${printable(hint)}`);
  return lines.join("\n");
}

const MARKS: Record<Change["action"], [string, Style]> = {
  add: ["+", "green"],
  change: ["~", "yellow"],
  remove: ["-", "red"],
};

const DIFF_STYLES: Record<string, Style> = { "+": "green", "-": "red" };

export function paintDiff(line: string, paint: Paint): string {
  return paint(DIFF_STYLES[line.charAt(0)] ?? "dim", printable(line));
}

const ACTIONS = ["change", "add", "remove"] as const;

/** Such as "2 to change, 1 to add". */
export function headlineOf({ changes, faults }: Pick<Plan, "changes" | "faults">): string {
  if (changes.length === 0)
    return faults.length > 0 ? "not healthy, and apply has nothing to do about it" : "no changes";
  const totals = ACTIONS.map((action) => [changes.filter((change) => change.action === action).length, action]);
  return totals.flatMap(([total, action]) => (total ? `${total} to ${action}` : [])).join(", ");
}

export function formatPlan(plan: Omit<Plan, "warnings" | "steps">, paint: Paint): string {
  const { cluster, changes, unreachable, faults } = plan;
  const unseen = unreachable.length > 0 ? ` (not looked at: ${unreachable.join(", ")})` : "";
  const headline = `${cluster}: ${headlineOf(plan)}${unseen}`;
  if (changes.length === 0) return headline + formatFaults({ faults }, paint);
  const grouped = ACTIONS.map((action) => changes.filter((change) => change.action === action));
  const width = changes.reduce((most, { subject }) => Math.max(most, subject.length), 0);
  // On a narrow terminal, a subject has a line to itself.
  const isBeside = paint.columns - width >= 46;
  const indent = isBeside ? width + 6 : 6;
  const fitted = (text: string, style?: Style): string[] =>
    wrap(printable(text), paint.columns - indent).map((line) => (style ? paint(style, line) : line));
  const lines = grouped.flat().flatMap(({ action, subject, reasons, effect, diffs = [] }) => {
    const [mark, colour] = MARKS[action];
    const said = reasons.flatMap((text) => fitted(text, action === "remove" ? ["red", "bold"] : undefined));
    const shown = diffs.flatMap((diff) => [
      printable(titleOf(diff)),
      ...diff.lines.map((line) => `  ${paintDiff(line, paint)}`),
    ]);
    const body = [...said, ...shown, ...(effect ? fitted(effect, "bold") : [])];
    const head = `  ${paint(colour, printable(`${mark} ${isBeside ? subject.padEnd(width) : subject}`))}`;
    return [isBeside ? `${head}  ${body.shift() ?? ""}` : head, ...body.map((text) => " ".repeat(indent) + text)];
  });
  return [headline, "", ...lines, ""].join("\n");
}

export function table(rows: string[][], paint: Paint): string {
  return printable(alignColumns(rows, paint.columns).join("\n"));
}

function describeBackups({ every, to, newest, sent }: ClusterStatus["backups"]): string {
  const old = ({ age }: { age: number }): string => `${formatAge(age * 1000)} old`;
  if (!every) return newest ? `none are scheduled; the newest is ${old(newest)}` : "none are scheduled";
  const away = to ? `in ${printable(to)}, ${sent ? old(sent) : "none yet"}` : "on the control planes only";
  return `every ${every}; ${newest ? `the newest is ${old(newest)}` : "none yet"}; ${away}`;
}

export function formatStatus(status: ClusterStatus, paint: Paint): string {
  const verdict = paint(
    status.healthy ? "green" : "red",
    status.verdict === "unknown" ? "cannot be judged from here" : status.verdict,
  );
  const [soonest] = status.certificates;
  const rows = status.nodes.map((n) => [
    n.name,
    `${n.role ?? "-"}${n.enrolled ? " (enrolled)" : ""}`,
    n.address ?? "-",
    n.state,
    n.version ?? "-",
    n.trouble.join("; "),
  ]);
  const lines = [
    `${status.name}: ${verdict}, Kubernetes ${status.kubernetes}`,
    "",
    table([["NODE", "ROLE", "ADDRESS", "STATE", "VERSION", ""], ...rows], paint),
    "",
    ...(status.verdict === "unknown" ? [] : [`etcd: ${status.etcd.healthy} of ${status.etcd.members} members healthy`]),
    ...(status.verdict === "unknown" ? [] : wrap(`backups: ${describeBackups(status.backups)}`, paint.columns)),
    ...wrap(
      `certificates: the first expires on ${soonest?.expires.slice(0, 10)} (${[soonest?.name, soonest?.host ?? []].flat().join(" on ")})`,
      paint.columns,
    ),
  ];
  return lines.join("\n") + formatFaults(status, paint);
}

export function formatClusters(clusters: ClusterSummary[], paint: Paint): string {
  if (clusters.length === 0) return "no clusters";
  const hasEtcdHosts = clusters.some(({ etcdHosts }) => etcdHosts > 0);
  const etcd = (cell: string): string[] => (hasEtcdHosts ? [cell] : []);
  const rows = clusters.map((c) => [
    c.name,
    c.provider,
    c.kubernetes,
    `${c.controlPlanes}`,
    ...etcd(`${c.etcdHosts}`),
    `${c.workers}`,
    c.created.slice(0, 10),
  ]);
  return table(
    [["NAME", "PROVIDER", "KUBERNETES", "CONTROL PLANES", ...etcd("ETCD HOSTS"), "WORKERS", "CREATED"], ...rows],
    paint,
  );
}
