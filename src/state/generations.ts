import type { ClusterRecord } from "./state.ts";

// Each run that changes a cluster is a generation of its state, named by its time in milliseconds. The state notes it
// first, and then the hosts do. So a host that names a generation which the state lacks was changed through another copy.

export interface Generations {
  /** Every generation up to this time counts as known. */
  since: number;
  /** The later ones, oldest first. */
  known: number[];
}

const MOST_KEPT = 200;

export function generationsOf({ generations, created }: ClusterRecord): Generations {
  return generations ?? { since: Date.parse(created), known: [] };
}

export function latestOf({ since, known }: Generations): number {
  return known.at(-1) ?? since;
}

export function isKnown({ since, known }: Generations, generation: number): boolean {
  return generation <= since || known.includes(generation);
}

/** Generations only go up, whatever this machine's clock says. */
export function withNext(generations: Generations, now: number): Generations {
  const all = [...generations.known, Math.max(now, latestOf(generations) + 1)];
  return { since: all.at(-MOST_KEPT - 1) ?? generations.since, known: all.slice(-MOST_KEPT) };
}
