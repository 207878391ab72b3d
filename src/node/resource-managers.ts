import { dig } from "../os/data.ts";
import { sha256 } from "../os/files.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { type Flag, flagValue } from "./flags.ts";
import { CONFIG, file, lines, type NodeFile } from "./input.ts";

// The kubelet's CPU, memory and topology managers place a container once, when it starts, and keep checkpoints of that.

/** Lists the user's files that configure the managers, so that a plan sees when one no longer does. */
export const MANAGER_FILES = `${CONFIG}/resource-managers`;

export const NAMES_A_MANAGER = /(cpu|memory|topology)-?manager-?(policy|scope)/i;

/** All that running containers and checkpoints depend on. It is empty while no manager is on. */
export function managerSettings(config: unknown, flags: Flag[] = []): Settings {
  const read = (field: string, flag: string, ...inner: string[]): unknown =>
    flagValue({ flags }, flag) ?? dig(config, field, ...inner);
  const reserved = (resource: string): unknown[] => [
    read("kubeReserved", "kube-reserved", resource),
    read("systemReserved", "system-reserved", resource),
  ];
  const topology = read("topologyManagerPolicy", "topology-manager-policy") || "none";
  return {
    ...(read("cpuManagerPolicy", "cpu-manager-policy") === "static" && {
      cpu: [
        read("cpuManagerPolicyOptions", "cpu-manager-policy-options"),
        read("reservedSystemCPUs", "reserved-cpus") || reserved("cpu"),
      ],
    }),
    ...(read("memoryManagerPolicy", "memory-manager-policy") === "Static" && {
      memory: [read("reservedMemory", "reserved-memory")],
    }),
    ...(topology !== "none" && {
      topology: [
        topology,
        read("topologyManagerScope", "topology-manager-scope") || "container",
        read("topologyManagerPolicyOptions", "topology-manager-policy-options"),
      ],
    }),
  };
}

/** Those of the user's files that the kubelet reads, and that configure a manager. `isOn`: other settings turn one on. */
export function managerFiles(files: NodeFile[], isOn: boolean): NodeFile[] {
  const read = files.filter(({ restarts }) => restarts.includes("kubelet"));
  const says = (pattern: RegExp): NodeFile[] => read.filter(({ content }) => pattern.test(content.toString()));
  const naming = says(NAMES_A_MANAGER);
  return isOn || naming.length > 0 ? [...new Set([...naming, ...says(/reserved/i)])] : [];
}

export function managerList(files: NodeFile[]): NodeFile[] {
  const entries = files.map(({ path, content }) => `${sha256(content)} ${path}`).sort();
  return entries.length > 0 ? [file(MANAGER_FILES, lines(...entries), 0o600)] : [];
}
