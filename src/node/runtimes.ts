import type { NodeSettings } from "../spec/cluster.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { type ContainerRuntime, RUNC_SHIM } from "../spec/runtimes.ts";

// What a node's `runtimes` mean for its containerd and its Node.

/** A Node has this, followed by the name, for each runtime that its containerd has. */
export const RUNTIME_LABEL = "runtime.garboard/";

type WithRuntimes = Pick<NodeSettings, "runtimes">;

export function runtimeLabel(name: string): Record<string, string> {
  return { [RUNTIME_LABEL + name]: "true" };
}

/** The names of the runtimes that a Node is labelled with. */
export function labelledRuntimes(labels: Record<string, string> = {}): string[] {
  return Object.keys(labels).flatMap((key) => (key.startsWith(RUNTIME_LABEL) ? key.slice(RUNTIME_LABEL.length) : []));
}

/** For a merge patch: the labels that a Node with the labels `now` must get, and null for those that it must lose. */
export function runtimeLabels(
  { runtimes = {} }: WithRuntimes,
  now: Record<string, string> | undefined,
): Record<string, string | null> {
  const lost = labelledRuntimes(now).map((name) => ({ [RUNTIME_LABEL + name]: null }));
  return Object.assign({}, ...lost, ...Object.keys(runtimes).map(runtimeLabel));
}

/** The entries of containerd's table of runtimes. */
export function runtimeTables({ runtimes = {} }: WithRuntimes, usesSystemd: boolean): Settings {
  const table = ({ type = RUNC_SHIM, binary, shim, options, podAnnotations }: ContainerRuntime): Settings => ({
    runtime_type: type,
    runtime_path: shim,
    pod_annotations: podAnnotations,
    // Otherwise a privileged pod's virtual machine is given every disk of the host.
    ...(type.includes(".kata") && { privileged_without_host_devices: true }),
    options: type === RUNC_SHIM ? { ...options, SystemdCgroup: usesSystemd, BinaryName: binary } : options,
  });
  return Object.fromEntries(Object.entries(runtimes).map(([name, runtime]) => [name, table(runtime)]));
}

/** The programs that containerd will run, as absolute paths or names on its PATH, each with its runtime's name. */
export function runtimePrograms({ runtimes = {} }: WithRuntimes): Map<string, string> {
  const programs = Object.entries(runtimes).flatMap(([name, { type = RUNC_SHIM, binary, shim }]) => {
    // containerd names a shim after the last two parts of its type.
    const usual = type === RUNC_SHIM ? [] : `containerd-shim-${type.split(".").slice(-2).join("-")}`;
    return [binary ?? [], shim ?? usual].flat().map((program) => [program, name] as const);
  });
  return new Map(programs);
}
