import { type Change, type ChangeAction, type ListResourceRecordSetsResponse, Route53 } from "@aws-sdk/client-route-53";
import { GarboardError, messageOf } from "../errors.ts";
import { dig } from "../os/data.ts";
import { among, fromText, type RecordChange, type RecordKey, type RecordSet, toText, type Zone } from "./zone.ts";

export interface Route53Access {
  zoneId: string;
  accessKeyId: string;
  secretAccessKey: string;
  region?: string | undefined;
  endpoint?: string | undefined;
}

function change(Action: ChangeAction, set: RecordSet | undefined): Change[] {
  if (!set) return [];
  const ResourceRecords = toText(set).map((Value) => ({ Value }));
  return [{ Action, ResourceRecordSet: { Name: `${set.name}.`, Type: set.type, TTL: set.ttl, ResourceRecords } }];
}

/** A batch is all or nothing, and a DELETE must name the values that are there. So deleting the first set fences it. */
export class Route53Zone implements Zone {
  private readonly client: Route53;
  private readonly id: string;
  private readonly domain: string;
  private readonly options: { abortSignal: AbortSignal };

  constructor(access: Route53Access, domain: string, signal: AbortSignal) {
    const { zoneId, region = "us-east-1", endpoint, accessKeyId, secretAccessKey } = access;
    const requestHandler = { connectionTimeout: 5000, requestTimeout: 15_000, throwOnRequestTimeout: true };
    this.client = new Route53({ region, endpoint, credentials: { accessKeyId, secretAccessKey }, requestHandler });
    this.id = zoneId;
    this.domain = domain;
    this.options = { abortSignal: signal };
  }

  async read(keys: readonly RecordKey[]): Promise<RecordSet[]> {
    const sets: RecordSet[] = [];
    let page: Partial<ListResourceRecordSetsResponse> = { NextRecordName: `${this.domain}.` };
    // Names are listed with their labels reversed, so all below the domain come in one run.
    while (`.${page.NextRecordName}`.endsWith(`.${this.domain}.`)) {
      const { NextRecordName: StartRecordName, NextRecordType: StartRecordType, NextRecordIdentifier } = page;
      const from = { StartRecordName, StartRecordType, StartRecordIdentifier: NextRecordIdentifier };
      page = await this.explained(this.client.listResourceRecordSets({ HostedZoneId: this.id, ...from }, this.options));
      for (const { Name = "", Type = "", TTL = 0, ResourceRecords = [] } of page.ResourceRecordSets ?? []) {
        sets.push(
          fromText(
            Name,
            Type,
            TTL,
            ResourceRecords.map(({ Value = "" }) => Value),
          ),
        );
      }
    }
    return among(sets, keys);
  }

  async commit(changes: readonly RecordChange[]): Promise<void> {
    const Changes = changes.flatMap(({ before, after }, i) =>
      i > 0 && after ? change("UPSERT", after) : [...change("DELETE", before), ...change("CREATE", after)],
    );
    await this.explained(
      this.client.changeResourceRecordSets({ HostedZoneId: this.id, ChangeBatch: { Changes } }, this.options),
    );
  }

  async close(): Promise<void> {
    this.client.destroy();
  }

  private explained<T>(call: Promise<T>): Promise<T> {
    return call.catch((cause: unknown) => {
      this.options.abortSignal.throwIfAborted();
      const status = Number(dig(cause, "$metadata", "httpStatusCode") ?? 500);
      throw new GarboardError("api", `Route 53 refused a call on the zone ${this.id}: ${messageOf(cause)}`, {
        hint: "check zoneId, and that the key may list and change the zone's record sets.",
        transient: ![401, 403, 404].includes(status),
        cause,
      });
    });
  }
}
