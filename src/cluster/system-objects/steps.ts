import { waitUntil } from "../../engine/retry.ts";
import type { SystemObject } from "../observe/world.ts";
import { type ClusterStep, clusterStep } from "../steps/runtime.ts";
import { accessObjects } from "./access.ts";
import { type CoreDnsChange, createCoreDns, installCoreDns, pendingCoreDns, removeCoreDns } from "./coredns.ts";
import { installKubeProxy, LAST_SETTINGS, type ProxySettings, removeKubeProxy } from "./kube-proxy.ts";
import { type KubeadmContext, type KubeadmTarget, runPhase, type SystemAddon } from "./kubeadm.ts";
import { KUBE_SYSTEM, STAMPS } from "./paths.ts";

// The steps that install and remove system objects: what garboard and kubeadm keep in every cluster.

export const TITLES: Record<SystemObject, string> = {
  access: "grant access to admins, nodes and the API server",
  joining: "let nodes join",
  config: "upload kubeadm's settings",
  "kube-proxy": "install kube-proxy",
  coredns: "install CoreDNS",
};

export const REMOVALS: Record<SystemAddon, string> = {
  "kube-proxy": "remove kube-proxy and its rules",
  coredns: "remove CoreDNS, its Service and its Corefile",
};

export interface InstallOptions extends KubeadmTarget {
  /** The stamp to record afterwards. Undefined leaves the stamp as it is. */
  digest: string | undefined;
  /** Whether the step of `prepareCoreDns` runs first. */
  isPrepared?: boolean;
  proxy?: ProxySettings | undefined;
}

const NO_SETTINGS: ProxySettings = { wanted: {}, former: {}, chosen: {} };

const INSTALL: Record<SystemObject, (context: KubeadmContext, options: InstallOptions) => Promise<unknown>> = {
  async access({ api, cluster }) {
    for (const object of accessObjects(cluster)) await api.apply(object);
  },
  joining: (context) => runPhase(context, "joining"),
  config: (context) => runPhase(context, "config"),
  "kube-proxy": (context, { digest = "", proxy = NO_SETTINGS }) => installKubeProxy(context, digest, proxy),
  coredns: (context, { isPrepared = false }) => installCoreDns(context, isPrepared),
};

/** A new API server answers before it has created kube-system. */
function whenApiIsReady(target: KubeadmTarget, run: (context: KubeadmContext) => Promise<void>): ClusterStep["run"] {
  return async (runtime, control) => {
    const api = await runtime.api();
    await waitUntil(control, async () => ((await api.get(KUBE_SYSTEM)) ? undefined : "the API"));
    await run({ ...target, api, runtime, control });
  };
}

export function installSystemObject(name: SystemObject, options: InstallOptions): ClusterStep {
  const run = whenApiIsReady(options, async (context) => {
    const { api } = context;
    await INSTALL[name](context, options);
    await api.apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "garboard", namespace: "kube-system" } });
    const settings = name === "kube-proxy" && { [LAST_SETTINGS]: JSON.stringify(options.proxy?.wanted) };
    await api.patch(STAMPS, { data: { [name]: options.digest, ...settings } });
  });
  return clusterStep(name, TITLES[name], run);
}

/** For an add-on that the cluster file has turned off. */
export function removeSystemAddon(name: SystemAddon, target: KubeadmTarget): ClusterStep {
  const run = whenApiIsReady(target, async (context) => {
    await (name === "kube-proxy" ? removeKubeProxy(context) : removeCoreDns(context));
    const settings = name === "kube-proxy" && { [LAST_SETTINGS]: null };
    await context.api.patch(STAMPS, { data: { [name]: null, ...settings } });
  });
  return clusterStep(`remove-${name}`, REMOVALS[name], run);
}

/** In a new cluster, CoreDNS's objects are created while the nodes that will run its pods are still joining. */
export function prepareCoreDns(target: KubeadmTarget): ClusterStep {
  return clusterStep("prepare-coredns", "prepare CoreDNS", whenApiIsReady(target, createCoreDns));
}

export function awaitCoreDns(change: CoreDnsChange): ClusterStep {
  return clusterStep("coredns-ready", "bring up CoreDNS", async (runtime, control) => {
    const api = await runtime.api();
    await waitUntil(control, () => pendingCoreDns(api, change));
  });
}
