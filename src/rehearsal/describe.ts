import { count } from "../errors.ts";
import { formatDuration, formatList } from "../os/format.ts";
import type { Rehearsal, StandInReason, WebhookMode } from "./result.ts";

// A result in words, for the terminal and for the report.

const REASONS: Record<StandInReason, string> = { image: "no image", volume: "no volume", start: "did not start" };
const MODES: Record<WebhookMode, string> = { real: "real", "stand-in": "with a stand-in", off: "off" };

export function headlineOf({ passed, faults, changes, twin }: Rehearsal): string {
  if (!passed) return `the rehearsal found ${count(faults.length, "fault")}`;
  return changes.length === 0 && twin ? "the restore drill passed" : "the rehearsal passed";
}

export function factsOf({
  twin,
  apply,
  isNextPlanEmpty,
  notRehearsed,
  kubeconfig,
  plan,
}: Rehearsal): [string, string][] {
  const { workloads = [], webhooks = [], leftOut = [] } = twin ?? {};
  const real = workloads.filter(({ standIn }) => !standIn).map(({ name }) => name);
  const standIns = workloads.flatMap(({ name, standIn }) => (standIn ? `${name} (${REASONS[standIn]})` : []));
  const modes = Object.entries(MODES).flatMap(([mode, words]) => {
    const names = webhooks.filter((one) => one.mode === mode).map(({ name }) => name);
    return names.length > 0 ? `${formatList(names)} (${words})` : [];
  });
  const [worst] = apply?.gaps.services ?? [];
  const ofServices =
    worst && `, ${worst.name} ${formatDuration(worst.ms)} (of ${count(apply?.gaps.services.length ?? 0, "Service")})`;
  const next = isNextPlanEmpty === undefined ? "" : `, and the next plan is ${isNextPlanEmpty ? "empty" : "not empty"}`;
  const facts = {
    Twin:
      twin &&
      `${count(twin.nodes.length, "node")}${twin.objects ? ` and ${count(twin.objects, "object")}` : ""}, ready in ${formatDuration(twin.ms)}`,
    "Left out": leftOut.length > 0 && `${count(leftOut.length, "node")}: ${formatList(leftOut, 3)}`,
    Apply:
      apply &&
      `${apply.outcome === "stopped" ? "was stopped" : apply.outcome} after ${formatDuration(apply.ms)}${next}`,
    "Longest gaps": apply && `the API ${formatDuration(apply.gaps.api)}${ofServices ?? ""}`,
    Real: formatList(real),
    "Stand-ins": formatList(standIns),
    Webhooks: modes.join("; "),
    "Not rehearsed": notRehearsed.join("; "),
    Plan: plan && `saved as ${plan}`,
    Kept: kubeconfig && `KUBECONFIG=${kubeconfig}, until \`garboard rehearse --erase\``,
  };
  return Object.entries(facts).filter((pair): pair is [string, string] => !!pair[1]);
}
