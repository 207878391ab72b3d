import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject, Pod, Workload } from "../../kube/objects.ts";
import {
  type ClusterInput,
  clusterConfiguration,
  kubeletConfiguration,
  kubeProxyConfiguration,
} from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import { sha256 } from "../../os/files.ts";
import type { SpecAndStatus } from "../../spec/status.ts";
import { proxyUrl } from "../../spec/status.ts";
import type { HostRecord } from "../../state/state.ts";
import type { SystemObject } from "../observe/world.ts";
import { type ClusterStep, onAny, type Runtime } from "./runtime.ts";
import { clearProxyRules, deleteObjects, type ProxySettings, parseManifests, updateObjects } from "./system-addons.ts";

// Steps that keep garboard's and kubeadm's objects in the cluster.

const SYSTEM = "namespaces/kube-system";
const BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
export const KUBE_PROXY = `/apis/apps/v1/${SYSTEM}/daemonsets/kube-proxy`;
export const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
export const COREDNS = `/apis/apps/v1/${SYSTEM}/deployments/coredns`;
export const KUBEADM_CONFIG = `/api/v1/${SYSTEM}/configmaps/kubeadm-config`;
export const KUBELET_CONFIG = `/api/v1/${SYSTEM}/configmaps/kubelet-config`;
export const KUBE_PROXY_CONFIG = `/api/v1/${SYSTEM}/configmaps/kube-proxy`;
const COREFILE = `/api/v1/${SYSTEM}/configmaps/coredns`;

/** Holds, for each part, the digest of the settings that it was last made from. */
export const STAMPS = `/api/v1/${SYSTEM}/configmaps/garboard`;

/** The key there of the settings that kube-proxy was last given, by which one that leaves the file is known. */
const PROXY_SETTINGS = "kube-proxy-settings";

/** A part is there if these objects are. */
export const OBJECTS: Record<SystemObject, string[]> = {
  access: [`${BINDINGS}/garboard:node-watcher`, `${BINDINGS}/kubeadm:cluster-admins`],
  joining: [`${BINDINGS}/kubeadm:kubelet-bootstrap`, CLUSTER_INFO],
  config: [KUBEADM_CONFIG, KUBELET_CONFIG],
  "kube-proxy": [KUBE_PROXY, KUBE_PROXY_CONFIG],
  coredns: [COREDNS, `/api/v1/${SYSTEM}/services/kube-dns`, COREFILE],
};

export const TITLES: Record<SystemObject, string> = {
  access: "grant access to admins and watchers",
  joining: "let nodes join",
  config: "upload kubeadm's settings",
  "kube-proxy": "install kube-proxy",
  coredns: "install CoreDNS",
};

export type SystemAddon = "kube-proxy" | "coredns";

export const REMOVALS: Record<SystemAddon, string> = {
  "kube-proxy": "remove kube-proxy and its rules",
  coredns: "remove CoreDNS, its Service and its Corefile",
};

const RBAC = "/apis/rbac.authorization.k8s.io/v1";
const RIGHTS: Record<SystemAddon, string[]> = {
  "kube-proxy": [
    `${BINDINGS}/kubeadm:node-proxier`,
    ...["roles", "rolebindings"].map((kind) => `${RBAC}/${SYSTEM}/${kind}/kube-proxy`),
    `/api/v1/${SYSTEM}/serviceaccounts/kube-proxy`,
  ],
  coredns: [
    `${BINDINGS}/system:coredns`,
    `${RBAC}/clusterroles/system:coredns`,
    `/api/v1/${SYSTEM}/serviceaccounts/coredns`,
  ],
};

function accessObjects(): KubeObject[] {
  const apiGroup = "rbac.authorization.k8s.io";
  const apiVersion = `${apiGroup}/v1`;
  const binding = (name: string, role: string, group: string): KubeObject => ({
    apiVersion,
    kind: "ClusterRoleBinding",
    metadata: { name },
    roleRef: { apiGroup, kind: "ClusterRole", name: role },
    subjects: [{ apiGroup, kind: "Group", name: group }],
  });
  const rules = [{ apiGroups: [""], resources: ["nodes"], verbs: ["list", "watch"] }];
  return [
    { apiVersion, kind: "ClusterRole", metadata: { name: "garboard:node-watcher" }, rules },
    binding("garboard:node-watcher", "garboard:node-watcher", "system:nodes"),
    binding("kubeadm:cluster-admins", "cluster-admin", "kubeadm:cluster-admins"),
  ];
}

