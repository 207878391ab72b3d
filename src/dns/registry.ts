import { deflateRawSync, inflateRawSync } from "node:zlib";
import { GarboardError } from "../errors.ts";
import { type RecordChange, type RecordKey, type RecordSet, type RecordType, sameValues, type Zone } from "./zone.ts";

// A TXT registry, like ExternalDNS's: who owns which records is stored in TXT records beside them.
//   _garboard.DOMAIN         the head: owner, epoch and serial. Every change replaces it conditionally, as a fence.
//   _names._garboard.DOMAIN  the index of the owner's names, so that no zone transfer is needed.
//   _garboard.NAME           the ownership record: the owner, and which record types at NAME it owns.

/** One owner's records at one name. `notes` are stored in the ownership record. */
export interface Entry {
  sets: RecordSet[];
  notes: string[];
}

export type Entries = Map<string, Entry>;

/** A fencing token: the leader's right to write. */
export interface Fence {
  epoch: number;
  /** Throws if that right has lapsed, or if `seen` is a later epoch. */
  check(seen?: number): void;
}

interface NameState extends Entry {
  ownership: RecordSet | undefined;
  /** Types that hold someone else's records. */
  unmanaged: RecordType[];
}

const TTL = 60;
/** BIND takes 100 records in a set, and Route 53 takes 32,000 characters in a batch. */
const INDEX = { pieces: 48, size: 240 };
const BATCH_CHARACTERS = 24_000;

function ownershipName(name: string): string {
  return `_garboard.${name}`;
}

export function fitsInRegistry(name: string): boolean {
  return ownershipName(name).length <= 253;
}

function text(name: string, values: string[]): RecordSet {
  return { name, type: "TXT", ttl: TTL, values };
}

export function valuesOf(pairs: readonly string[] | undefined, key: string): string[] {
  return (pairs ?? []).flatMap((pair) => (pair.startsWith(`${key}=`) ? pair.slice(key.length + 1) : []));
}

function namesIn({ name, values }: RecordSet): string[] {
  const pieces = values.toSorted().map((piece) => piece.slice("00=".length));
  try {
    return inflateRawSync(Buffer.from(pieces.join(""), "base64"))
      .toString()
      .split(" ");
  } catch {
    throw new GarboardError("bad-state", `the TXT record ${name} is damaged`, {
      hint: "remove it. The controller lists its names afresh.",
    });
  }
}

function differences(before: RecordSet | undefined, after: RecordSet | undefined): RecordChange[] {
  return sameValues(before, after) && before?.ttl === after?.ttl ? [] : [{ before, after }];
}

/** One owner's records below a domain. After any error, `load` it again. */
export class Registry {
  private readonly zone: Zone;
  private readonly domain: string;
  private readonly owner: string;
  private head: RecordSet | undefined;
  private index: RecordSet | undefined;
  private readonly byName = new Map<string, NameState>();

  constructor(zone: Zone, domain: string, owner: string) {
    this.zone = zone;
    this.domain = domain;
    this.owner = owner;
  }

  /** Reads what the owner has. Throws if the domain is another's. */
  async load(): Promise<void> {
    const names = [ownershipName(this.domain), `_names.${ownershipName(this.domain)}`];
    const sets = await this.zone.read(names.map((name) => ({ name, type: "TXT" })));
    [this.head, this.index] = names.map((name) => sets.find((set) => set.name === name));
    if (this.head && !this.isOurs(this.head)) {
      throw new GarboardError("refused", `${this.domain} belongs to another federation`, {
        hint: `choose another dnsName. If that federation is gone, remove its TXT records, starting with ${names[0]}.`,
      });
    }
    this.byName.clear();
    await this.readNames(this.index ? namesIn(this.index) : []);
  }

  entries(): Entries {
    return new Map([...this.byName].filter(([, { ownership }]) => ownership));
  }

  /** Makes the owner's records exactly these. Resolves to the names that were skipped for holding unmanaged records. */
  async publish(wanted: Entries, fence: Fence): Promise<string[]> {
    const epoch = Number(valuesOf(this.head?.values, "epoch")[0] ?? 0);
    fence.check(epoch);
    if (epoch < fence.epoch) await this.commit([], fence);
    await this.readNames([...wanted.keys()].filter((name) => !this.byName.has(name)));
    const work = [...this.byName].map(([name, current]) => ({
      name,
      current,
      ...this.compare(name, current, wanted.get(name)),
    }));
    const owned = (side: "current" | "next"): string[] =>
      work.filter((one) => one[side].ownership).map(({ name }) => name);

    // A name is in the index from before its records are created until after they are deleted.
    await this.writeIndex([...owned("current"), ...owned("next")], fence);
    let batch: RecordChange[] = [];
    for (const { changes } of work) {
      if (batch.length > 0 && JSON.stringify([batch, changes]).length > BATCH_CHARACTERS) {
        await this.commit(batch, fence);
        batch = [];
      }
      batch.push(...changes);
    }
    if (batch.length > 0) await this.commit(batch, fence);
    await this.writeIndex(owned("next"), fence);
    for (const { name, next } of work) {
      if (wanted.has(name)) this.byName.set(name, next);
      else this.byName.delete(name);
    }
    return work.filter(({ isTaken }) => isTaken).map(({ name }) => name);
  }

