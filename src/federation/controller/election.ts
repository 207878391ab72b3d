import { randomUUID } from "node:crypto";
import { GarboardError } from "../../errors.ts";
import { parse } from "../../kube/client.ts";
import { type Log, Loop, within } from "../../kube/loop.ts";
import { controllerIn, epochOf, type Lease, type Note, newest, noteOf, quorumLease, quorumOf } from "../leases.ts";
import { ANNOTATION, PATH } from "../names.ts";
import type { Settings } from "../settings.ts";
import { type Site, timing } from "./site.ts";

/** One spell as the active controller. */
export interface Term {
  epoch: number;
  signal: AbortSignal;
  /** It may be changed, and goes out with the next renewal. */
  note: Note;
  /** Throws unless a majority is held at this moment. An epoch that was `seen` to be later ends the term. */
  check(seen?: number): void;
}

export interface Runner {
  settings: Settings;
  home: Site;
  sites: Site[];
  signal: AbortSignal;
  log: Log;
  /** Its own copy of the placements, as a note names it. Undefined while it cannot be read. */
  copy(): { name: string; digest: string } | undefined;
  onTerm(term: Term): void;
}

interface Seat {
  site: Site;
  loop: Loop;
  lease?: Lease;
  /** By this process's clock, so that no two clocks need agree. */
  seenAt: number;
  changedAt: number;
}

interface Claim extends Term {
  end(): void;
  /** The name of the copy that it works from. */
  copy: string;
  began: number;
  isWon: boolean;
  heldUntil: Map<Seat, number>;
}

/** Whether a controller knows all that the last active one did, or nobody is left who does. */
export function succession(
  settings: Settings,
  copy: { name: string; digest: string },
  last: Note | undefined,
): "heir" | "founder" | undefined {
  if (!last) return "founder";
  if (last.revision > settings.revision) return undefined;
  if (last.copies.includes(copy.name) || last.digest === copy.digest) return "heir";
  const others = settings.controllers.filter((id) => id !== controllerIn(copy.name));
  return last.copies.some((name) => others.includes(controllerIn(name) ?? "")) ? undefined : "founder";
}

/** Competes for a majority of the Leases. Each cluster is visited on its own, so that a dead one delays nothing. */
export class Election {
  private readonly identity: string;
  private readonly runner: Runner;
  private readonly seats: Seat[];
  private readonly times: ReturnType<typeof timing>;
  private claim: Claim | undefined;
  private highest = 0;
  private vacantSince: number | undefined;
  private isRetired = false;

  constructor(runner: Runner) {
    const { signal, log } = runner;
    this.runner = runner;
    this.identity = `${runner.home.id}/${randomUUID().slice(0, 8)}`;
    this.times = timing(runner.settings.leaseSeconds);
    this.seats = runner.sites.map((site) => {
      const loop = new Loop({ name: `the Lease in ${site.id}`, signal, log, every: this.times.beat }, () =>
        this.visit(seat),
      );
      const seat: Seat = { site, loop, seenAt: -Infinity, changedAt: 0 };
      return seat;
    });
    new Loop({ name: "election", signal, log, every: 200 }, async () => this.decide());
  }

  get term(): Term | undefined {
    return this.claim?.isWon && this.hasQuorum(this.claim) ? this.claim : undefined;
  }

  /** The controller that is active, as far as this one can see. */
  active(): string | undefined {
    if (this.term) return this.runner.home.id;
    const holder = quorumLease(
      this.seats.map((seat) => (this.isSeen(seat) && !this.isFree(seat) ? seat.lease : undefined)),
    );
    return controllerIn(holder?.spec?.holderIdentity);
  }

  /** Gives the Leases up, so that a successor need not wait. */
  async retire(): Promise<void> {
    this.isRetired = true;
    this.resign("it is stopping");
    await Promise.allSettled(this.seats.map((seat) => this.visit(seat).catch(() => this.visit(seat))));
  }

  private isSeen({ seenAt }: Seat): boolean {
    return performance.now() - seenAt < this.times.silence;
  }

  private isFree({ lease, seenAt, changedAt }: Seat): boolean {
    const { holderIdentity, leaseDurationSeconds = 0 } = lease?.spec ?? {};
    return !holderIdentity || holderIdentity === this.identity || seenAt - changedAt > leaseDurationSeconds * 1000;
  }

  private hasQuorum({ heldUntil }: Claim): boolean {
    return [...heldUntil.values()].filter((until) => until > performance.now()).length >= quorumOf(this.seats.length);
  }