/** The digest of all that shapes each part, or undefined where the user has turned the part off. */
export function wantedSystemObjects(input: ClusterInput): Record<SystemObject, string | undefined> {
  const config = clusterConfiguration(input);
  const digest = (...settings: unknown[]): string => sha256(JSON.stringify(settings)).slice(0, 16);
  const addon = (key: string, settings: unknown): string | undefined =>
    dig(config, key, "disabled") ? undefined : digest(config.kubernetesVersion, config.imageRepository, settings);
  return {
    access: digest(accessObjects()),
    joining: digest(config.controlPlaneEndpoint),
    config: digest(config, kubeletConfiguration(input)),
    "kube-proxy": addon("proxy", kubeProxyConfiguration(input)),
    coredns: addon("dns", config.dns),
  };
}

export interface PartOptions extends SpecAndStatus {
  /** Undefined to leave its stamp as it is. */
  digest: string | undefined;
  /** The control planes that can run kubeadm. Any one serves. */
  hosts: HostRecord[];
  /** Whether `prepareCoreDns` goes before it. */
  isPrepared?: boolean;
  proxy?: ProxySettings | undefined;
}

/** Resolves once it can take objects. */
async function readyApi(runtime: Runtime, control: StepControl): Promise<KubeClient> {
  const api = await runtime.api();
  await waitUntil(control, async () => ((await api.get(`/api/v1/${SYSTEM}`)) ? undefined : "the API"));
  return api;
}

/** With "print", it changes nothing and resolves to the manifests. */
function runKubeadm(
  part: SystemObject,
  { hosts, ...subject }: PartOptions,
  runtime: Runtime,
  control: StepControl,
  ...mode: "print"[]
): Promise<string> {
  const args = [part, proxyUrl(subject), ...mode];
  return onAny(hosts, (host) => runtime.perform(host, { script: "cluster", args }, control));
}

/** Whether an add-on has run in this cluster, so that its objects may hold an operator's edits. */
async function hasRun(api: KubeClient, part: SystemAddon, stamps: unknown): Promise<boolean> {
  if (dig(stamps, "data", part) !== undefined) return true;
  const workload = await api.get<Workload>(part === "coredns" ? COREDNS : KUBE_PROXY);
  return workload !== undefined && workload.spec.replicas !== 0;
}

async function installAddon(
  part: SystemAddon,
  options: PartOptions,
  runtime: Runtime,
  control: StepControl,
): Promise<void> {
  const api = await runtime.api();
  const stamps = await api.get(STAMPS);
  if (await hasRun(api, part, stamps)) {
    const objects = parseManifests(await runKubeadm(part, options, runtime, control, "print"));
    const stored = dig(stamps, "data", PROXY_SETTINGS);
    const proxy = options.proxy && {
      ...options.proxy,
      ...(typeof stored === "string" && { former: JSON.parse(stored) }),
    };
    await updateObjects(api, objects, options.digest ?? "", part === "kube-proxy" ? proxy : undefined);
    if (part === "coredns") await suitOldCoreDns(api);
  } else if (part === "coredns") {
    if (!options.isPrepared) await writeCoreDns(options, runtime, control);
    await startCoreDns(api);
  } else await runKubeadm(part, options, runtime, control);
}

export function installPart(part: SystemObject, options: PartOptions): ClusterStep {
  const { digest, proxy } = options;
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await readyApi(runtime, control);
    if (part === "access") for (const object of accessObjects()) await api.apply(object);
    else if (part === "coredns" || part === "kube-proxy") await installAddon(part, options, runtime, control);
    else await runKubeadm(part, options, runtime, control);
    await api.apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "garboard", namespace: "kube-system" } });
    const settings = part === "kube-proxy" && { [PROXY_SETTINGS]: JSON.stringify(proxy?.wanted) };
    await api.patch(STAMPS, { data: { [part]: digest, ...settings } });
  };
  return { id: `cluster/${part}`, title: TITLES[part], needs: [], run };
}

