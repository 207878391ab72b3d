import { readFileSync, statSync } from "node:fs";
import type { KeyPair } from "../../pki/certificates.ts";
import type { PodRules } from "../stand-ins.ts";

export type Resources = Record<"capacity" | "allocatable", Record<string, string>>;

/** What the rehearsal tells the twin's controller, in a file that it may replace at any time. */
export interface ControllerSettings {
  /** Counts the writes. The controller publishes the one that it has carried out. */
  generation: number;
  servers: string[];
  /** The twin's CA, an administrator's certificate, and the controller's own as a server. */
  ca: string;
  client: KeyPair;
  server: KeyPair & { host: string; port: number };
  /** The workloads are still starting, and every webhook and policy of theirs is off. */
  isStarting: boolean;
  rules: PodRules;
  /** The Nodes that have no machine, and were Ready. */
  leftOut: string[];
  /** By node: what its host has in production. */
  resources: Record<string, Resources>;
}

export const GENERATION = "garboard/generation";

export function settingsIn(file: string): () => ControllerSettings {
  let last: { inode: number; time: number; settings: ControllerSettings } | undefined;
  return () => {
    const { ino: inode, mtimeMs: time } = statSync(file);
    if (last?.inode !== inode || last.time !== time)
      last = { inode, time, settings: JSON.parse(readFileSync(file, "utf8")) };
    return last.settings;
  };
}
