import type { Change } from "../engine/change.ts";
import type { Problem } from "../errors.ts";

export interface RehearsalFault extends Problem {
  /**
   * - `refused`: `apply` would refuse the file. `step`, `addon`: it failed there. `health`: it left the cluster unhealthy.
   * - `budget`: a drain cannot finish. `webhook`: one locks the change out. `api`: the new version lacks an API in use.
   * - `workload`: one is no longer ready. `plan`: the next plan is not empty.
   * - `backup`: it cannot be restored. `check`: the user's command failed.
   */
  kind:
    | "refused"
    | "step"
    | "addon"
    | "health"
    | "budget"
    | "webhook"
    | "api"
    | "workload"
    | "plan"
    | "backup"
    | "check";
  /** The id of the step that failed. */
  step?: string | undefined;
}

/** What a stand-in's pod lacked: its `image`, a `volume`, or something without which it did not `start`. */
export type StandInReason = "image" | "volume" | "start";

/** `off`: its server is outside the cluster. */
export type WebhookMode = "real" | "stand-in" | "off";

export interface TwinDescription {
  /** From the start of the rehearsal until the twin and its workloads were ready. */
  ms: number;
  /** The nodes that have a machine, and those that only have their Node. */
  nodes: string[];
  leftOut: string[];
  /** Such as `Deployment shop/web`. Those that are on left-out nodes alone are not listed. */
  workloads: { name: string; standIn?: StandInReason | undefined }[];
  webhooks: { name: string; mode: WebhookMode }[];
  /** How many objects it could read, once the change was made. */
  objects?: number | undefined;
}

/** The longest times without an answer, in milliseconds, while `apply` ran. */
export interface Gaps {
  api: number;
  /** Longest first. */
  services: { name: string; ms: number }[];
}

export interface Rehearsal {
  cluster: string;
  /** There are no faults. */
  passed: boolean;
  ended: string;
  /** As it was named, or undefined for a fresh one. */
  backup: string | undefined;
  /** Production's plan. With no changes, the rehearsal was a restore drill. */
  changes: Change[];
  faults: RehearsalFault[];
  /** What deserves a look, and would not stop the change. */
  warnings: Problem[];
  /** What production would do or has, and the twin did not. */
  notRehearsed: string[];
  /** Undefined if a fault was found before it was built. */
  twin?: TwinDescription | undefined;
  /** `stopped`: the rehearsal ended it, since it could only have waited for its deadline. */
  apply?: { outcome: "succeeded" | "failed" | "stopped"; ms: number; gaps: Gaps } | undefined;
  /** Undefined unless `apply` succeeded. */
  isNextPlanEmpty?: boolean | undefined;
  /** With `keep`: the path of a kubeconfig for the twin. */
  kubeconfig?: string | undefined;
  /** With `out`: where the plan is. A file that production refuses has none. */
  plan?: string | undefined;
}

export const NEVER_SHOWN =
  "A twin cannot show the hosts' kernel, disks, hardware and OS, the data in volumes, or anything outside the cluster.";
