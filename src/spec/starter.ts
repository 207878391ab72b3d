import { stringify } from "yaml";
import type { Source } from "./sources.ts";

/** The choices for a first cluster file that every provider shares. */
export interface CommonChoices {
  /** Default: `demo`. */
  name?: string | undefined;
  /** Default: a version that still gets fixes, or from `packages`, the newest that it has. */
  kubernetes?: string | undefined;
  /** Default: the provider's. */
  source?: Source | undefined;
  /** A cluster image, in place of `kubernetes`. */
  image?: string | undefined;
  /** The hosts' addresses, or for a provider that creates machines, how many. */
  controlPlanes?: string[] | number | undefined;
  workers?: string[] | number | undefined;
}

export const STARTER = { name: "demo", controlPlanes: 1, workers: 2 } as const;

/** Quoted wherever YAML would read it as anything but this text. */
export function scalar(value: string): string {
  const isPlain = /^[\w/~][\w./@~-]*$/.test(value) && stringify(value, { version: "1.1" }) === `${value}\n`;
  return isPlain || /^\d+(\.\d+){2,3}$/.test(value) ? value : JSON.stringify(value);
}

/** Without a value, a commented line shows how to give one. */
export function setting(indent: number, key: string, value: string | undefined, example: string, note: string): string {
  return `${" ".repeat(indent)}${value === undefined ? `# ${key}: ${example}` : `${key}: ${scalar(value)}`}  # ${note}`;
}
