import type { IpBlock } from "../../kube/network-policy.ts";
import { parseRange } from "../../spec/addresses.ts";

// nftables refuses a set whose intervals overlap.

export interface Interval {
  first: bigint;
  last: bigint;
}

export function merge(intervals: Interval[]): Interval[] {
  const merged: Interval[] = [];
  for (const { first, last } of intervals.toSorted((a, b) => Number(a.first - b.first))) {
    const previous = merged.at(-1);
    if (!previous || first > previous.last + 1n) merged.push({ first, last });
    else if (last > previous.last) previous.last = last;
  }
  return merged;
}

/** Older API servers took ranges that have two readings, such as 010.0.0.0/8. A block with one matches nothing. */
export function intervalsOf({ cidr, except = [] }: IpBlock, version: 4 | 6): Interval[] {
  const block = parseRange(cidr);
  const holes = except.flatMap((text) => parseRange(text) ?? []);
  if (block?.bits !== (version === 4 ? 32 : 128) || holes.length < except.length) return [];
  const parts: Interval[] = [];
  let { first } = block;
  for (const hole of merge(holes)) {
    parts.push({ first, last: hole.first - 1n });
    first = hole.last + 1n;
  }
  return [...parts, { first, last: block.last }].filter((part) => part.first <= part.last);
}

export function formatAddress(value: bigint, version: 4 | 6): string {
  const hex = value.toString(16).padStart(version === 4 ? 8 : 32, "0");
  return version === 4 ? Buffer.from(hex, "hex").join(".") : hex.replace(/(.{4})(?=.)/g, "$1:");
}

export function formatInterval({ first, last }: Interval, format: (value: bigint) => string = String): string {
  return first === last ? format(first) : `${format(first)}-${format(last)}`;
}
