import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import type { KubeClient } from "../../kube/client.ts";
import {
  controllerOf,
  isFinished,
  isReady,
  type Metadata,
  type NodeObject,
  type Pod,
  podName,
  podPath,
  readyNames,
  type Workload,
} from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import { sameCertificates } from "../../pki/certificates.ts";
import { KUBE_PROXY, SYSTEM_PODS } from "../system-objects/paths.ts";
import { evictAll } from "./evict.ts";
import { type ClusterStep, clusterStep } from "./runtime.ts";

// Steps that replace pods.

const ROOT_CA = "kube-root-ca.crt";

/** Rolls kube-proxy's new spec out to these nodes. The DaemonSet's own rollout would stop at the first node that is down. */
export function rollKubeProxy(nodes: string[]): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const pending = async (): Promise<string | undefined> => {
      const set = await api.get<Workload>(KUBE_PROXY);
      const generation = set?.metadata.annotations?.["deprecated.daemonset.template.generation"];
      const all = await api.list<Pod>(SYSTEM_PODS, { labelSelector: "k8s-app=kube-proxy" });
      const byNode = new Map(all.map((pod) => [pod.spec.nodeName, pod]));
      const works = (pod: Pod | undefined): boolean => isReady(pod) && !pod?.metadata.deletionTimestamp;
      const starting = nodes.filter((name) => !works(byNode.get(name)));
      if (starting.length > 0) return `kube-proxy on ${formatList(starting)}`;
      const old = nodes
        .map((name) => byNode.get(name))
        .find((pod) => pod?.metadata.labels?.["pod-template-generation"] !== generation);
      if (old) await api.delete(podPath(old.metadata));
      return old && `kube-proxy on ${old.spec.nodeName}`;
    };
    await waitUntil(control, pending, 1000);
  };
  return { ...clusterStep("kube-proxy-ready", "roll out kube-proxy", run), deadline: (180 + 20 * nodes.length) * 1000 };
}

/** The pods that have the cluster's CA mounted. Most clients read it only when they start. */
export async function apiClients(api: KubeClient): Promise<Pod[]> {
  const mountsCa = ({ spec }: Pod): boolean =>
    (spec.volumes ?? [])
      .flatMap((volume) => volume.projected?.sources ?? volume)
      .some(({ configMap }) => configMap?.name === ROOT_CA);
  return (await api.list<Pod>("/api/v1/pods")).filter((pod) => !isFinished(pod) && mountsCa(pod));
}

/** Whether something starts the pod again, with no work lost. */
export function isReplaceable(pod: Pod): boolean {
  return !["Job", "Node", undefined].includes(controllerOf(pod)?.kind);
}

function isSystemApp({ metadata }: Pod, app: string): boolean {
  return metadata.namespace === "kube-system" && metadata.labels?.["k8s-app"] === app;
}

export function isOwnAddon(pod: Pod): boolean {
  return isSystemApp(pod, "kube-proxy") || isSystemApp(pod, "kube-dns");
}

/** After the API has been away, they would serve what they last knew for up to a minute. */
export function restartAddons(nodes: ReadonlySet<string | undefined>): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const present = async (): Promise<Pod[]> =>
      (await api.list<Pod>(SYSTEM_PODS)).filter((pod) => isOwnAddon(pod) && nodes.has(pod.spec.nodeName));
    const old = await present();
    for (const { metadata } of old) await api.delete(podPath(metadata));
    const uids = new Set(old.map(({ metadata }) => metadata.uid));
    await waitUntil(control, async () => {
      const stopping = (await present()).filter(({ metadata }) => uids.has(metadata.uid));
      return stopping.length > 0 ? `${formatList(stopping.map(podName))} to stop` : undefined;
    });
  };
  return clusterStep("restart-addons", "restart kube-proxy and CoreDNS", run);
}

/** Evicts pods until the function that `prepare` gives finds none. */
export function replacePods(
  title: string,
  prepare: (api: KubeClient, control: StepControl) => Promise<() => Promise<Pod[]>>,
): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const due = await prepare(api, control);
    // While a node's kube-proxy is away, its Services still lead to pods that have been evicted.
    await evictAll(api, control, async () => (await due()).filter((pod) => isSystemApp(pod, "kube-proxy")), true);
    const nodes = [...readyNames(await api.list<NodeObject>("/api/v1/nodes"))];
    if (await api.get(KUBE_PROXY)) await rollKubeProxy(nodes).run(runtime, control);
    await evictAll(api, control, due, true);
  };
  return { ...clusterStep("restart-pods", title, run), deadline: 2 * 60 * 60_000 };
}

/** Waits until every namespace has the bundle, and replaces the `chosen` pods that are older than that. */
export function restartClients(bundle: string, chosen: (pod: Pod) => boolean): ClusterStep {
  return replacePods("restart the pods that hold the old CA", async (api, control) => {
    const published = new Map<string | undefined, string>();
    await waitUntil(control, async () => {
      const maps = await api.list<{ metadata: Metadata; data?: Record<string, string> }>("/api/v1/configmaps", {
        fieldSelector: `metadata.name=${ROOT_CA}`,
      });
      const behind = maps.filter(({ data }) => !sameCertificates(data?.["ca.crt"] ?? "", bundle));
      for (const { metadata } of maps) {
        published.set(
          metadata.namespace,
          metadata.managedFields
            ?.map(({ time }) => time)
            .sort()
            .at(-1) ?? "",
        );
      }
      return behind.length > 0
        ? `the new CA to reach ${formatList(behind.map(({ metadata }) => metadata.namespace ?? ""))}`
        : undefined;
    });
    // Both times are the API servers', so this holds across interruptions with nothing written down.
    const isOld = ({ metadata }: Pod): boolean =>
      (metadata.creationTimestamp ?? "") <= (published.get(metadata.namespace) ?? "");
    return async () => (await apiClients(api)).filter((pod) => isOld(pod) && isReplaceable(pod) && chosen(pod));
  });
}

/** API servers only ever add to the CAs in this ConfigMap, and write it anew when it is gone. */
export function forgetClientCas(): ClusterStep {
  const path = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    await api.delete(path);
    await waitUntil(control, async () => ((await api.get(path)) ? undefined : "the API servers to publish their CAs"));
  };
  return clusterStep("client-cas", "drop the old CAs for extension API servers", run);
}
