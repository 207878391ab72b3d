import { waitUntil } from "../engine/retry.ts";
import { after, type StepControl } from "../engine/step.ts";
import { GarboardError, hasCode, messageOf } from "../errors.ts";
import { perform } from "../host/actions.ts";
import { Connection, type SshPool } from "../host/ssh.ts";
import type { MachineKeys } from "../pki/machines.ts";
import type { SshTarget } from "../spec/cluster.ts";
import type { ClusterRecord } from "../state/state.ts";
import type { MachineDriver } from "./driver.ts";
import type { Slot } from "./fleet.ts";
import type { MachineStep } from "./plan.ts";
import type { Routes } from "./routes.ts";

// A new machine's host key comes from its user data, which any process on it can read. So the first login replaces
// that key with one that only root has, and the first-boot key is never trusted again.

/** How long optional machines are still waited for, once the required ones are up. */
const GRACE = 20_000;
const BOOT_DEADLINE = 20 * 60_000;
const CONTACT_DEADLINE = 10 * 60_000;

/** A machine that this pass waits for. */
export interface Awaited {
  slot: Slot;
  /** The pass cannot go on without it. An optional one that is slow is left for the next pass. */
  isRequired: boolean;
}

export interface ContactContext {
  driver: MachineDriver;
  routes: Routes;
  keys: MachineKeys;
  ssh: SshPool;
  /** Collects the optional machines that fail to boot, by id. They hold up no other. */
  failures: Map<string, GarboardError>;
}

/** Whether the state has a host on this machine. If so it is in use, even if `markContacted`'s tag has been removed. */
export function isRecorded({ hosts }: ClusterRecord, keys: MachineKeys, id: string): boolean {
  const { publicKey } = keys.host(id);
  return hosts.some(({ target }) => target.made?.hostKeys.includes(publicKey));
}

export function bootStep(host: string, run: MachineStep["run"]): MachineStep {
  return { id: `${host}/boot`, title: "boot", host, needs: [], deadline: BOOT_DEADLINE, run };
}

/** Waits for machines to boot, and logs in to each for the first time. */
export class FirstContact {
  private readonly awaited: Awaited[];
  private readonly context: ContactContext;
  private readonly stillRequired: Set<string>;
  private readonly booted = new Map<string, { id: string; nonce: string }>();
  private graceEnds = Infinity;

  constructor(awaited: Awaited[], context: ContactContext) {
    this.awaited = awaited;
    this.context = context;
    this.stillRequired = new Set(awaited.filter(({ isRequired }) => isRequired).map(({ slot }) => slot.name));
  }

  /** Only waits until the cloud says that each machine runs. */
  bootSteps(): MachineStep[] {
    return this.awaited.map((one) => this.bootStep(one));
  }

  steps(): MachineStep[] {
    const { routes, driver } = this.context;
    const contacts = new Map(this.awaited.map((one) => [one.slot.name, this.contactStep(one)]));
    return this.awaited.flatMap((one) => {
      const boot = this.bootStep(one);
      const jump = routes.jumpHostFor(one.slot)?.name;
      const hops = jump ? [one.slot.name, jump] : [one.slot.name];
      const network = new Set(hops.flatMap((name) => driver.provisioning.networkStepsFor(name)));
      return [boot, after(this.contactStep(one), boot, ...network, jump ? contacts.get(jump) : undefined)];
    });
  }

  private givesUp({ isRequired }: Awaited): boolean {
    return !isRequired && performance.now() > this.graceEnds;
  }

  private bootStep(awaited: Awaited): MachineStep {
    const { driver, failures } = this.context;
    const { name } = awaited.slot;
    const step = bootStep(name, async (_, control) => {
      const boot = await driver.awaitBoot(name, control, () => this.givesUp(awaited));
      if (!boot) return;
      if ("nonce" in boot) this.booted.set(name, boot);
      else if (awaited.isRequired) throw boot.failure;
      else failures.set(boot.id, boot.failure);
    });
    return after(step, driver.provisioning.stepFor(name));
  }

  private contactStep(awaited: Awaited): MachineStep {
    const { name: host } = awaited.slot;
    const title = "log in, and settle its host key";
    const run: MachineStep["run"] = (_, control) => this.contact(awaited, control);
    return { id: `${host}/contact`, title, host, needs: [], deadline: CONTACT_DEADLINE, run };
  }

  private async contact(awaited: Awaited, control: StepControl): Promise<void> {
    const { driver, routes, keys, ssh } = this.context;
    const { slot } = awaited;
    const boot = this.booted.get(slot.name);
    if (!boot) return;
    const target = routes.target(slot);
    // A machine that is in use has its own key already, and has only been powered on.
    if (!slot.machine?.isInUse) {
      const own = keys.host(boot.id);
      // An interrupted run may have replaced the key before it could tag the machine.
      const made = { ...target.made, hostKeys: [keys.firstBoot(boot.nonce).publicKey, own.publicKey] };
      const action = { script: "first-contact", args: [own.publicKey], input: [Buffer.from(own.privateKey)] };
      const replaceKey = (connection: Connection): Promise<unknown> =>
        perform(connection, action, control, { secrets: ssh.options.secrets, verbose: false });
      if (!(await this.logIn(awaited, { ...target, made }, control, replaceKey))) return;
    }
    if (!(await this.logIn(awaited, target, control, (connection) => connection.open()))) return;
    await driver.markContacted(boot.id);
    this.stillRequired.delete(slot.name);
    if (this.stillRequired.size === 0) this.graceEnds = Math.min(this.graceEnds, performance.now() + GRACE);
  }

  /**
   * Retries until `use` succeeds, or resolves to false on giving up. Until cloud-init has finished, sshd may show the
   * image's host key or reject the login.
   */
  private async logIn(
    awaited: Awaited,
    target: SshTarget,
    control: StepControl,
    use: (connection: Connection) => Promise<unknown>,
  ): Promise<boolean> {
    const { ssh } = this.context;
    let hasSucceeded = false;
    const attempt = async (): Promise<string | undefined> => {
      const connection = new Connection(target, ssh);
      // Outside the `try`: waiting does not help if the jump host refuses us.
      const { jump } = await connection.resolve();
      if (jump) await ssh.to(jump).open();
      try {
        await use(connection);
        hasSucceeded = true;
        return undefined;
      } catch (error) {
        if (!(error instanceof GarboardError) || !hasCode(error, "unreachable", "host-key", "login-failed"))
          throw error;
        const reason = `${error.code === "unreachable" ? "sshd" : "cloud-init"} (${messageOf(error)})`;
        return this.givesUp(awaited) ? undefined : reason;
      } finally {
        await connection.close();
      }
    };
    await waitUntil(control, attempt, 1000);
    return hasSucceeded;
  }
}
