import type { Change } from "../engine/change.ts";
import type { StepControl } from "../engine/step.ts";
import type { GarboardError } from "../errors.ts";
import type { Removal } from "./fleet.ts";
import type { Machine } from "./machine.ts";
import type { MachineStep } from "./plan.ts";

/** All that rolling replacement, routes and first contact need from a cloud, for one pass over one fleet. */
export interface MachineDriver {
  provisioning: Provisioning;
  /** Plans the deletion of these machines, and of anything else that is no longer wanted. */
  planDeletion(machines: Removal[]): Deletion;
  /** Whether the API has a load balancer, whose backends must follow the control planes. */
  hasApiLoadBalancer: boolean;
  /** Also asked while steps run, and must then know the machines that they have created. */
  lookUp(name: string): { id?: string; privateAddress?: string; publicAddress?: string };
  /** The Node's `spec.providerID`, and the well-known labels that the cloud has values for. */
  describeNode(machine: Machine): { providerId: string; zone?: string; instanceType?: string };
  /** Resolves once the machine runs or has failed, or to nothing as soon as `givesUp`. */
  awaitBoot(name: string, control: StepControl, givesUp: () => boolean): Promise<Boot | undefined>;
  /** Records on the machine that its first-boot host key has been replaced. From then on it is in use. */
  markContacted(id: string): Promise<void>;
}

/** The steps that create the fleet's missing machines and resources, and repair the others. */
export interface Provisioning {
  changes: Change[];
  steps: MachineStep[];
  /** The step that creates, updates or powers on this machine, if any. */
  stepFor(name: string): MachineStep | undefined;
  /** The steps that SSH to this machine has to wait for: firewall rules and addresses. */
  networkStepsFor(name: string): MachineStep[];
  changesAddressOf(name: string): boolean;
  changesApiAddress: boolean;
}

export interface Deletion {
  changes: Change[];
  steps: MachineStep[];
  /** The step that deletes this machine, if any. */
  stepFor(machine: Machine): MachineStep | undefined;
}

/** `nonce` is the one that was given to `userData` for this machine. */
export type Boot = { id: string; nonce: string } | { id: string; failure: GarboardError };
