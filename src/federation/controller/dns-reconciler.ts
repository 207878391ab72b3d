import { openZone } from "../../dns/open.ts";
import { type Entries, Registry } from "../../dns/registry.ts";
import { messageOf } from "../../errors.ts";
import { Loop } from "../../kube/loop.ts";
import { formatList } from "../../os/format.ts";
import { REGION_LABELS } from "../../spec/federation-rules.ts";
import { addressSets, type MemberExports, readyAddresses, serviceEntries } from "../exports.ts";
import { timing } from "../leases.ts";
import type { DnsSettings } from "../settings.ts";
import type { LeaderContext } from "./context.ts";
import type { ExportReconciler } from "./export-reconciler.ts";

/** Publishes the members' exported Services in DNS, for one term. */
export class DnsReconciler {
  readonly loop: Loop;
  private readonly context: LeaderContext;
  private readonly dns: DnsSettings;
  private readonly exportReconcilers: Map<string, ExportReconciler>;
  private registry: Registry | undefined;
  private loadedAt = -Infinity;

  constructor(context: LeaderContext, dns: DnsSettings, exportReconcilers: Map<string, ExportReconciler>) {
    const { term, log, settings } = context;
    this.context = context;
    this.dns = dns;
    this.exportReconcilers = exportReconcilers;
    this.loop = new Loop(
      { name: "DNS", signal: term.signal, log, every: timing(settings.leaseSeconds).retryPeriod, gap: 300 },
      () =>
        this.publish().catch((error: unknown) => {
          this.loadedAt = -Infinity;
          term.record.dns = messageOf(error).slice(0, 500);
          throw error;
        }),
    );
  }

  private async publish(): Promise<void> {
    const { term, settings, home, counts } = this.context;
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
    // DNS has no watch, so the zone is read again from time to time to find drift.
    if (performance.now() - this.loadedAt > 4000 * settings.leaseSeconds) {
      await this.registry.load();
      this.loadedAt = performance.now();
    }
    const [published, members] = [this.registry.entries(), this.memberExports()];
    const wanted: Entries = members ? serviceEntries(domain, ttl, members, published) : published;
    const api = addressSets(`api.${domain}`, ttl, [readyAddresses(home.connection?.nodes.values() ?? [])]);
    const entry = api.length > 0 ? { sets: api, notes: [`controller=${home.id}`] } : published.get(`api.${domain}`);
    if (entry) wanted.set(`api.${domain}`, entry);
    const taken = await this.registry.publish(wanted, term);
    term.record.taken = formatList(taken, 3) || undefined;
    if (members) term.record.dns = "";
  }

  /** Undefined while a member has not been read yet, so that its addresses are not withdrawn just for that. */
  private memberExports(): MemberExports[] | undefined {
    const { members, settings } = this.context;
    const views: MemberExports[] = [];
    for (const cluster of members) {
      const reconciler = this.exportReconcilers.get(cluster.id);
      const isStarting =
        reconciler &&
        !reconciler.offers &&
        performance.now() - reconciler.began < timing(settings.leaseSeconds).staleAfter;
      if (cluster.isUnknown || isStarting) return undefined;
      const region = REGION_LABELS.map((key) => cluster.settings.labels?.[key]?.toLowerCase()).find(Boolean);
      views.push({ id: cluster.id, region, offers: reconciler?.offers });
    }
    return views;
  }
}
