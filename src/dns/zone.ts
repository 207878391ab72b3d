import { GarboardError } from "../errors.ts";

export type RecordType = "A" | "AAAA" | "SRV" | "TXT" | "CNAME";

/** Names are in lower case, without the final dot. */
export interface RecordKey {
  name: string;
  type: RecordType;
}

export interface RecordSet extends RecordKey {
  ttl: number;
  /** As in a zone file, but a TXT value is one string of at most 255 characters, without quotes. */
  values: string[];
}

/** Without `before` it makes a set, and without `after` it removes one. */
export interface RecordChange {
  before?: RecordSet | undefined;
  after?: RecordSet | undefined;
}

export interface Zone {
  /** The sets that exist among these, and any CNAME at their names. What a wildcard would answer is left out. */
  read(keys: readonly RecordKey[]): Promise<RecordSet[]>;
  /** Makes the changes, provided that the first one's set still equals its `before`. That set is the fence. */
  commit(changes: readonly RecordChange[]): Promise<void>;
  close(): Promise<void>;
}

export function changedMeanwhile(): GarboardError {
  return new GarboardError("api", "the records were changed by someone else meanwhile", { transient: true });
}

export function sameValues(a: RecordSet | undefined, b: RecordSet | undefined): boolean {
  return JSON.stringify(a?.values.toSorted()) === JSON.stringify(b?.values.toSorted());
}

/** Those of the sets that a `read` of these keys answers with. */
export function among(sets: readonly RecordSet[], keys: readonly RecordKey[]): RecordSet[] {
  const wanted = new Set(keys.flatMap(({ name, type }) => [`${name} ${type}`, `${name} CNAME`]));
  return sets.filter(({ name, type }) => wanted.has(`${name} ${type}`));
}

/** For providers that take values as a zone file has them. */
export function toText({ type, values }: RecordSet): string[] {
  return values.map((value) => (type === "TXT" ? `"${value}"` : value));
}

export function fromText(name: string, type: string, ttl: number, values: readonly string[]): RecordSet {
  const bare = values.map((value) => (type === "TXT" ? value.replace(/^"|"$/g, "") : value));
  return { name: name.toLowerCase().replace(/\.$/, ""), type: type as RecordType, ttl, values: bare };
}
