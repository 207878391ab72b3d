import { GarboardError } from "../errors.ts";
import { OpenStack } from "../openstack/client.ts";
import type { Login } from "../openstack/login.ts";
import {
  among,
  changedMeanwhile,
  fromText,
  type RecordChange,
  type RecordKey,
  type RecordSet,
  sameValues,
  toText,
  type Zone,
} from "./zone.ts";

interface Stored {
  id: string;
  name: string;
  type: string;
  ttl: number | null;
  records: string[];
  action: string;
}

/**
 * Designate has neither transactions nor conditional updates. So the first set, the fence, is written first, and both
 * it and the set to change are read again before each later write. A request in flight can still land late.
 */
export class DesignateZone implements Zone {
  private readonly cloud: OpenStack;
  private readonly domain: string;
  private readonly signal: AbortSignal;
  private path: string | undefined;

  constructor(login: Login, domain: string, signal: AbortSignal) {
    this.cloud = new OpenStack(login);
    this.domain = domain;
    this.signal = signal;
  }

  async read(keys: readonly RecordKey[]): Promise<RecordSet[]> {
    return among(await this.list({ name: `*.${this.domain}.` }), keys);
  }

  async commit(changes: readonly RecordChange[]): Promise<void> {
    const fence = changes[0]?.after;
    for (const [i, { before, after }] of changes.entries()) {
      const key = after ?? before;
      if (!key) continue;
      const stored = await this.find(key);
      if (!sameValues(stored, before)) throw changedMeanwhile();
      if (i > 0 && fence && !sameValues(await this.find(fence), fence)) throw changedMeanwhile();
      const path = (await this.recordSets()) + (stored ? `/${stored.id}` : "");
      const identity = stored ? {} : { name: `${key.name}.`, type: key.type };
      const body = after && { ...identity, ttl: after.ttl, records: toText(after) };
      await this.cloud.call("dns", after ? (stored ? "PUT" : "POST") : "DELETE", path, { body, signal: this.signal });
    }
  }

  close(): Promise<void> {
    return this.cloud.close();
  }

  private async find({ name, type }: RecordKey): Promise<(RecordSet & { id: string }) | undefined> {
    return (await this.list({ name: `${name}.`, type }))[0];
  }

  private async list(query: Record<string, string>): Promise<(RecordSet & { id: string })[]> {
    const all = await this.cloud.list<Stored>(
      "dns",
      await this.recordSets(),
      "recordsets",
      { ...query, limit: "max" },
      this.signal,
    );
    return all
      .filter(({ action }) => action !== "DELETE")
      .map(({ id, name, type, ttl, records }) => ({ id, ...fromText(name, type, ttl ?? 0, records) }));
  }

  private async recordSets(): Promise<string> {
    for (let name = `${this.domain}.`; !this.path; name = name.replace(/^[^.]*\./, "")) {
      if (name === "") {
        throw new GarboardError("not-found", `the project has no Designate zone that holds ${this.domain}`, {
          hint: "make one with `openstack zone create`.",
        });
      }
      const [zone] = await this.cloud.list<{ id: string }>("dns", "/zones", "zones", { name }, this.signal);
      this.path = zone && `/zones/${zone.id}/recordsets`;
    }
    return this.path;
  }
}
