import { isNodeStep } from "../cluster/steps/names.ts";
import type { KubeClient } from "../kube/client.ts";
import { formatList } from "../os/format.ts";
import { mapAtOnce } from "../os/parallel.ts";
import type { Plan } from "../reconcile/types.ts";
import type { Baseline } from "./baseline.ts";
import type { Built } from "./build.ts";
import type { DrainFault } from "./drains.ts";
import { imagesOf, templateOf } from "./pods.ts";
import type { RehearsalFault } from "./result.ts";
import type { PodRules } from "./stand-ins.ts";
import type { Trial } from "./trial.ts";
import type { Twin } from "./twin.ts";
import { describeOmissions } from "./twin-spec.ts";
import { isBare, logOfCrash, settle, type Workload } from "./workloads.ts";

// Compares the twin after the change with the twin before it, and with production's plan.

const PATIENCE = { succeeded: 120_000, failed: 0, stopped: 0 };
const MOST_LOGS = 10;

/** After an apply that did not finish, pods may still be on their way, and only those that are failing count. */
export async function compareWorkloads(
  api: KubeClient,
  before: Baseline,
  { outcome }: Trial,
  { missingImages }: PodRules,
  signal: AbortSignal,
): Promise<{ workloads: Workload[]; faults: RehearsalFault[] }> {
  const earlier = new Map(before.workloads.map((one) => [one.name, one]));
  const isAwaited = ({ name }: Workload): boolean => !earlier.get(name)?.pending;
  const workloads = await settle(api, { signal, patience: PATIENCE[outcome], isAwaited });
  const broken = workloads.filter(
    (one) => one.pending && isAwaited(one) && (outcome === "succeeded" || one.isHopeless),
  );
  const faults = await mapAtOnce(4, broken, async (workload, i): Promise<RehearsalFault> => {
    const { name, pods } = workload;
    const missing = pods.flatMap(imagesOf).find((image) => missingImages.includes(image));
    const pending = missing ? `its registry has no ${missing}` : (workload.pending ?? "");
    const message = `${name} ${earlier.has(name) ? "was ready, and no longer is" : "is new, and does not become ready"}: ${pending}`;
    const isPull = /pull/i.test(pending);
    return {
      kind: pending.includes("webhook") ? "webhook" : "workload",
      message,
      hint: isPull
        ? "check the image's name. If production would pull it, rehearse with `--images registry`."
        : undefined,
      log: i < MOST_LOGS ? await logOfCrash(api, workload) : undefined,
    };
  });
  const names = new Set(workloads.map(({ name }) => name));
  const lost = before.workloads
    .filter((one) => isBare(one) && !one.pending && !names.has(one.name))
    .map(({ name }) => name);
  if (lost.length > 0)
    faults.push({
      kind: "workload",
      message: `${formatList(lost)}: gone for good, with no controller to start it again`,
      hint: "give it a Deployment, or delete it first.",
    });
  return { workloads, faults };
}

export function drainedNodes(...plans: (Pick<Plan, "steps"> | undefined)[]): Set<string> {
  return new Set(
    plans.flatMap((plan) => plan?.steps ?? []).flatMap((step) => (isNodeStep(step, "drain") && step.host) || []),
  );
}

/** What the backup shows of a budget covers all nodes, so it stands for what the twin's drain met, and takes its step. */
export function mergeFaults(foreseen: DrainFault[], met: Trial["faults"]): RehearsalFault[] {
  const isSame = (a: Trial["faults"][number], b: DrainFault): boolean =>
    "subject" in a && a.kind === b.kind && a.subject === b.subject;
  const all = [
    ...met.filter((fault) => !foreseen.some((other) => isSame(fault, other))),
    ...foreseen.map((fault) => ({ ...fault, step: met.find((other) => isSame(other, fault))?.step })),
  ];
  return all.map(({ kind, step, message, hint, at, log }) => ({ kind, step, message, hint, at, log }));
}

export function notRehearsed(
  twin: Twin,
  { failedScripts, hasStandInNetwork }: Built,
  baseline: Baseline,
  trial: Trial,
  after: Workload[],
): string[] {
  const { plan, desired } = twin.production;
  const { provision, dispose, progress } = desired.machines;
  const withMachine = new Set(twin.present.map(({ name }) => name));
  const planned = new Set(trial.steps.map(({ id }) => id));
  // A twin's machines get the image directly, and a refused plan has no steps to compare.
  const isCompared = ({ id, host }: Plan["steps"][number]): boolean =>
    planned.size > 0 && withMachine.has(host ?? "") && !/\/(share|unshare|hold\/.*)$/.test(id);
  const skipped = (plan?.steps ?? []).filter((step) => isCompared(step) && !planned.has(step.id));
  const templates = new Set(baseline.workloads.flatMap(({ pods }) => pods.map(templateOf)));
  const untried = after.filter(({ pods }) => {
    const changed = pods.filter((pod) => !templates.has(templateOf(pod)) && pod.spec.nodeName);
    return changed.length > 0 && !changed.some(({ spec }) => twin.hosts.some(({ name }) => name === spec.nodeName));
  });
  const settings = twin.hosts.flatMap(({ after }) => after?.host ?? []);
  return [
    ...describeOmissions(desired.file.cluster, settings, twin.settable),
    skipped.length > 0 &&
      `steps that only production's hosts need: ${formatList([...new Set(skipped.map(({ title }) => title))], 8)}`,
    (provision.length + dispose.length > 0 || progress !== "settled") &&
      "the provider's own changes, such as making and replacing machines",
    hasStandInNetwork && "the pod network, whose pods cannot run: the twin has a plain one",
    ...[...failedScripts].map((hook) => `what scripts.${hook} has done on the hosts: it failed in the twin`),
    untried.length > 0 &&
      `new pods that ended up on left-out nodes alone: ${formatList(untried.map(({ name }) => name))}`,
    baseline.unready.length > 0 && `workloads that never became ready in the twin: ${formatList(baseline.unready)}`,
  ].filter((line) => typeof line === "string");
}
