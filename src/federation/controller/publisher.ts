import { openZone } from "../../dns/open.ts";
import { type Entries, Registry } from "../../dns/registry.ts";
import { messageOf } from "../../errors.ts";
import { Loop } from "../../kube/loop.ts";
import { formatList } from "../../os/format.ts";
import { REGION_LABELS } from "../../spec/federation-rules.ts";
import { addressSets, type MemberSight, readyAddresses, serviceEntries } from "../exports.ts";
import type { DnsSettings } from "../settings.ts";
import type { Duty } from "./duty.ts";
import type { Exporter } from "./exporter.ts";
import { timing } from "./site.ts";

/** Keeps DNS as the members' exports have it, for one term. */
export class Publisher {
  readonly loop: Loop;
  private readonly duty: Duty;
  private readonly dns: DnsSettings;
  private readonly exporters: Map<string, Exporter>;
  private registry: Registry | undefined;
  private loadedAt = -Infinity;

  constructor(duty: Duty, dns: DnsSettings, exporters: Map<string, Exporter>) {
    const { term, log, settings } = duty;
    this.duty = duty;
    this.dns = dns;
    this.exporters = exporters;
    this.loop = new Loop(
      { name: "DNS", signal: term.signal, log, every: timing(settings.leaseSeconds).beat, gap: 300 },
      () =>
        this.publish().catch((error: unknown) => {
          this.loadedAt = -Infinity;
          term.note.dns = messageOf(error).slice(0, 500);
          throw error;
        }),
    );
  }

  private async publish(): Promise<void> {
    const { term, settings, home, counts } = this.duty;
    const { name: domain, ttl, access } = this.dns;
    if (!this.registry) {
      const zone = await openZone(access, domain, term.signal);
      term.signal.addEventListener("abort", () => void zone.close());
      const commit: typeof zone.commit = (changes) => zone.commit(changes).then(() => void counts.dns++);
      this.registry = new Registry(
        { read: (keys) => zone.read(keys), commit, close: () => zone.close() },
        domain,
        settings.id,
      );
    }
    // Others can change the zone, and it tells nobody.
    if (performance.now() - this.loadedAt > 4000 * settings.leaseSeconds) {
      await this.registry.load();
      this.loadedAt = performance.now();
    }
    const [published, members] = [this.registry.entries(), this.sights()];
    const wanted: Entries = members ? serviceEntries(domain, ttl, members, published) : published;
    const api = addressSets(`api.${domain}`, ttl, [readyAddresses(home.contact?.nodes.values() ?? [])]);
    const entry = api.length > 0 ? { sets: api, notes: [`controller=${home.id}`] } : published.get(`api.${domain}`);
    if (entry) wanted.set(`api.${domain}`, entry);
    const taken = await this.registry.publish(wanted, term);
    term.note.taken = formatList(taken, 3) || undefined;
    if (members) term.note.dns = "";
  }

  /** Undefined while a member is about to be read: its addresses must not go for that. */
  private sights(): MemberSight[] | undefined {
    const { members, settings } = this.duty;
    const sights: MemberSight[] = [];
    for (const site of members) {
      const exporter = this.exporters.get(site.id);
      const isStarting =
        exporter && !exporter.offers && performance.now() - exporter.began < timing(settings.leaseSeconds).silence;
      if (site.isUnknown || isStarting) return undefined;
      const region = REGION_LABELS.map((key) => site.settings.labels?.[key]?.toLowerCase()).find(Boolean);
      sights.push({ id: site.id, region, offers: exporter?.offers });
    }
    return sights;
  }
}
