import { type Flags, parseFlags } from "../cluster/take-over/flags.ts";
import { GarboardError } from "../errors.ts";
import { listAt } from "../node/flags.ts";
import { dig } from "../os/data.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { readPatch, type StaticPod } from "../spec/overrides.ts";

// Reads what assets/steps/audit.sh prints. It may hold secrets, so only single values are ever shown.

export type Program = StaticPod | "kubelet" | "kube-proxy";

export interface FileFacts {
  path: string;
  mode: number;
  /** `uid:gid`. */
  ids: string;
  /** `user:group`. */
  owner: string;
}

export interface Process {
  program: Program;
  flags: Flags;
  /** The files that its flags name, by the path at which it sees them. */
  texts: Map<string, string>;
  files: Map<string, FileFacts>;
}

export interface HostAudit {
  hostname: string;
  processes: Process[];
  /** The flags that each static pod has when it next starts. */
  manifests: Map<string, Flags>;
  files: FileFacts[];
  /** The kubelet's unit file and its drop-ins. */
  units: FileFacts[];
  /** Its settings on disk have changed since the kubelet started. */
  isKubeletStale: boolean;
}

/** Undefined unless the text is a map, in YAML or JSON. */
export function readSettings(text: string | undefined): Settings | undefined {
  return text === undefined ? undefined : readPatch("settings", text);
}

/** Kubernetes takes underscores in a flag's name for dashes. */
function flagsIn(words: string[]): Flags {
  return parseFlags(words.map((word) => word.replace(/^--[\w-]+/, (name) => name.replaceAll("_", "-"))));
}

function manifestFlags(name: string, text: string): Flags | undefined {
  const main = listAt(readSettings(text), "spec", "containers").find((one) => dig(one, "name") === name);
  return main === undefined ? undefined : flagsIn([...listAt(main, "command"), ...listAt(main, "args")].map(String));
}

function decode(base64: string): string {
  return Buffer.from(base64, "base64").toString();
}

export function parseHostAudit(output: string): HostAudit {
  if (!/^end ok$/m.test(output)) throw new GarboardError("command-failed", "its answer was cut short");
  const host: HostAudit = {
    hostname: "",
    processes: [],
    manifests: new Map(),
    files: [],
    units: [],
    isKubeletStale: false,
  };
  const byId = new Map<string, Process>();
  for (const line of output.split("\n")) {
    const [key, first = "", second = "", ...rest] = line.split(" ");
    if (key === "hostname") {
      host.hostname = first;
    } else if (key === "process" && rest[0]) {
      const flags = flagsIn(decode(rest[0]).split("\0").slice(1, -1));
      byId.set(first, { program: second as Program, flags, texts: new Map(), files: new Map() });
    } else if (key === "variable") {
      const [, variable = "", value = ""] = /^ETCD_(\w+)=(.*)/.exec([second, ...rest].join(" ")) ?? [];
      const [flags, name] = [byId.get(first)?.flags, variable.toLowerCase().replaceAll("_", "-")];
      if (!flags?.has(name)) flags?.set(name, [value]);
    } else if (key === "text") {
      byId.get(first)?.texts.set(rest.join(" "), decode(second));
    } else if (key === "manifest") {
      const flags = manifestFlags(first, decode(second));
      if (flags) host.manifests.set(first, flags);
    } else if (key === "file" || key === "unit") {
      const [, id, path = ""] = /^(?:\/proc\/(\d+)\/root)?(.*)$/.exec(rest.slice(1).join(" ")) ?? [];
      const file = { path, mode: Number.parseInt(first, 8), ids: second, owner: rest[0] ?? "" };
      if (id) byId.get(id)?.files.set(path, file);
      else host[key === "unit" ? "units" : "files"].push(file);
    } else if (key === "newer-than-kubelet") {
      host.isKubeletStale = true;
    }
  }
  return { ...host, processes: [...byId.values()] };
}
