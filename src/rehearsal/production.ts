import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { type Backup, openBackup } from "../backup/archive.ts";
import { guardUnfinished } from "../cluster/checks/state.ts";
import { serving } from "../cluster/observe/observe.ts";
import { performInto } from "../cluster/steps/backup.ts";
import { GarboardError, hasCode, type Problem, refuse, toProblem } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { isLive } from "../kube/objects.ts";
import { ifExists, sha256 } from "../os/files.ts";
import { type DesiredState, loadDesiredState } from "../reconcile/desired-state.ts";
import { orWithout } from "../reconcile/health.ts";
import { imageFor } from "../reconcile/images.ts";
import type { ReconcileOptions } from "../reconcile/options.ts";
import { announce, firstPass } from "../reconcile/passes.ts";
import { quietly } from "../reconcile/quietly.ts";
import type { Session } from "../reconcile/session.ts";
import { withCheckoutHint } from "../reconcile/stored-paths.ts";
import { takeBackup } from "../reconcile/take-backup.ts";
import type { Plan } from "../reconcile/types.ts";
import type { Host } from "../spec/cluster.ts";
import type { ClusterFile } from "../spec/file.ts";
import { resolveImage } from "../spec/places.ts";
import { type ProductionHost, productionHosts } from "./hosts.ts";
import { readDrainObjects, vitalWorkloads } from "./objects.ts";
import type { WholePod } from "./pods.ts";

// All that a rehearsal reads of production. Its session takes no lock, and cannot write to the API.

export interface Production {
  session: Session;
  desired: DesiredState;
  /** Undefined if `apply` would refuse, for the `refusals`. */
  plan: Plan | undefined;
  refusals: Problem[];
  hosts: ProductionHost[];
  /** Empty if its API does not answer. */
  pods: WholePod[];
  vital: string[];
}

/** The reasons of an error with which `apply` would turn the file down. Any other error is thrown again. */
export function refusalsIn(error: unknown): Problem[] {
  if (!(error instanceof GarboardError) || !hasCode(error, "preflight", "refused")) throw error;
  return error.problems.length > 0 ? [...error.problems] : [toProblem(error)];
}

/** Resolves to the refusals alone if the file is turned down before any host is looked at. */
export async function readProduction(
  session: Session,
  file: ClusterFile,
  options: ReconcileOptions,
): Promise<Production | Problem[]> {
  const record = await session.existingRecord();
  const hint = "finish it with `garboard apply`.";
  refuse(
    record.initialMembers.length === 0
      ? [{ message: `the creation of ${session.name} is unfinished`, hint }]
      : guardUnfinished(record),
  );
  const desired = await loadDesiredState(session, file, options).catch(refusalsIn);
  if (Array.isArray(desired)) return desired;
  const outcome = await firstPass(session, desired).catch(refusalsIn);
  const [pass, refusals] = Array.isArray(outcome) ? [undefined, outcome] : [outcome, []];
  const plan = pass && announce(session, desired, pass);
  const hosts = await productionHosts(session, desired, pass?.world);

  const servers = serving(hosts.flatMap(({ now }) => (now?.facts ? { ...now.record, facts: now.facts } : [])));
  const readPods = async (): Promise<Pick<Production, "pods" | "vital">> => {
    const api = await session.client(session.routes(servers, record.cluster), desired.keys);
    const objects = await readDrainObjects(api);
    return { pods: objects.pods.filter(isLive), vital: await vitalWorkloads(api, objects) };
  };
  const { pods = [], vital = [] } = (await orWithout(session, "production's pods", readPods())) ?? {};
  return { session, desired, plan, refusals, hosts, pods, vital };
}

/** It is not encrypted. */
export async function freshBackup(session: Session, folder: string): Promise<Backup> {
  const out = join(folder, "backup.tar");
  await takeBackup(session, out, []);
  return openBackup(out);
}

/** The image that the cluster runs. `place` is for one that is no longer where the last apply found it. */
export async function currentImage({ session, desired }: Production, place: string | undefined): Promise<ClusterImage> {
  const { record, file } = desired;
  const { spec } = record.cluster;
  const image = place === undefined ? spec.image : resolveImage(process.cwd(), place);
  const isSame = image !== undefined && image === file.cluster.spec.image;
  const cluster = { ...record.cluster, spec: { ...spec, image, kubernetes: record.kubernetes } };
  const hint = "name that image with --current-image.";
  const reading = isSame
    ? Promise.resolve(desired.images.at(-1) as ClusterImage)
    : imageFor(session, { ...file, cluster, locate: session.locate }, record, true);
  const found = await reading.catch((error: unknown) => {
    const cause = withCheckoutHint(error);
    if (!hasCode(cause, "not-found")) throw cause;
    throw new GarboardError(
      "not-found",
      `the twin needs the image that ${session.name} runs: ${toProblem(cause).message}`,
      { hint },
    );
  });
  if (found.kubernetes === record.kubernetes) return found;
  throw new GarboardError(
    "refused",
    `${session.name} runs Kubernetes ${record.kubernetes}, and ${image} has ${found.kubernetes}`,
    { hint },
  );
}

/**
 * A host's settings as it has them now. An edit to a file that `from` names may be the very change that is rehearsed,
 * so where this machine's copy differs, the host's is fetched.
 */
export async function installedSettings(
  session: Session,
  now: NonNullable<ProductionHost["now"]>,
  folder: string,
): Promise<Host> {
  const { host, record, facts } = now;
  const files: Host["files"] = [];
  for (const file of host.files) {
    const { digest } = facts?.installation?.files.find(({ path }) => path === file.path) ?? {};
    const here = file.from && (await ifExists(readFile(file.from)));
    if (!file.from || !digest || (here && sha256(here) === digest)) files.push(file);
    else {
      const from = join(folder, `file-${digest}`);
      const args = ["file", file.path];
      if (!existsSync(from))
        await performInto(from, (output) => quietly(session, record, { script: "copy-out", args, output }));
      files.push({ ...file, from });
    }
  }
  const scripts = Object.entries(host.scripts).filter(
    ([, script]) => typeof script !== "object" || existsSync(script.file),
  );
  return { ...host, files, scripts: Object.fromEntries(scripts) };
}
