import { guardStranding } from "../cluster/checks/losses.ts";
import type { Change } from "../engine/change.ts";
import { refuse } from "../errors.ts";
import { sha256 } from "../os/files.ts";
import { noteHistory } from "../state/history.ts";
import type { DesiredState } from "./desired-state.ts";
import { statusWith, withProviderSettings } from "./machines.ts";
import { type ApplyResult, conclude } from "./outcome.ts";
import { announce, clusterPass, firstPass, machinePass, type Pass, startsWithMachines } from "./passes.ts";
import type { Session } from "./session.ts";

/** Runs rounds until the cluster matches the file. Asks once, and again only about what earlier plans did not cover. */
export function reconcile(
  session: Session,
  desired: DesiredState,
  prompt: string,
  yes: boolean | undefined,
): Promise<ApplyResult> {
  return new Convergence(session, desired, () => session.confirm(prompt, yes)).run();
}

/** What the user has agreed to so far. */
class Consent {
  readonly changes: Change[] = [];
  /** The last plan showed what this round would do. */
  private isForeseen = false;
  /** All that is left is the rest of a roll, or slower machines, and the first plan showed those. */
  isRolling = false;

  covers({ action, subject, reasons }: Change): boolean {
    const earlier = this.changes.filter((change) => change.subject === subject);
    if (action === "remove") return earlier.some((change) => change.action === "remove");
    if (this.isForeseen || this.isRolling) return true;
    // Having agreed to a new machine, the user is not asked again about its joining.
    if (action === "add" && this.changes.length > 0) return true;
    return earlier.some((change) => reasons.every((reason) => change.reasons.includes(reason)));
  }

  add(fresh: Change[], { hasNextPass }: Pass): void {
    this.changes.push(...fresh);
    this.isForeseen = hasNextPass;
  }
}

class Convergence {
  private readonly session: Session;
  private readonly confirm: () => Promise<void>;
  private readonly consent = new Consent();
  /** Follows the state and the machines as they change. */
  private desired: DesiredState;

  constructor(session: Session, desired: DesiredState, confirm: () => Promise<void>) {
    this.session = session;
    this.desired = desired;
    this.confirm = confirm;
  }

  async run(): Promise<ApplyResult> {
    const { session, consent } = this;
    const first = await firstPass(session, this.desired);
    if (this.desired.machinesOnly) {
      await this.makeMachines(first);
      await session.state.update((latest) =>
        withProviderSettings(latest, this.desired.file.cluster, this.desired.machines),
      );
      return {
        cluster: session.name,
        changes: consent.changes,
        unreachable: [],
        pending: [],
        faults: [],
        converged: true,
      };
    }
    let last = await this.pass(first);
    while (this.desired.machines.hasNextPass) {
      consent.isRolling = true;
      await this.askProvider();
      const { desired } = this;
      last = await this.pass(startsWithMachines(desired) ? machinePass(desired) : await clusterPass(session, desired));
    }
    return conclude(session, this.desired, last, consent.changes);
  }

  /** Makes machines, changes the cluster, and removes the machines that it has let go of. Resolves to its last round. */
  private async pass(opening: Pass): Promise<Pass> {
    const { session } = this;
    let round = opening;
    if (startsWithMachines(this.desired)) {
      await this.makeMachines(round);
      round = await clusterPass(session, this.desired);
    }
    await this.changeCluster(round);
    while (round.hasNextPass) {
      round = await clusterPass(session, this.desired);
      await this.changeCluster(round);
    }
    await session.run(this.desired.machines.after);
    return round;
  }

  private async makeMachines(round: Pass): Promise<void> {
    await this.execute(round);
    if (this.desired.provider.learnsAsItGoes) await this.askProvider();
  }

  private async changeCluster(round: Pass): Promise<void> {
    await this.execute(round);
    this.desired = { ...this.desired, record: await this.session.existingRecord() };
  }

  private async askProvider(): Promise<void> {
    const { provider, file, record, keys, machinesOnly } = this.desired;
    this.desired = {
      ...this.desired,
      machines: await provider.plan({ record, keys, machinesOnly, locate: file.locate }),
    };
  }

  private async execute(round: Pass): Promise<void> {
    const { session, desired, consent } = this;
    const fresh = round.changes.filter((change) => !consent.covers(change));
    const plan = announce(session, desired, round);
    refuse(guardStranding(round.stranded ?? [], desired.strandVolumes ?? [], false));
    await desired.review?.({ desired, world: round.world, plan, fresh });
    if (fresh.length > 0) await this.confirm();
    consent.add(fresh, round);
    await this.writeDown();
    await session.run(round.steps, round.servers);
  }

  /** No step may run with an id or keys that the state does not have. */
  private async writeDown(): Promise<void> {
    const { state, store } = this.session;
    const { file, content, addons, record, keys, machines, isNew, hasNewKeys } = this.desired;
    if (isNew) await state.create({ ...record, status: statusWith(record, machines) }, keys);
    else if (hasNewKeys) await state.writeKeys(keys);
    // Keyed, since it may cover a short password.
    const named = [keys.serviceAccount.privateKey, ...[...content.files.values()].map(sha256), JSON.stringify(addons)];
    await noteHistory(store, record.id, file.cluster, sha256(named.join()));
    this.desired = { ...this.desired, isNew: false, hasNewKeys: false };
  }
}
