import { isDeepStrictEqual } from "node:util";
import type { StepControl } from "../../engine/step.ts";
import { type KubeClient, pathOf } from "../../kube/client.ts";
import type { KubeObject, Workload } from "../../kube/objects.ts";
import { meaning } from "../../node/installed.ts";
import { dig, isRecord } from "../../os/data.ts";
import type { Settings } from "../../spec/kubeadm-documents.ts";
import { proxyUrl, type SpecAndStatus } from "../../spec/status.ts";
import type { HostRecord } from "../../state/state.ts";
import type { SystemObject } from "../observe/world.ts";
import { onAny, type Runtime } from "../steps/runtime.ts";
import { STAMPS } from "./paths.ts";

// kubeadm installs most system objects. It would replace an add-on's objects whole, and an operator's edits with them,
// so for an update it only prints their manifests, and garboard patches in what has changed.

export type SystemAddon = Extract<SystemObject, "kube-proxy" | "coredns">;

export interface KubeadmTarget extends SpecAndStatus {
  /** The control planes that can run kubeadm. Any one will do. */
  hosts: HostRecord[];
}

export interface KubeadmContext extends KubeadmTarget {
  api: KubeClient;
  runtime: Runtime;
  control: StepControl;
}

/** Runs the `kubeadm init` phase that installs a system object. */
export function runPhase(context: KubeadmContext, name: SystemObject, ...mode: "print"[]): Promise<string> {
  const { hosts, runtime, control } = context;
  const args = [name, proxyUrl(context), ...mode];
  return onAny(hosts, (host) => runtime.perform(host, { script: "cluster", args }, control));
}

/** The objects that kubeadm would install. Nothing is changed. */
export async function manifestsOf(context: KubeadmContext, addon: SystemAddon): Promise<KubeObject[]> {
  const documents = meaning(await runPhase(context, addon, "print")) ?? [];
  return documents.filter((object): object is KubeObject => isRecord(object) && "kind" in object);
}

/** Whether an add-on has run in this cluster, so that its objects may hold an operator's edits. */
export async function hasRun(api: KubeClient, addon: SystemAddon, workloadPath: string): Promise<boolean> {
  if (dig(await api.get(STAMPS), "data", addon) !== undefined) return true;
  const workload = await api.get<Workload>(workloadPath);
  return workload !== undefined && workload.spec.replicas !== 0;
}

/** Gives the strategic merge patch that brings an object up to date, if it needs one. */
export type Updater = (live: KubeObject, manifest: KubeObject) => object | undefined;

/** A workload gets its new image, and a role the rules that it lacks. */
export function updateImageAndRules(live: KubeObject, manifest: KubeObject): object | undefined {
  if (manifest.kind === "Deployment" || manifest.kind === "DaemonSet") {
    const { name, image } = dig(manifest, "spec", "template", "spec", "containers", 0) as Settings;
    return { spec: { template: { spec: { containers: [{ name, image }] } } } };
  }
  if (manifest.kind !== "ClusterRole" && manifest.kind !== "Role") return undefined;
  const [has, needs] = [[live.rules ?? []].flat(), [manifest.rules ?? []].flat()];
  const missing = needs.filter((rule) => !has.some((other) => isDeepStrictEqual(rule, other)));
  const { resourceVersion } = live.metadata;
  return missing.length > 0 ? { metadata: { resourceVersion }, rules: [...has, ...missing] } : undefined;
}

/** Creates an add-on's missing objects, and patches the others. */
export async function updateAddon(context: KubeadmContext, addon: SystemAddon, update: Updater): Promise<void> {
  const { api } = context;
  // Workloads go last: a new pod must find its settings and its RBAC in place.
  const isWorkload = ({ spec }: KubeObject): number => Number(dig(spec, "template") !== undefined);
  for (const manifest of (await manifestsOf(context, addon)).sort((a, b) => isWorkload(a) - isWorkload(b))) {
    const live = await api.get<KubeObject>(pathOf(manifest));
    const patch = live && update(live, manifest);
    if (patch) await api.patch(pathOf(manifest), patch, "strategic-merge");
    if (!live) await api.apply({ ...manifest, metadata: { ...manifest.metadata, resourceVersion: undefined } });
  }
}

/** An object that a chart has taken over is no longer kubeadm's, and stays. */
export async function deleteKubeadmObjects(api: KubeClient, paths: string[]): Promise<void> {
  for (const path of paths) {
    const live = await api.get<KubeObject>(path);
    if (live && !live.metadata.labels?.["app.kubernetes.io/managed-by"]) await api.delete(path);
  }
}
