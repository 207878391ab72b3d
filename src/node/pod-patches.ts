import { posix } from "node:path";
import { toYaml } from "../kube/yaml.ts";
import { dig } from "../os/data.ts";
import { sha256 } from "../os/files.ts";
import { readPatch } from "../spec/overrides.ts";
import { flagValue } from "./flags.ts";
import { file, type NodeFile, type NodeInput } from "./input.ts";
import type { Reader, UserFiles } from "./readers.ts";
import { hostPathOf, PATCHES, type PodSettings } from "./static-pods.ts";

// kubeadm patches that make a static pod's settings work: volumes for the files that they name, and probes that pass.

/** Folders that must not be mounted over the container's own, or that hold more than a component should write to. */
const SYSTEM_FOLDER = /^\/(etc(\/kubernetes)?|var(\/lib|\/run)?|(bin|sbin|lib|lib64|usr|dev|proc|sys)(\/.*)?)?$/;

function patchFile({ component }: PodSettings, name: string, container: object, spec: object = {}): NodeFile {
  const patch = { spec: { containers: [{ name: component, ...container }], ...spec } };
  return file(`${PATCHES}/${component}-${name}+strategic.yaml`, toYaml(patch), 0o600, "control-plane");
}

/** The audit log's folder, if the log would otherwise be written inside the container and go with it. */
export function auditFolder(pod: PodSettings): { path: string; canMount: boolean } | undefined {
  const log = flagValue(pod, "audit-log-path");
  if (!log || log === "-" || log.startsWith("/dev/") || hostPathOf(pod, log)) return undefined;
  const path = posix.dirname(posix.resolve("/", log));
  return { path, canMount: log.startsWith("/") && !SYSTEM_FOLDER.test(path) };
}

export function volumePatch(pod: PodSettings, { unmounted }: Reader): NodeFile[] {
  const audit = auditFolder(pod);
  const mounts = [
    ...(audit?.canMount ? [{ path: audit.path, type: "DirectoryOrCreate" }] : []),
    ...unmounted.toSorted().map((path) => ({ path, type: "File" })),
  ].map((hostPath) => ({ name: `garboard-${sha256(hostPath.path).slice(0, 10)}`, hostPath }));
  if (mounts.length === 0) return [];
  const volumeMounts = mounts.map(({ name, hostPath }) => ({
    name,
    mountPath: hostPath.path,
    readOnly: hostPath.type === "File",
  }));
  return [patchFile(pod, "files", { volumeMounts }, { volumes: mounts })];
}

function refusesProbes(pod: PodSettings, files: UserFiles): boolean {
  if (/^(0|f|false)$/i.test(flagValue(pod, "anonymous-auth") ?? "")) return true;
  const named = flagValue(pod, "authentication-config");
  const content = named && files.get(hostPathOf(pod, named) ?? named);
  const anonymous = dig(readPatch(pod.component, content?.toString()), "anonymous");
  if (!anonymous) return false;
  const open = [dig(anonymous, "conditions") ?? []].flat().map((condition) => dig(condition, "path"));
  return !dig(anonymous, "enabled") || (open.length > 0 && !["/livez", "/readyz"].every((path) => open.includes(path)));
}

/** The kubelet's HTTP probes are anonymous. An API server that answers them with 401 is probed by TCP instead. */
export function probePatch({ node, cluster }: NodeInput, pod: PodSettings, files: UserFiles): NodeFile[] {
  if (pod.component !== "kube-apiserver" || !refusesProbes(pod, files)) return [];
  const probes = ["livenessProbe", "readinessProbe", "startupProbe"].map((name) => [
    name,
    { httpGet: null, tcpSocket: { host: node.nodeAddress, port: cluster.spec.api.port } },
  ]);
  return [patchFile(pod, "probes", Object.fromEntries(probes))];
}
