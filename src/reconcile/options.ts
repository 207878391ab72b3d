import type { Preview } from "../cluster/addons/preview/types.ts";
import type { Unmanaged } from "../cluster/addons/unmanaged.ts";
import type { World } from "../cluster/observe/world.ts";
import type { Change } from "../engine/change.ts";
import type { ClusterRecord } from "../state/state.ts";
import type { DesiredState } from "./desired-state.ts";
import type { Plan } from "./types.ts";

/** What the caller has chosen for one run of `plan`, `apply` or a restore. */
export interface ReconcileOptions {
  /** Give adopted nodes garboard's binaries and files, although the file asks nothing new of them. */
  takeOver: boolean;
  /** The bound PersistentVolumes that removing a node may strand. */
  strandVolumes: readonly string[];
  /** Run only the provider's steps. */
  machinesOnly: boolean;
  /** Do not insist on the files of the last apply. */
  replaceFiles: boolean;
  /** Do not ask for confirmation. */
  yes: boolean;
  /** Check every layer of the images against its digest. A plan installs nothing, and saves that time. */
  verifyImages: boolean;
  /** Show every line of the add-ons' diffs, and new objects whole. */
  diff: boolean;
  /** What version ranges stood for in a saved plan, in place of what the state says. */
  charts: ClusterRecord["charts"];
  review: Reviewer;
  /** May answer in the cluster's place, as a rehearsal does with its twin's answers. */
  dryRuns: (ask: () => Promise<DryRuns>) => Promise<DryRuns>;
}

/** What a plan learns about its add-ons by sending the API writes that it does not keep. */
export interface DryRuns {
  previews: Preview[];
  unmanaged: Unmanaged[] | undefined;
}

/** May refuse a pass before any of it runs. `fresh` are the changes that no earlier pass covered. */
export type Reviewer = (pass: { desired: DesiredState; world?: World; plan: Plan; fresh: Change[] }) => Promise<void>;

/** An operation calls this once. From there on, every option has a value, and travels in `DesiredState.options`. */
export function resolveOptions({
  takeOver = false,
  strandVolumes = [],
  machinesOnly = false,
  replaceFiles = false,
  yes = false,
  verifyImages = true,
  diff = false,
  charts,
  review = async () => {},
  dryRuns = (ask) => ask(),
}: Partial<ReconcileOptions>): ReconcileOptions {
  return { takeOver, strandVolumes, machinesOnly, replaceFiles, yes, verifyImages, diff, charts, review, dryRuns };
}
