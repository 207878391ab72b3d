import { existsSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { dig } from "../os/data.ts";
import { baseFolderOf, isPipe } from "../os/files.ts";
import { givenCheckout, namesCluster, rememberedCheckouts } from "../reconcile/checkouts.ts";
import type { Options } from "../reconcile/types.ts";
import { isInside } from "../spec/paths.ts";
import { readSource } from "../spec/yaml.ts";
import { chartLocks } from "../state/schemas.ts";

// What a saved plan holds: the changes for a person to read, and digests of all that they follow from.

export const PLAN_FORMAT = 1;
const LARGEST_MIB = 64;

const digests = z.record(z.string(), z.string());

const planFileSchema = z.object({
  kind: z.literal("Plan"),
  format: z.literal(PLAN_FORMAT),
  /** The version of garboard that made it. */
  release: z.string().optional(),
  cluster: z.string(),
  /** Where the cluster file was, if below the current folder. */
  folder: z.string().optional(),
  /** From that folder. */
  file: z.string(),
  /** The files that were merged over it. */
  overlays: z.array(z.string()).optional(),
  takeOver: z.boolean(),
  machinesOnly: z.boolean(),
  /** What the version ranges stood for. */
  charts: chartLocks.optional(),
  created: z.string(),
  changes: z.array(
    z.looseObject({
      action: z.enum(["add", "change", "remove"]),
      subject: z.string(),
      reasons: z.array(z.string()),
      diffs: z.array(z.looseObject({ path: z.string(), lines: z.array(z.string()) })).optional(),
    }),
  ),
  unreachable: z.array(z.string()),
  /** If `rehearse` saved it: when that ended, and the messages of the faults that it found. */
  rehearsal: z.object({ ended: z.iso.datetime(), faults: z.array(z.string()) }).optional(),
  salt: z.string(),
  /** An earlier release has one text for each, which this one cannot compare. */
  digests: z.union([
    z.object({ state: digests, file: digests, image: digests, hosts: digests, steps: digests }),
    digests.transform(() => undefined),
  ]),
});

export type PlanFile = z.output<typeof planFileSchema>;

export async function readPlanFile(path: string): Promise<PlanFile> {
  const refused = (message: string, hint: string): GarboardError =>
    new GarboardError("invalid-file", message, { at: { file: path, line: 1, column: 1 }, hint });
  const notAPlan = refused("this is not a saved plan, or it is damaged", "write one with `garboard plan --out`.");
  const text = await readSource(path, LARGEST_MIB);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw notAPlan;
  }
  const format = dig(value, "format");
  if (dig(value, "kind") === "Plan" && typeof format === "number" && format !== PLAN_FORMAT) {
    throw refused(`the plan has format ${format}, and this release reads ${PLAN_FORMAT}`, "plan again with this one.");
  }
  const { data } = planFileSchema.safeParse(value);
  if (!data) throw notAPlan;
  return data;
}

/** How a plan names its cluster files, so that another checkout finds its own. */
export function nameFiles([first, ...later]: [string, ...string[]]): Pick<PlanFile, "folder" | "file" | "overlays"> {
  const folder = baseFolderOf(first);
  const named = (path: string): string => (isPipe(path) ? path : relative(folder, resolve(path)));
  const here = process.cwd();
  return {
    folder: isInside(here, folder) ? relative(here, folder) : "",
    file: named(first),
    overlays: later.map(named),
  };
}

/** The cluster files of the plan at `path`, on this machine. */
export async function findFiles(saved: PlanFile, path: string, options: Options): Promise<string[]> {
  const { cluster, folder = "", file, overlays = [] } = saved;
  const given = givenCheckout(options);
  const near = [folder, ""].flatMap((below) => [resolve(below), resolve(dirname(path), below)]);
  for (const base of given ? [given] : [...near, ...(await rememberedCheckouts(cluster, options))]) {
    const files = [file, ...overlays].map((name) => resolve(base, name));
    const areNaming = await Promise.all(files.map((one) => namesCluster(one, cluster)));
    if (areNaming.includes(true) && files.every((one) => !isPipe(one) && existsSync(one))) return files;
  }
  throw new GarboardError(
    "not-found",
    `cannot find ${[file, ...overlays].join(" and ")}, from which ${path} was made`,
    {
      hint: "run this in a checkout of the same commit, or give the files with -f.",
    },
  );
}
