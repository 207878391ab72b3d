import type { KubeObject } from "../kube/objects.ts";
import { ANNOTATION } from "./names.ts";

// Every cluster has one Lease. `holderIdentity` is CONTROLLER/PROCESS, and `leaseTransitions` is the epoch.

export interface Lease extends KubeObject {
  spec?: { holderIdentity?: string; leaseTransitions?: number; renewTime?: string; leaseDurationSeconds?: number };
}

/** What the holder leaves for its successor, and for `status`. */
export interface Note {
  /** Of its settings. */
  revision: number;
  /** The controllers that have all placements, each as CONTROLLER/UID, where UID changes if they are erased there. */
  copies: string[];
  /** Of those placements. */
  digest: string;
  /** Placements from before this epoch are lost, so what they placed is never pruned. */
  since: number;
  /** What is wrong with DNS. Empty if nothing is, and absent until it is known. */
  dns?: string | undefined;
  /** Names that it would publish, and at which someone else has records. */
  taken?: string | undefined;
}

export function epochOf(lease: Lease | undefined): number {
  return lease?.spec?.leaseTransitions ?? 0;
}

export function controllerIn(identity: string | undefined): string | undefined {
  return identity?.split("/")[0] || undefined;
}

export function noteOf(lease: Lease | undefined): Note | undefined {
  try {
    const note = JSON.parse(lease?.metadata.annotations?.[ANNOTATION.note] ?? "") as Note;
    return Array.isArray(note.copies) ? note : undefined;
  } catch {
    return undefined;
  }
}

/** The one that was written last. Only times from one holder are ever compared. */
export function newest(leases: readonly (Lease | undefined)[]): Lease | undefined {
  const time = (lease: Lease | undefined): number => Date.parse(lease?.spec?.renewTime ?? "") || 0;
  return leases.toSorted((a, b) => epochOf(b) - epochOf(a) || time(b) - time(a))[0];
}

export function quorumOf(clusters: number): number {
  return Math.floor(clusters / 2) + 1;
}

/** The newest Lease of whoever holds a majority. `leases` has a place for every cluster. */
export function quorumLease(leases: readonly (Lease | undefined)[]): Lease | undefined {
  const heldWith = (lease: Lease | undefined): (Lease | undefined)[] =>
    leases.filter((other) => other?.spec?.holderIdentity && other.spec.holderIdentity === lease?.spec?.holderIdentity);
  return newest(leases.map(heldWith).find(({ length }) => length >= quorumOf(leases.length)) ?? []);
}
