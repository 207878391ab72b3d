import { sha256 } from "../os/files.ts";
import { dashed } from "../spec/addresses.ts";
import type { Bastions, Group } from "../spec/cluster.ts";
import type { GroupRole } from "../spec/schema.ts";

/** A group of the cluster file, as the template for its machines. A provider extends it with its own settings. */
export interface Pool {
  group: Group | Bastions;
  /** A digest of the settings that a running machine cannot change. Machines of another generation are replaced. */
  generation: string;
  /** Those settings, for a plan's "its … has changed". */
  generationCovers: string;
  /** Machines are spread evenly over each of these. */
  zones?: string[] | undefined;
  subnets?: string[] | undefined;
  hasPublicAddress: boolean;
}

/** A machine that exists. The provider stores `group` to `subnet` on it at creation, for example as tags. */
export interface Machine {
  id: string;
  name: string;
  state: "booting" | "running" | "stopped" | "failed" | "deleting";
  /** The cloud's own word for that state, for messages. */
  status: string;
  /** garboard has logged in to it, so it may hold data. */
  isInUse: boolean;
  group: string;
  role: GroupRole | undefined;
  number: number;
  generation: string;
  zone?: string | undefined;
  subnet?: string | undefined;
}

const LONGEST_HOSTNAME = 63;

/** Joins words into a name that is also a hostname. One that must be cut ends in a hash of the whole. */
export function nameOf(...words: (string | number)[]): string {
  const whole = dashed(words.join("-"));
  if (whole.length <= LONGEST_HOSTNAME) return whole;
  return `${whole.slice(0, LONGEST_HOSTNAME - 9).replace(/-+$/, "")}-${sha256(whole).slice(0, 8)}`;
}
