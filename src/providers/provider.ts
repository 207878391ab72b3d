import type { Change } from "../engine/change.ts";
import type { Step } from "../engine/step.ts";
import type { SshTarget } from "../host/ssh-config.ts";
import type { Host } from "../spec/cluster.ts";
import type { Role } from "../spec/schema.ts";

/** A host that the cluster should have, and how to reach it. */
export interface Member {
  group: string;
  role: Role;
  host: Host;
  target: SshTarget;
}

export interface MachinePlan {
  members: Member[];
  changes: Change[];
  /** Make the machines exist. Until these have run, the hosts cannot be observed. */
  before: Step<unknown>[];
  /** Remove machines, once the cluster has let go of them. */
  after: Step<unknown>[];
}

/** Makes machines exist, and nothing more. */
export interface Provider {
  plan(): Promise<MachinePlan>;
  /** Steps that remove all that the provider made. Absent if the machines are the user's, which are reset instead. */
  destroy?(): Step<unknown>[];
  /** The API's address for people, if the provider has one of its own. */
  endpoint?(): Promise<string>;
}
