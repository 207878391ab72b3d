import { isDeepStrictEqual } from "node:util";
import { parse } from "../../kube/client.ts";
import { Loop, within } from "../../kube/loop.ts";
import { METADATA } from "../../kube/watch.ts";
import { controllerIn } from "../leases.ts";
import { PATH } from "../names.ts";
import { type MemberReport, type Placement, selects } from "../placement.ts";
import { dated } from "./conditions.ts";
import type { Duty } from "./duty.ts";
import { Exporter } from "./exporter.ts";
import { Mirror } from "./mirror.ts";
import { Placer } from "./placer.ts";
import { Publisher } from "./publisher.ts";
import { type Contact, type Site, timing } from "./site.ts";

/** The work of one term. Each cluster's workers live while it answers, and share nothing with another's. */
export class Leader {
  private readonly duty: Duty;
  private readonly contacts = new Map<string, Contact>();
  private readonly placers = new Map<string, Placer>();
  private readonly exporters = new Map<string, Exporter>();
  private readonly mirrors = new Map<string, Mirror>();
  private readonly publisher: Publisher | undefined;
  private readonly reporter: Loop;
  /** Each copy that counts as whole, and the digest that it was last seen to have. */
  private readonly copies: Map<string, { digest: string; at: number }>;

  constructor(duty: Duty) {
    const { term, log, settings } = duty;
    this.duty = duty;
    this.copies = new Map(term.note.copies.map((name) => [name, { digest: term.note.digest, at: performance.now() }]));
    this.publisher = settings.dns && new Publisher(duty, settings.dns, this.exporters);
    this.reporter = new Loop({ name: "status", signal: term.signal, log, every: 5000, gap: 500 }, () => this.report());
    new Loop({ name: "copies", signal: term.signal, log, every: 250 }, () => this.countCopies());
    this.wake();
  }

  /** To be called when a placement, or a cluster's health, has changed. */
  wake(): void {
    for (const site of this.duty.sites) {
      if (site.contact && site.contact !== this.contacts.get(site.id)) this.staff(site, site.contact);
    }
    for (const { loop } of [...this.placers.values(), ...this.mirrors.values()]) loop.wake();
    for (const exporter of this.exporters.values()) exporter.wake();
    this.publisher?.loop.wake();
    this.reporter.wake();
  }

  private staff(site: Site, contact: Contact): void {
    const { duty, publisher } = this;
    const { id } = site;
    const life = within(duty.term.signal);
    const { signal } = life;
    contact.signal.addEventListener("abort", () => life.abort(contact.signal.reason), { signal });
    signal.addEventListener("abort", () => {
      for (const workers of [this.placers, this.exporters, this.mirrors]) workers.delete(id);
    });
    this.contacts.set(id, contact);
    if (site !== duty.home && duty.settings.controllers.includes(id))
      this.mirrors.set(id, new Mirror(duty, site, signal));
    if (!duty.members.includes(site)) return;
    this.placers.set(id, new Placer(duty, site, signal, this.reporter.wake));
    if (!publisher) return;
    const named = { name: `exports in ${id}`, signal, log: duty.log };
    this.exporters.set(id, new Exporter(site.api, contact, duty.term, named, publisher.loop.wake));
  }

  /** A standby that has missed a change for long may not take over: it would undo that change. */
  private async countCopies(): Promise<void> {
    const { term, copy, settings } = this.duty;
    const { digest } = copy;
    if (digest !== term.note.digest) await copy.confirm();
    term.check();
    const now = performance.now();
    for (const one of [copy, ...[...this.mirrors.values()].map((mirror) => mirror.copy)]) {
      if (!one.name) continue;
      const at = one.digest === digest ? now : this.copies.get(one.name)?.at;
      if (at !== undefined) this.copies.set(one.name, { digest: one.digest, at });
    }
    for (const [name, seen] of this.copies) {
      if (seen.digest === digest) seen.at = now;
      const isBehind = now - seen.at > timing(settings.leaseSeconds).answer;
      if (isBehind || !settings.controllers.includes(controllerIn(name) ?? "")) this.copies.delete(name);
    }
    Object.assign(term.note, { digest, copies: [...this.copies.keys()].sort() });
  }

  private async report(): Promise<void> {
    const { term, copy, api } = this.duty;
    for (const placement of copy.placements()) {
      const status = this.statusOf(placement);
      if (isDeepStrictEqual(status, placement.status)) continue;
      const path = `${PATH.placements}/${placement.metadata.name}/status`;
      const body = [
        { op: "replace", path: "/metadata/resourceVersion", value: placement.metadata.resourceVersion },
        { op: "add", path: "/status", value: status },
      ];
      term.check();
      const reply = await api.send({
        method: "PATCH",
        path,
        body,
        type: "application/json-patch+json",
        accept: METADATA,
      });
      // The event that it has lost to wakes this again.
      if (reply.status !== 409 && reply.status !== 404) parse(reply, path);
    }
  }

  private statusOf({ metadata: { uid, generation }, spec, status }: Placement): Placement["status"] {
    const chosen = this.duty.members.filter((site) => selects(spec.selector, site.settings.labels ?? {}));
    const members = chosen.map(({ id: name, contact, isUnknown, trouble }): MemberReport => {
      const placer = this.placers.get(name);
      const last = placer?.reports.get(uid);
      if (!contact && !isUnknown) return { name, state: "Unreachable" };
      if (last && last.generation === generation) return last.report;
      const message = trouble ?? placer?.loop.lastError;
      return { name, state: "Pending", ...(message && { message }) };
    });
    const behind = members.find(({ state }) => state === "Failed") ?? members.find(({ state }) => state !== "Applied");
    const reason = behind?.state ?? (members.length > 0 ? "Applied" : "NoMembers");
    const message = `${members.filter(({ state }) => state === "Applied").length} of ${members.length} members`;
    const condition = { type: "Applied", status: reason === "Applied" ? "True" : "False", reason, message };
    return {
      observedGeneration: generation,
      epoch: this.duty.term.epoch,
      conditions: [dated(condition, status?.conditions)],
      members,
    };
  }
}