  private async visit(seat: Seat): Promise<void> {
    const asked = performance.now();
    const lease = await seat.site.api.get<Lease>(PATH.lease);
    if (!lease) throw new GarboardError("not-found", "it is missing; run `garboard apply`");
    if (lease.metadata.resourceVersion !== seat.lease?.metadata.resourceVersion) seat.changedAt = performance.now();
    Object.assign(seat, { lease, seenAt: asked });
    this.highest = Math.max(this.highest, epochOf(lease));
    this.decide();
    const { claim } = this;
    const isMine = lease.spec?.holderIdentity === this.identity;
    if (!isMine) claim?.heldUntil.delete(seat);
    if (!claim) return isMine ? this.write(seat, { ...lease, spec: { ...lease.spec, holderIdentity: "" } }) : undefined;
    // A candidate takes only what is free and of an earlier epoch, so no epoch is won twice.
    if (!isMine && !claim.isWon && !(this.isFree(seat) && epochOf(lease) < claim.epoch)) return;
    const sent = performance.now();
    await this.write(seat, {
      ...lease,
      metadata: { ...lease.metadata, annotations: { [ANNOTATION.note]: JSON.stringify(claim.note) } },
      spec: {
        holderIdentity: this.identity,
        leaseTransitions: claim.epoch,
        leaseDurationSeconds: this.runner.settings.leaseSeconds,
        renewTime: new Date().toISOString().replace("Z", "000Z"),
      },
    });
    claim.heldUntil.set(seat, sent + this.times.hold);
    this.decide();
  }

  private async write(seat: Seat, body: Lease): Promise<void> {
    seat.lease = parse<Lease>(await seat.site.api.send({ method: "PUT", path: PATH.lease, body }), PATH.lease);
    seat.changedAt = performance.now();
  }

  private decide(): void {
    const { claim, runner } = this;
    if (!claim) this.consider();
    else if (this.highest > claim.epoch) this.resign(`there is an epoch ${this.highest}`);
    else if (runner.copy()?.name !== claim.copy) this.resign("it cannot read its placements");
    else if (!this.hasQuorum(claim)) {
      if (claim.isWon || performance.now() - claim.began > this.times.answer) this.resign("it has no majority");
    } else if (!claim.isWon) {
      claim.isWon = true;
      runner.log(`active in epoch ${claim.epoch}`);
      runner.onTerm(claim);
    }
  }

  private consider(): void {
    const { settings, home, signal } = this.runner;
    const seen = this.seats.filter((seat) => this.isSeen(seat));
    const last = newest(seen.map(({ lease }) => lease));
    const [copy, note] = [this.runner.copy(), noteOf(last)];
    const isVacant = seen.filter((seat) => this.isFree(seat)).length >= quorumOf(this.seats.length);
    const right = isVacant && !this.isRetired && copy && succession(settings, copy, note);
    this.vacantSince = right ? (this.vacantSince ?? performance.now()) : undefined;
    if (!right || !copy) return;
    // Controllers go in turn, so that they seldom split the vote. One that has let its Leases lapse goes last.
    const hasLapsed = (id: string): number => Number(id === controllerIn(last?.spec?.holderIdentity));
    const turn = settings.controllers.toSorted((a, b) => hasLapsed(a) - hasLapsed(b)).indexOf(home.id);
    if (performance.now() - (this.vacantSince ?? 0) < turn * 1.5 * this.times.beat) return;

    const epoch = ++this.highest;
    const inherited = right === "heir" ? note : undefined;
    const copies = [...new Set([copy.name, ...(inherited?.copies ?? [])])];
    const { digest = copy.digest, since = epoch } = inherited ?? {};
    const life = within(signal);
    this.claim = {
      ...{ epoch, copy: copy.name, signal: life.signal, began: performance.now(), isWon: false, heldUntil: new Map() },
      note: { revision: settings.revision, copies, digest, since },
      end: () => life.abort(new GarboardError("interrupted", `epoch ${epoch} is over`)),
      check: (other = 0) => {
        this.highest = Math.max(this.highest, other);
        if (!life.signal.aborted) this.decide();
        life.signal.throwIfAborted();
      },
    };
    for (const { loop } of this.seats) loop.wake();
  }

  private resign(why: string): void {
    const { claim } = this;
    this.claim = this.vacantSince = undefined;
    claim?.end();
    if (claim?.isWon) this.runner.log(`no longer active: ${why}`);
  }
}
