import type { ApiFacts, Observation } from "../cluster/observe/world.ts";
import type { Problem } from "../errors.ts";
import type { Pod } from "../kube/objects.ts";
import { lastLines } from "../os/process.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

export interface HostEvidence extends Observation {
  host: HostRecord;
  /** What assets/steps/diagnose.sh printed, by section. */
  sections: Record<string, string>;
}

export interface KubeEvent {
  lastTimestamp?: string;
  reason?: string;
  message?: string;
  count?: number;
  involvedObject: { kind?: string; namespace?: string; name?: string };
}

/** The input of a diagnosis, as plain data. */
export interface Evidence {
  record: ClusterRecord;
  now: number;
  hosts: HostEvidence[];
  /** Of each control plane whose components were asked, those that are not healthy. */
  down: Record<string, string[]>;
  certificates: { name: string; host: string | undefined; expires: string }[];
  /** The stage of an unfinished rotation. */
  rotation: string | undefined;
  /** The same, for `keys rotate`. */
  keyRotation: string | undefined;
  /** Where the state and the hosts disagree. */
  state: Problem[];
  /** Undefined if no API server answers. The pods and the warnings are from kube-system. */
  api: (ApiFacts & { pods: Pod[]; events: KubeEvent[] }) | undefined;
}

export function parseSections(output: string): Record<string, string> {
  const sections = output.split(/^=== /m).slice(1);
  const entries = sections.map((section) => {
    const [name = "", ...lines] = section.split("\n");
    return [name, lines.map((line) => line.slice(1)).join("\n")] as const;
  });
  // The names become paths in the archive.
  return Object.fromEntries(entries.filter(([name]) => /^[\w-]+(\/[\w@-]+)?$/.test(name)));
}

export type Cause =
  | "state"
  | "unreachable"
  | "address"
  | "replaced"
  | "disk"
  | "clock"
  | "certificate"
  | "service"
  | "edited"
  | "etcd-data"
  | "etcd-majority"
  | "etcd-space"
  | "backup"
  | "component"
  | "unfinished"
  | "api"
  | "node"
  | "cordoned"
  | "pod"
  | "addon";

export interface Finding extends Problem {
  cause: Cause;
  /** A warning does not make the cluster unhealthy. */
  level: "error" | "warning";
  host: string | undefined;
}

export type DraftFinding = Omit<Finding, "host" | "level"> & { level?: "warning" | undefined };

export const APPLY = "`garboard apply` repairs that.";

/** The last error lines of a log, or else its end. */
export function quote(log = ""): string | undefined {
  const errors = log
    .split("\n")
    .filter((line) => /\b(error|fatal|panic|failed|[EF]\d{4})\b/i.test(line) && !line.includes("TLS handshake"));
  return lastLines(errors.join("\n") || log, 3).replace(/^(.{300}).+$/gm, "$1…") || undefined;
}
