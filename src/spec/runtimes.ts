import { z } from "zod";
import { sortedJson } from "../os/data.ts";
import * as field from "./fields.ts";
import type { Reader } from "./rule-reader.ts";
import type { Path } from "./yaml.ts";

// Container runtimes besides runc. Each is a runtime handler in containerd, and a RuntimeClass of the same name.

/** The shim that runs any program with runc's command line. */
export const RUNC_SHIM = "io.containerd.runc.v2";

const name = field.text(
  (value) => /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(value) && value !== "runc",
  "use up to 63 lower-case letters, digits and dashes. Every node has runc already.",
);

const quantity = field.text(/^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?$/, "write an amount, such as 250m or 160Mi.");

const runtime = z.strictObject({
  binary: field.hostPath.optional().describe("A program to run in place of runc, such as crun or NVIDIA's."),
  type: field
    .text(/^[a-z0-9-]+(\.[a-z0-9_-]+)+\.v\d+$/, "write containerd's runtime_type, such as io.containerd.runsc.v1.")
    .optional()
    .describe("In place of `binary`: a shim of its own, such as `io.containerd.runsc.v1` or `io.containerd.kata.v2`."),
  shim: field.hostPath.optional().describe("With `type`: where that shim is. Default: on the PATH, by its usual name."),
  options: z.record(z.string(), z.unknown()).optional().describe("The shim's options, such as `ConfigPath`."),
  podAnnotations: z
    .array(field.text(/^[\w./*-]+$/, "write an annotation's key, in which * stands for any text."))
    .optional()
    .describe("The annotations of a pod that the runtime gets to see."),
  overhead: z
    .strictObject({
      cpu: quantity.optional().describe("CPU, such as `250m`."),
      memory: quantity.optional().describe("Memory, such as `160Mi`."),
    })
    .optional()
    .describe("What a pod needs beyond its containers, for the RuntimeClass."),
});

export const runtimes = z.record(name, runtime).meta({
  id: "Runtimes",
  description: "Container runtimes, by the name of their RuntimeClass. A host's replaces its group's of that name.",
});

export type ContainerRuntime = z.output<typeof runtime>;
export type Runtimes = Record<string, ContainerRuntime>;

/** `owners` are the groups and hosts. */
export function checkRuntimes(file: Reader, owners: Path[]): void {
  const first = new Map<string, { path: Path; overhead: string }>();
  for (const owner of owners) {
    for (const key of file.keys(...owner, "runtimes")) {
      const path = [...owner, "runtimes", key];
      checkRuntime(file, path);
      const overhead = sortedJson(["cpu", "memory"].map((resource) => file.text(...path, "overhead", resource)));
      const other = first.get(key) ?? { path, overhead };
      first.set(key, other);
      if (other.overhead === overhead) continue;
      const message = `the runtime of this name on line ${file.line(other.path)} has another overhead`;
      file.report(path, message, "they share one RuntimeClass. Give both the same, or rename one.");
    }
  }
}

function checkRuntime(file: Reader, path: Path): void {
  if (!file.has(...path)) return;
  const type = file.text(...path, "type") ?? RUNC_SHIM;
  if (type !== RUNC_SHIM && file.has(...path, "binary")) {
    const hint = "take it out. For where the shim itself is, write `shim`.";
    file.report([...path, "binary"], "only runc's shim takes a binary, and this runtime has another type", hint);
  } else if (!file.has(...path, "type") && !file.has(...path, "binary")) {
    const hint = "add `binary: PATH` for a program like runc, or `type` for one with a shim of its own.";
    file.report(path, "a runtime needs a binary or a type", hint);
  }
  const cures = { BinaryName: "write `binary`.", SystemdCgroup: "it follows the kubelet's cgroupDriver. Take it out." };
  for (const [option, cure] of type === RUNC_SHIM ? Object.entries(cures) : []) {
    if (file.has(...path, "options", option))
      file.report([...path, "options", option], `garboard sets ${option}`, cure);
  }
}
