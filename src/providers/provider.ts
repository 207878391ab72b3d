import type { Change } from "../engine/change.ts";
import type { Step } from "../engine/step.ts";
import type { Problem } from "../errors.ts";
import type { SshTarget } from "../host/ssh-config.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Host } from "../spec/cluster.ts";
import type { ClusterFile } from "../spec/load.ts";
import type { Role } from "../spec/schema.ts";
import type { Status } from "../spec/status.ts";
import type { ClusterRecord } from "../state/state.ts";

/** A host that the cluster should have, and how to reach it. */
export interface Member {
  group: string;
  role: Role;
  host: Host;
  target: SshTarget;
  /** Where people reach it, if not where SSH does. */
  publicAddress?: string | undefined;
}

export interface MachinePlan {
  members: Member[];
  changes: Change[];
  /** Make the machines exist. Until these have run, the hosts cannot be observed. */
  before: Step<unknown>[];
  /** Remove machines, once the cluster has let go of them. */
  after: Step<unknown>[];
  warnings?: Problem[];
  /** How the machines that are on their way out are reached now. With this, any other that is no member is gone. */
  targets?: SshTarget[];
  /** What the provider has made for the cluster as a whole. */
  status?: Pick<Status, "apiNames" | "provider">;
  /** Add-ons that the provider brings, by name. */
  addons?: ((kubernetes: string) => Record<string, KubeObject[]>) | undefined;
  /** The members can be observed before `before` has run. */
  isObservable?: boolean;
  /** Some machines are not members yet. */
  isIncomplete?: boolean;
  /** There is more to plan once `after` has run. */
  hasNextPass?: boolean;
}

export interface Situation extends Pick<ClusterFile, "locate"> {
  record: ClusterRecord;
  keys: ClusterKeys;
  /** No host is going to be touched, so none may be removed. */
  machinesOnly?: boolean | undefined;
}

export interface Teardown {
  steps: Step<unknown>[];
  /** Default: a line for each host. */
  changes?: Change[];
  warnings?: Problem[];
}

/** Makes machines exist, and nothing more. */
export interface Provider {
  /** Its plans change as its steps run, so it is asked again after each round. */
  readonly learnsAsItGoes?: boolean;
  plan(situation: Situation): Promise<MachinePlan>;
  /** Removes all that the provider made. Absent if the machines are the user's, which are reset instead. */
  destroy?(situation: Situation): Promise<Teardown>;
  close?(): Promise<void>;
  /** The API's address for people, if the provider has one of its own. */
  endpoint?(): Promise<string>;
}