/** For an add-on that the file has turned off. */
export function removePart(part: SystemAddon, options: PartOptions): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await readyApi(runtime, control);
    if (part === "kube-proxy") {
      const printed = async (): Promise<unknown> =>
        parseManifests(await runKubeadm(part, options, runtime, control, "print")).find(
          ({ kind }) => kind === "DaemonSet",
        );
      const live = await api.get(KUBE_PROXY);
      await deleteObjects(api, [KUBE_PROXY]);
      // The pods that clear the rules mount its ConfigMap, so that goes last.
      const hasRules = !(await api.get(KUBE_PROXY)) && (await api.get(KUBE_PROXY_CONFIG));
      if (hasRules) await clearProxyRules(api, live ?? (await printed()), control);
    }
    await deleteObjects(api, [...OBJECTS[part], ...RIGHTS[part]]);
    await api.patch(STAMPS, { data: { [part]: null, ...(part === "kube-proxy" && { [PROXY_SETTINGS]: null }) } });
  };
  return { id: `cluster/remove-${part}`, title: REMOVALS[part], needs: [], run };
}

/** In a new cluster, its objects are written while the nodes that are to run its pods are still joining. */
export function prepareCoreDns(options: PartOptions): ClusterStep {
  const run: ClusterStep["run"] = (runtime, control) => writeCoreDns(options, runtime, control);
  return { id: "cluster/prepare-coredns", title: "prepare CoreDNS", needs: [], run };
}

/** kubeadm keeps a Deployment's size, so starting from none leaves time for two corrections before any pod runs. */
async function writeCoreDns(options: PartOptions, runtime: Runtime, control: StepControl): Promise<void> {
  const api = await readyApi(runtime, control);
  if (!(await api.get(COREDNS))) {
    const labels = { "k8s-app": "kube-dns" };
    const template = { metadata: { labels }, spec: { containers: [{ name: "coredns", image: "coredns:none" }] } };
    await api.apply({
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata: { name: "coredns", namespace: "kube-system", labels },
      spec: { replicas: 0, selector: { matchLabels: labels }, template },
    });
  }
  await runKubeadm("coredns", options, runtime, control);
  await suitOldCoreDns(api);
}

async function suitOldCoreDns(api: KubeClient): Promise<void> {
  const image = dig(await api.get(COREDNS), "spec", "template", "spec", "containers", 0, "image");
  if (/:v?1\.\d\./.test(String(image))) {
    // Before 1.10, the cache plugin may not know `disable`.
    const corefile = String(dig(await api.get(COREFILE), "data", "Corefile"));
    await api.patch(COREFILE, { data: { Corefile: corefile.replace(/^ *disable .*\n/gm, "") } });
  }
}

async function startCoreDns(api: KubeClient): Promise<void> {
  const deployment = await api.get<Workload>(COREDNS);
  // At the default of ten seconds, DNS is ready long before anyone asks.
  const containers = [{ name: "coredns", readinessProbe: { periodSeconds: 2, failureThreshold: 10 } }];
  const spec = { replicas: deployment?.spec.replicas || 2, template: { spec: { containers } } };
  await api.patch(COREDNS, { spec }, "strategic-merge");
}

/** Unless it is new, one pod will do: another may be on a host that is down. After an update, that must be a new one. */
export function awaitCoreDns(change: "new" | "updated" | undefined): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    await waitUntil(control, async () => {
      const deployment = await api.get<Workload>(COREDNS);
      const number = (...path: string[]): number => Number(dig(deployment, ...path) ?? 0);
      if (number("status", "observedGeneration") < number("metadata", "generation"))
        return "CoreDNS's rollout to begin";
      const old = change ? number("status", "replicas") - number("status", "updatedReplicas") : 0;
      const [ready, wanted] = [
        Math.max(0, number("status", "availableReplicas") - old),
        deployment?.spec.replicas ?? 1,
      ];
      if (ready >= (change === "new" ? wanted : Math.min(wanted, 1))) return undefined;
      if (!change) return "a pod of CoreDNS";
      const pods = await api.list<Pod>(`/api/v1/${SYSTEM}/pods`, { labelSelector: "k8s-app=kube-dns" });
      const crashing = pods.find(({ status }) =>
        status.containerStatuses?.some((c) => c.restartCount >= 3 && !c.ready),
      );
      if (!crashing) return `${wanted - ready} of CoreDNS's ${wanted} pods`;
      const log = await api.send({
        method: "GET",
        path: `/api/v1/${SYSTEM}/pods/${crashing.metadata.name}/log?tailLines=12`,
      });
      throw new GarboardError("failed", "CoreDNS keeps stopping", { log: log.body.trim() });
    });
  };
  return { id: "cluster/coredns-ready", title: "bring up CoreDNS", needs: [], run };
}
