import type { Change } from "../engine/change.ts";
import type { StepEvent, StepInfo } from "../engine/step.ts";
import type { Problem } from "../errors.ts";
import type { SshQuestion } from "../host/login.ts";
import type { OnProgress } from "../os/progress.ts";
import type { Finding } from "../support/evidence.ts";

export interface Plan {
  cluster: string;
  /** Empty when there is nothing that `apply` would do. */
  changes: Change[];
  warnings: Problem[];
  /** Hosts that could not be looked at, and would be left as they are. */
  unreachable: string[];
  /** What is wrong with the cluster as it stands, as `status` and `diagnose` judge it. The changes may repair some. */
  faults: Finding[];
  /** A step starts once all of its `needs` have succeeded, or `enough` of them, and all that it `follows` are over. */
  steps: (StepInfo & {
    needs: readonly string[];
    enough?: number | undefined;
    follows?: readonly string[] | undefined;
  })[];
}

export type Event =
  | StepEvent
  /** Work that comes before there is a plan. */
  | { type: "stage"; message: string }
  | { type: "host-waiting"; host: string; reason: string }
  | { type: "warning"; problem: Problem }
  | { type: "plan"; plan: Plan }
  | { type: "run-started"; steps: StepInfo[] }
  | { type: "run-ended" }
  | { type: "log-file"; path: string };

/** A `secret` is answered with text; the others with true or false. */
export type Question = SshQuestion | { type: "confirm"; prompt: string };

export interface Options {
  /** The folder for state, cache and logs. Default: `GARBOARD_HOME`, else the XDG folders. */
  home?: string | undefined;
  /** Another state store: a folder, or `s3://bucket/prefix`. Default: `GARBOARD_STATE`. */
  state?: string | undefined;
  /** The age key file for an encrypted store. Default: `GARBOARD_STATE_IDENTITY`. */
  stateIdentity?: string | undefined;
  /** How long this run's lock lasts without renewal. Default: `GARBOARD_LOCK_SECONDS`, else 60. */
  lockSeconds?: number | undefined;
  /** Seconds to wait for another run's lock. `plan` waits as long for that run to end. Default: 0. */
  lockTimeout?: number | undefined;
  /** For a verb without a file: the folder that holds it. Default: `GARBOARD_CHECKOUT`, else where it was last used. */
  checkout?: string | undefined;
  signal?: AbortSignal | undefined;
  onEvent?: ((event: Event) => void) | undefined;
  /** Hears, often, how far each download and build has come. */
  onProgress?: OnProgress | undefined;
  /** Without it nothing is asked, and what needs an answer fails. */
  ask?: ((question: Question) => Promise<string | boolean>) | undefined;
  acceptNewHostKeys?: boolean | undefined;
  /** Seconds to wait for hosts that do not answer yet. Default: 60. */
  wait?: number | undefined;
  /** Raises kubeadm's log level. */
  verbose?: boolean | undefined;
}