  /** Removes all that the owner has, whatever its epoch. */
  async erase(): Promise<void> {
    await this.load();
    if (!this.head) return;
    await this.publish(new Map(), { epoch: Number(valuesOf(this.head.values, "epoch")[0]) + 1, check() {} });
    await this.zone.commit([{ before: this.head }]);
  }

  private isOurs({ values }: RecordSet): boolean {
    return values.includes(`owner=${this.owner}`);
  }

  private async readNames(names: string[]): Promise<void> {
    if (names.length === 0) return;
    const keys = names.flatMap((name): RecordKey[] => [
      { name: ownershipName(name), type: "TXT" },
      ...(name.startsWith("_") ? (["SRV"] as const) : (["A", "AAAA"] as const)).map((type) => ({ name, type })),
    ]);
    const found = new Map<string, RecordSet[]>();
    for (const set of await this.zone.read(keys)) found.set(set.name, [...(found.get(set.name) ?? []), set]);
    for (const name of names) {
      const [sets = [], [ownership] = []] = [found.get(name), found.get(ownershipName(name))];
      if (!ownership || !this.isOurs(ownership)) {
        // A name with a CNAME, or with records that are not ours, is left alone entirely.
        this.byName.set(name, {
          ownership: undefined,
          sets: [],
          notes: [],
          unmanaged: ownership || sets[0] ? ["CNAME"] : [],
        });
        continue;
      }
      const types = valuesOf(ownership.values, "type");
      this.byName.set(name, {
        ownership,
        sets: sets.filter(({ type }) => types.includes(type)),
        notes: ownership.values.filter((value) => !/^(owner|type)=/.test(value)),
        unmanaged: sets.map(({ type }) => type).filter((type) => !types.includes(type)),
      });
    }
  }

  private compare(
    name: string,
    current: NameState,
    entry?: Entry,
  ): { next: NameState; changes: RecordChange[]; isTaken: boolean } {
    const { sets: all = [], notes = [] } = entry ?? {};
    const sets = all.filter(({ type }) => !current.unmanaged.includes(type) && !current.unmanaged.includes("CNAME"));
    const values = [`owner=${this.owner}`, ...sets.map(({ type }) => `type=${type}`), ...notes];
    const ownership = sets.length > 0 ? text(ownershipName(name), values) : undefined;
    // In this order no record is ever without its ownership record, even where a batch is not atomic.
    const changes = [
      ...current.sets.filter((old) => !sets.some(({ type }) => type === old.type)).map((before) => ({ before })),
      ...differences(current.ownership, ownership),
      ...sets.flatMap((set) =>
        differences(
          current.sets.find(({ type }) => type === set.type),
          set,
        ),
      ),
    ];
    return { next: { ...current, ownership, sets, notes }, changes, isTaken: sets.length < all.length };
  }

  private async writeIndex(names: string[], fence: Fence): Promise<void> {
    const packed = deflateRawSync([...new Set(names)].sort().join(" ")).toString("base64");
    const pieces = packed.match(new RegExp(`.{1,${INDEX.size}}`, "g")) ?? [];
    if (pieces.length > INDEX.pieces) {
      throw new GarboardError("refused", `${new Set(names).size} names are more than the list in DNS can hold`, {
        hint: "export fewer Services.",
      });
    }
    const values = pieces.map((piece, i) => `${String(i).padStart(2, "0")}=${piece}`);
    const index = names.length > 0 ? text(`_names.${ownershipName(this.domain)}`, values) : undefined;
    if (sameValues(this.index, index)) return;
    await this.commit([{ before: this.index, after: index }], fence);
    this.index = index;
  }

  private async commit(changes: RecordChange[], fence: Fence): Promise<void> {
    const serial = Number(valuesOf(this.head?.values, "serial")[0] ?? 0) + 1;
    const head = text(ownershipName(this.domain), [`owner=${this.owner}`, `epoch=${fence.epoch}`, `serial=${serial}`]);
    fence.check();
    await this.zone.commit([{ before: this.head, after: head }, ...changes]);
    this.head = head;
  }
}
