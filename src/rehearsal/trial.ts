import { imagesIn } from "../addons/manifests.ts";
import { copyLayer } from "../cluster/steps/install.ts";
import { GarboardError, hasCode, type Problem, toProblem } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { within } from "../kube/loop.ts";
import { formatList } from "../os/format.ts";
import type { DesiredState } from "../reconcile/desired-state.ts";
import { examine, faultsIn } from "../reconcile/health.ts";
import { reconcile } from "../reconcile/loop.ts";
import type { DryRuns, ReconcileOptions } from "../reconcile/options.ts";
import { isOutsideFile } from "../reconcile/outcome.ts";
import { clusterPass } from "../reconcile/passes.ts";
import type { Session } from "../reconcile/session.ts";
import type { Event, Plan } from "../reconcile/types.ts";
import type { Built } from "./build.ts";
import type { DrainFault } from "./drains.ts";
import { fetchImages, type ImageSource, referencesIn } from "./images.ts";
import { fullName } from "./pods.ts";
import { refusalsIn } from "./production.ts";
import type { Rehearsal, RehearsalFault } from "./result.ts";
import { StallWatch } from "./stalls.ts";
import type { Twin } from "./twin.ts";

// Runs the real apply on the twin, and notes how it went.

export interface Trial {
  outcome: NonNullable<Rehearsal["apply"]>["outcome"];
  faults: (RehearsalFault | DrainFault)[];
  /** Of all its passes. */
  steps: Plan["steps"];
  /** What the twin answered to the first pass, which production would answer too. */
  dryRuns: DryRuns | undefined;
}

async function wantedOf(twin: Twin, session: Session, options: Partial<ReconcileOptions>): Promise<DesiredState> {
  const { file, images, options: given } = twin.production.desired;
  const members = twin.hosts.flatMap((host) =>
    host.after ? twin.member(host, host.after.group, host.after.host) : [],
  );
  const record = await session.existingRecord();
  return twin.desired(
    session,
    { cluster: file.cluster, members, record: () => record, images },
    { strandVolumes: given.strandVolumes, ...options },
  );
}

function faultOfStep(step: string, problem: Problem): RehearsalFault {
  const said = `${problem.message} ${problem.log}`;
  const kind = /failed calling webhook|admission webhook/.test(said)
    ? "webhook"
    : /^cluster\/(prune-)?addon\//.test(step)
      ? "addon"
      : "step";
  return { kind, step, ...problem };
}

/** Fetches the images that the add-ons are about to use. */
async function addNewImages(
  twin: Twin,
  session: Session,
  api: KubeClient,
  { controller }: Built,
  { previews }: DryRuns,
): Promise<void> {
  const { production } = twin;
  const { images, inUse } = controller.settings.rules;
  const named = previews.flatMap(({ objects = [] }) => objects.flatMap(({ object }) => imagesIn(object))).map(fullName);
  const wanted = new Map(
    named.filter((name) => !images.includes(name) && !inUse.includes(name)).map((name) => [name, []]),
  );
  if (wanted.size === 0) return;
  const { layers, missing } = await fetchImages(
    production.session,
    production.desired.file.cluster,
    ["registry"],
    wanted,
    `${twin.folder}/images`,
  );
  const { hosts } = await session.existingRecord();
  const staying = hosts.filter((host) => twin.hosts.some(({ name, now, after }) => name === host.name && now && after));
  await session.run(staying.flatMap((host) => layers.map((layer) => copyLayer(host, layer))));
  twin.layers.push(...layers);
  await controller.update(api, session.signal, {
    rules: { images: [...images, ...referencesIn(layers)], missingImages: missing },
  });
}

/** Before the probes start: what the twin needs for the change, and the faults that it has without it. */
export function prepareTrial(
  twin: Twin,
  api: KubeClient,
  built: Built,
  sources: readonly ImageSource[],
): Promise<string[]> {
  return twin.open(async (session) => {
    if (sources.includes("registry")) {
      let answers: DryRuns | undefined;
      const dryRuns: ReconcileOptions["dryRuns"] = async (ask) => {
        answers = await ask();
        return answers;
      };
      await clusterPass(session, await wantedOf(twin, session, { dryRuns })).catch(refusalsIn);
      if (answers) await addNewImages(twin, session, api, built, answers);
    }
    return faultsIn(session, await examine(session)).map(({ message }) => message);
  });
}

export async function runTrial(twin: Twin, api: KubeClient, earlierFaults: string[]): Promise<Trial> {
  const { signal } = twin.production.session;
  const trial: Trial = { outcome: "succeeded", faults: [], steps: [], dryRuns: undefined };
  const stalls = new StallWatch();
  const onEvent = (event: Event): void => {
    stalls.note(event);
    if (event.type === "plan") trial.steps.push(...event.plan.steps);
    if (event.type === "step-failed") trial.faults.push(faultOfStep(event.step.id, event.problem));
  };
  const dryRuns: ReconcileOptions["dryRuns"] = async (ask) => {
    const answers = await ask();
    trial.dryRuns ??= answers;
    return answers;
  };
  const stop = within(signal);
  const watching = stalls.stuck(api, stop.signal).then(
    (faults) => {
      Object.assign(trial, { outcome: "stopped" }).faults.push(...faults);
      stop.abort(new GarboardError("interrupted", "a drain cannot finish"));
    },
    (error: unknown) => stop.abort(error),
  );
  const apply = async (session: Session): Promise<void> => {
    const { faults } = await reconcile(session, await wantedOf(twin, session, { dryRuns }), "");
    const record = await session.existingRecord();
    const isNew = (fault: (typeof faults)[number]): boolean =>
      !isOutsideFile(record, fault) && !earlierFaults.includes(fault.message);
    trial.faults.push(
      ...faults.filter(isNew).map(({ message, hint, log }): RehearsalFault => ({ kind: "health", message, hint, log })),
    );
  };
  try {
    await twin.open(apply, { signal: stop.signal, onEvent });
  } catch (error) {
    signal.throwIfAborted();
    if (trial.outcome === "stopped") return trial;
    trial.outcome = "failed";
    // An add-on that cannot be rendered or read is as much the file's fault as a refusal.
    const problems =
      hasCode(error, "failed") && trial.faults.length > 0
        ? []
        : hasCode(error, "invalid-file")
          ? [toProblem(error)]
          : refusalsIn(error);
    trial.faults.push(...problems.map((problem): RehearsalFault => ({ kind: "refused", ...problem })));
  } finally {
    stop.abort();
    await watching;
  }
  return trial;
}

/** A fault, unless a second apply would have nothing to do. */
export function checkNextPlan(twin: Twin): Promise<RehearsalFault[]> {
  return twin.open(async (session) => {
    const pass = await clusterPass(session, await wantedOf(twin, session, {})).catch(refusalsIn);
    if (Array.isArray(pass))
      return pass.map((problem) => ({
        ...problem,
        kind: "plan",
        message: `the next plan is refused: ${problem.message}`,
      }));
    const changes = pass.changes.map(({ subject, reasons }) => `${subject} (${formatList(reasons, 3)})`);
    const hint = "something undoes that change, or cannot take it.";
    return changes.length > 0
      ? [{ kind: "plan", message: `the next plan is not empty: ${formatList(changes)}`, hint }]
      : [];
  });
}
