import { randomBytes } from "node:crypto";
import { resolve } from "node:path";
import { locksOf } from "../addons/resolve.ts";
import { withoutObjectLines } from "../engine/change.ts";
import { GarboardError } from "../errors.ts";
import { checkOutput, writePrivate } from "../os/files.ts";
import { folders } from "../os/folders.ts";
import { formatAge, formatList } from "../os/format.ts";
import { ownVersion } from "../os/version.ts";
import { withoutOwnFolders } from "../reconcile/contents.ts";
import type { Reviewer } from "../reconcile/options.ts";
import type { ApplyResult } from "../reconcile/outcome.ts";
import type { Options, Plan } from "../reconcile/types.ts";
import { type Files, pathsOf } from "../spec/file-list.ts";
import { differingKeys } from "../spec/sections.ts";
import { type ApplyOptions, applyWith, type PlanOptions, planWith } from "./apply.ts";
import { findFiles, nameFiles, PLAN_FORMAT, type PlanFile, readPlanFile } from "./plan-file.ts";
import { describeDifferences, digestGrounds } from "./plan-grounds.ts";

export interface SavePlanOptions extends PlanOptions {
  /** Where to write the plan. */
  out: string;
}

export interface ApplyPlanOptions extends Options, Pick<ApplyOptions, "strandVolumes"> {
  /** The path of a plan that `savePlan` wrote. */
  plan: string;
  /** The cluster file, or several. Default: those that the plan was made from. */
  file?: Files | undefined;
}

export async function checkPlanOutput(out: string, file: Files): Promise<void> {
  await checkOutput(out);
  if (pathsOf(file).some((one) => resolve(one) === resolve(out))) {
    throw new GarboardError("invalid-option", `${out} is the cluster file`, { hint: "give the plan another name." });
  }
}

/** Works out what would change, and writes it down for `applyPlan`. */
export async function savePlan(options: SavePlanOptions): Promise<Plan> {
  await checkPlanOutput(options.out, options.file);
  return planWith(options, (pass) => writePlan(options, pass));
}

export async function writePlan(
  { out, file, home }: SavePlanOptions,
  { desired, world, plan }: Omit<Parameters<Reviewer>[0], "fresh">,
  rehearsal?: PlanFile["rehearsal"],
): Promise<void> {
  const { cluster, unreachable } = plan;
  const { takeOver, machinesOnly } = desired.options;
  const salt = randomBytes(16).toString("hex");
  const saved = {
    kind: "Plan",
    format: PLAN_FORMAT,
    release: ownVersion(),
    cluster,
    ...nameFiles(pathsOf(file)),
    created: new Date().toISOString(),
    takeOver,
    machinesOnly,
    charts: locksOf(desired.addons),
    changes: withoutOwnFolders(plan.changes, folders(home)),
    unreachable,
    rehearsal,
    salt,
    digests: await digestGrounds(desired, world, plan, salt),
  };
  await writePrivate(out, `${JSON.stringify(saved, null, 2)}\n`);
}

function announceRehearsal({ rehearsal }: PlanFile, { plan, onEvent }: ApplyPlanOptions): void {
  if (!rehearsal) return;
  const { ended, faults } = rehearsal;
  const when = `at ${ended.slice(0, 16).replace("T", " ")} UTC, ${formatAge(Date.now() - Date.parse(ended))} ago`;
  if (faults.length > 0) {
    throw new GarboardError("refused", `${plan} failed its rehearsal ${when}: ${faults[0]}; nothing was changed`, {
      hint: "mend that and rehearse again. To go ahead regardless, save a plan with `garboard plan --out`.",
    });
  }
  onEvent?.({ type: "stage", message: `this plan passed its rehearsal ${when}` });
}

function compareChanges(...plans: Pick<Plan, "changes" | "unreachable">[]): string[] {
  const [saved = {}, now = {}] = plans.map(({ changes, unreachable }) => {
    const bySubject = new Map<string, unknown[]>(unreachable.map((name) => [name, ["unreachable"]]));
    for (const change of withoutObjectLines(changes))
      bySubject.set(change.subject, [...(bySubject.get(change.subject) ?? []), change]);
    return Object.fromEntries(bySubject);
  });
  const subjects = differingKeys(saved, now);
  return subjects.length > 0 ? [`the list of changes differs (${formatList(subjects, 10)})`] : [];
}

/** Runs a saved plan without asking, and refuses if anything that it follows from has changed. */
export async function applyPlan(options: ApplyPlanOptions): Promise<ApplyResult> {
  options.signal?.throwIfAborted();
  const saved = await readPlanFile(options.plan);
  announceRehearsal(saved, options);
  const hint = "run `garboard plan --out` again, and review that.";
  let isFirst = true;
  const review: Reviewer = async ({ desired, world, plan, fresh }) => {
    if (!isFirst) {
      if (fresh.length === 0) return;
      const subjects = formatList(fresh.map(({ subject }) => subject));
      throw new GarboardError("refused", `the plan has run, and what is left was not in it: ${subjects}`, { hint });
    }
    isFirst = false;
    const digests = await digestGrounds(desired, world, plan, saved.salt);
    const changes = withoutOwnFolders(plan.changes, folders(options.home));
    const differences = saved.digests && describeDifferences(saved.digests, digests);
    if (differences?.length === 0) differences.push(...compareChanges(saved, { ...plan, changes }));
    if (differences?.length === 0) return;
    const why =
      differences && saved.release === ownVersion()
        ? differences.join(", and ")
        : "another release of garboard made it, and plans differently";
    throw new GarboardError("refused", `${options.plan} is out of date: ${why}; nothing was changed`, { hint });
  };
  const { takeOver, machinesOnly, charts } = saved;
  const file = options.file ?? (await findFiles(saved, options.plan, options));
  // Whatever the files are called, they must give what was reviewed.
  return applyWith({ ...options, file, takeOver, machinesOnly, charts, replaceFiles: true, yes: true }, review);
}
