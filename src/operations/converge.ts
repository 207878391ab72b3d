import { guardStranding } from "../cluster/losses.ts";
import type { Change } from "../engine/change.ts";
import { refuse } from "../errors.ts";
import { sha256 } from "../os/files.ts";
import { noteHistory } from "../state/history.ts";
import type { Course } from "./course.ts";
import { planMachines, withProviderSettings } from "./machines.ts";
import { type ApplyResult, conclude } from "./outcome.ts";
import { announce, clusterRound, firstRound, machineRound, type Round, startsWithMachines } from "./rounds.ts";
import type { Session } from "./session.ts";

/** Runs rounds until the cluster matches the file. Asks once, and again only about what earlier plans did not cover. */
export function converge(
  session: Session,
  course: Course,
  prompt: string,
  yes: boolean | undefined,
): Promise<ApplyResult> {
  return new Convergence(session, course, () => session.confirm(prompt, yes)).run();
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

  add(fresh: Change[], { hasNextRound }: Round): void {
    this.changes.push(...fresh);
    this.isForeseen = hasNextRound;
  }
}

class Convergence {
  private readonly session: Session;
  private readonly confirm: () => Promise<void>;
  private readonly consent = new Consent();
  /** Follows the state and the machines as they change. */
  private course: Course;

  constructor(session: Session, course: Course, confirm: () => Promise<void>) {
    this.session = session;
    this.course = course;
    this.confirm = confirm;
  }

  async run(): Promise<ApplyResult> {
    const { session, consent } = this;
    const first = await firstRound(session, this.course);
    if (this.course.machinesOnly) {
      await this.makeMachines(first);
      await session.ledger.update((latest) => withProviderSettings(latest, this.course.file.cluster));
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
    while (this.course.machines.hasNextRound) {
      consent.isRolling = true;
      await this.askProvider();
      const { course } = this;
      last = await this.pass(startsWithMachines(course) ? machineRound(course) : await clusterRound(session, course));
    }
    return conclude(session, this.course, last, consent.changes);
  }

  /** Makes machines, changes the cluster, and removes the machines that it has let go of. Resolves to its last round. */
  private async pass(opening: Round): Promise<Round> {
    const { session } = this;
    let round = opening;
    if (startsWithMachines(this.course)) {
      await this.makeMachines(round);
      round = await clusterRound(session, this.course);
    }
    await this.changeCluster(round);
    while (round.hasNextRound) {
      round = await clusterRound(session, this.course);
      await this.changeCluster(round);
    }
    await session.run(this.course.machines.after);
    return round;
  }

  private async makeMachines(round: Round): Promise<void> {
    await this.execute(round);
    if (this.course.provider.learnsAsItGoes) await this.askProvider();
  }

  private async changeCluster(round: Round): Promise<void> {
    await this.execute(round);
    this.course = { ...this.course, record: await this.session.existingRecord() };
  }

  private async askProvider(): Promise<void> {
    const { provider, file, record, keys, machinesOnly } = this.course;
    this.course = { ...this.course, machines: await planMachines(provider, file, { record, keys, machinesOnly }) };
  }

  private async execute(round: Round): Promise<void> {
    const { session, course, consent } = this;
    const fresh = round.changes.filter((change) => !consent.covers(change));
    const plan = announce(session, course, round);
    refuse(guardStranding(round.stranded ?? [], course.strandVolumes ?? [], false));
    await course.review?.({ course, world: round.world, plan, fresh });
    if (fresh.length > 0) await this.confirm();
    consent.add(fresh, round);
    await this.writeDown();
    await session.run(round.steps, round.servers);
  }

  /** No step may run with an id or keys that the state does not have. */
  private async writeDown(): Promise<void> {
    const { ledger, store } = this.session;
    const { file, content, addons, record, keys, isNew, hasNewKeys } = this.course;
    if (isNew) await ledger.create(record, keys);
    else if (hasNewKeys) await ledger.writeKeys(keys);
    // Keyed, since it may cover a short password.
    const named = [keys.serviceAccount.privateKey, ...[...content.files.values()].map(sha256), JSON.stringify(addons)];
    await noteHistory(store, record.id, { ...file.cluster, provided: undefined }, sha256(named.join()));
    this.course = { ...this.course, isNew: false, hasNewKeys: false };
  }
}
