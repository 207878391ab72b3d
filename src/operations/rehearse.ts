import { type Backup, DamagedBackup } from "../backup/archive.ts";
import { guardBackup } from "../cluster/checks/restore.ts";
import { GarboardError, type Problem, refuse, toProblem } from "../errors.ts";
import { folders } from "../os/folders.ts";
import { IsolatedMachines } from "../providers/isolated.ts";
import { type DryRuns, resolveOptions } from "../reconcile/options.ts";
import { firstPass } from "../reconcile/passes.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { publish } from "../rehearsal/access.ts";
import { backupFolder, eraseTwinsIn, makeTwinFolder, markKept } from "../rehearsal/folders.ts";
import type { ImageSource } from "../rehearsal/images.ts";
import { layOut } from "../rehearsal/layout.ts";
import { currentImage, freshBackup, type Production, readProduction, refusalsIn } from "../rehearsal/production.ts";
import { type Findings, holdRehearsal } from "../rehearsal/rehearsal.ts";
import type { Rehearsal, RehearsalFault } from "../rehearsal/result.ts";
import { USUAL_SAMPLE } from "../rehearsal/sample.ts";
import { keysForTwin, Twin } from "../rehearsal/twin.ts";
import { clusterForTwin } from "../rehearsal/twin-spec.ts";
import type { ApplyOptions } from "./apply.ts";
import { fetchBackup } from "./backup-sources.ts";
import { checkPlanOutput, writePlan } from "./saved-plan.ts";
import { type FileOptions, readRunnableFile } from "./validate.ts";

export interface RehearseOptions extends FileOptions, Pick<ApplyOptions, "replaceFiles" | "strandVolumes"> {
  /** A backup, as `restoreEtcd` takes it. Default: a fresh one. */
  from?: string | undefined;
  /** An age key file, for a backup that is encrypted. */
  identity?: string | undefined;
  /** Where to save production's plan, with the result. */
  out?: string | undefined;
  /** Leave the twin running, until `eraseTwins`. */
  keep?: boolean | undefined;
  /** A shell command to run in the twin's network after the change. */
  check?: string | undefined;
  /** Where else than in the cluster image this machine may read container images. */
  images?: readonly ImageSource[] | undefined;
  /** How many hosts of each group of workers get a machine, at most. Default: 3. */
  sample?: number | undefined;
  /** The cluster image that production runs, if it is no longer where the last apply found it. */
  currentImage?: string | undefined;
}

function requireRoot({ signal }: Options): void {
  signal?.throwIfAborted();
  if (process.platform === "linux" && process.getuid?.() === 0) return;
  throw new GarboardError("refused", "a rehearsal needs root on Linux", { hint: "run this with sudo." });
}

/** Erases every twin that is not in use by a rehearsal. */
export async function eraseTwins(options: Options = {}): Promise<{ erased: number }> {
  requireRoot(options);
  return { erased: await eraseTwinsIn(folders(options.home).twins, { kept: true }) };
}

/** Applies the file to a twin of the cluster, and only reads the cluster itself. Faults are in the result, and are not thrown. */
export async function rehearse(options: RehearseOptions): Promise<Rehearsal> {
  const began = performance.now();
  requireRoot(options);
  const { out, sample = USUAL_SAMPLE, replaceFiles, strandVolumes } = options;
  if (!Number.isInteger(sample) || sample < 1)
    throw new GarboardError("invalid-option", `a sample cannot have ${sample} hosts`, { hint: "give 1 or more." });
  if (out !== undefined) await checkPlanOutput(out, options.file);
  const file = await readRunnableFile(options);
  const { name } = file.cluster.metadata;
  const resolved = resolveOptions({
    replaceFiles,
    strandVolumes,
    dryRuns: async () => ({ previews: [], unmanaged: undefined }),
  });
  const verb = { name: "rehearse", plans: true, logged: true, readsOnly: true, paths: file.paths };

  return Session.open(name, verb, options, async (session) => {
    const { twins } = session.folders;
    await eraseTwinsIn(twins, { kept: false });
    const resultOf = (
      { dryRuns: _, warnings = [], notRehearsed = [], ...findings }: Findings,
      changes: Rehearsal["changes"] = [],
    ): Rehearsal => ({
      ...{ cluster: name, passed: findings.faults.length === 0, ended: new Date().toISOString(), backup: options.from },
      ...{ changes, ...findings, warnings, notRehearsed },
    });
    const production = await readProduction(session, file, resolved);
    if (Array.isArray(production)) return resultOf({ faults: production.map(asRefusal) });

    await IsolatedMachines.prepare(session.folders.cache, session.signal, options.onProgress);
    const folder = await makeTwinFolder(twins);
    let kubeconfig: string | undefined;
    try {
      const { built: twin, ...findings } = await rehearseIn(folder, production, { ...options, sample }, began);
      // The twin refuses what production does, in the same words.
      const own = findings.faults.filter(
        (fault) => !production.refusals.some(({ message }) => message === fault.message),
      );
      const faults = [...production.refusals.map(asRefusal), ...own];
      const result = resultOf({ ...findings, faults }, production.plan?.changes);
      if (out !== undefined && (await savePlan(production, findings.dryRuns, { ...options, out }, result)))
        result.plan = out;
      if (options.keep && twin) {
        const path = await publish(twin);
        await markKept(folder, name);
        kubeconfig = path;
      }
      return { ...result, kubeconfig };
    } finally {
      if (!kubeconfig) {
        session.emit({ type: "stage", message: "erasing the twin" });
        await new IsolatedMachines(folder).erase();
      }
    }
  });
}

function asRefusal(problem: Problem): RehearsalFault {
  return { kind: "refused", ...problem };
}

async function rehearseIn(
  folder: string,
  production: Production,
  options: RehearseOptions & { sample: number },
  began: number,
): Promise<Findings & { built?: Twin }> {
  const { session, desired } = production;
  const { from, identity, images: sources = [], check, sample } = options;
  const { record, keys, file } = desired;
  const image = await currentImage(production, options.currentImage);
  let backup: Backup;
  let twin: Twin;
  try {
    backup =
      from === undefined
        ? await freshBackup(session, backupFolder(folder))
        : await fetchBackup(session, { from, identity }, record.cluster, record, backupFolder(folder));
    refuse(guardBackup({ ...file, cluster: clusterForTwin(record.cluster, []) }, record, backup, record.kubernetes));
    twin = new Twin(
      production,
      folder,
      layOut(production, sample, backup.snapshot.size),
      await keysForTwin(keys, backup, identity),
    );
  } catch (error) {
    if (error instanceof DamagedBackup) return { faults: [{ kind: "backup", ...toProblem(error) }] };
    throw error;
  }
  const findings = await holdRehearsal(twin, { backup, image, sources, check, began });
  return { ...findings, ...(findings.twin && { built: twin }) };
}

/** It is the plan of the file as it was rehearsed. The twin's dry runs stand for production's. False if production refuses it. */
async function savePlan(
  { session, desired: read }: Production,
  answers: DryRuns | undefined,
  options: RehearseOptions & { out: string },
  { ended, faults }: Rehearsal,
): Promise<boolean> {
  const desired = answers ? { ...read, options: { ...read.options, dryRuns: async () => answers } } : read;
  const pass = await firstPass(session, desired).catch((error: unknown) =>
    faults.length > 0 ? void refusalsIn(error) : Promise.reject(error),
  );
  if (!pass) return false;
  const plan = { cluster: session.name, faults: [], ...pass };
  await writePlan(
    options,
    { desired, world: pass.world, plan },
    { ended, faults: faults.map(({ message }) => message) },
  );
  return true;
}
