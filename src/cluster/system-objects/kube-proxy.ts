import { isDeepStrictEqual } from "node:util";
import { waitUntil } from "../../engine/retry.ts";
import type { KubeClient } from "../../kube/client.ts";
import { isFinished, type KubeObject, type NodeObject, type Pod, podPath, readyNames } from "../../kube/objects.ts";
import { toYaml } from "../../kube/yaml.ts";
import { meaning } from "../../node/installed.ts";
import { dig, isRecord, leavesOf } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { Settings } from "../../spec/kubeadm-documents.ts";
import {
  deleteKubeadmObjects,
  hasRun,
  type KubeadmContext,
  manifestsOf,
  runPhase,
  updateAddon,
  updateImageAndRules,
} from "./kubeadm.ts";
import { BINDINGS, KUBE_PROXY, KUBE_PROXY_CONFIG, KUBE_SYSTEM, OBJECTS, RBAC, STAMPS, SYSTEM_PODS } from "./paths.ts";

const CLEANER = "kube-proxy-cleanup";

/** Stored beside the stamps: the settings last given to kube-proxy, which tell when one has left the cluster file. */
export const LAST_SETTINGS = "kube-proxy-settings";

export interface ProxySettings {
  /** All that garboard asks for now, and what it asked for the last time. */
  wanted: Settings;
  former: Settings;
  /** The fields of `wanted` that the cluster file or the image sets. */
  chosen: Settings;
}

export async function installKubeProxy(context: KubeadmContext, digest: string, given: ProxySettings): Promise<void> {
  const { api } = context;
  if (!(await hasRun(api, "kube-proxy", KUBE_PROXY))) return void (await runPhase(context, "kube-proxy"));
  const last = dig(await api.get(STAMPS), "data", LAST_SETTINGS);
  const settings = typeof last === "string" ? { ...given, former: JSON.parse(last) } : given;
  await updateAddon(context, "kube-proxy", (live, manifest) => {
    if (manifest.kind === "ConfigMap") return updateConfig(live, manifest, settings);
    const patch = updateImageAndRules(live, manifest);
    // kube-proxy reads its settings only at startup, so a new digest in the pod template restarts it.
    const annotation = ["spec", "template", "metadata", "annotations", "garboard/settings"];
    return manifest.kind === "DaemonSet" ? (withValue(patch, annotation, digest) as object) : patch;
  });
}

/** Has kube-proxy reach the API at `endpoint`, from its next start. */
export async function redirectKubeProxy(api: KubeClient, endpoint: string): Promise<void> {
  const before = dig(await api.get(KUBE_PROXY_CONFIG), "data", "kubeconfig.conf");
  if (typeof before !== "string") return;
  const after = before.replace(/^( *server: ).*$/m, `$1https://${endpoint}`);
  if (after !== before) await api.patch(KUBE_PROXY_CONFIG, { data: { "kubeconfig.conf": after } });
}

function updateConfig(live: KubeObject, manifest: KubeObject, settings: ProxySettings): object | undefined {
  const [before, fresh] = [live, manifest].map((map) => meaning(String(dig(map, "data", "config.conf") ?? ""))?.[0]);
  const after = mergeProxyConfig(before, fresh, settings);
  if (isDeepStrictEqual(before, after)) return undefined;
  return { metadata: { resourceVersion: live.metadata.resourceVersion }, data: { "config.conf": toYaml(after) } };
}

/** Takes from kubeadm's `fresh` config the fields that the cluster file sets or has stopped setting. The others stay. */
export function mergeProxyConfig(live: unknown, fresh: unknown, { wanted, former, chosen }: ProxySettings): unknown {
  if (!isRecord(live)) return fresh;
  // An adopted cluster has no former settings, and gets none of garboard's own.
  const known = Object.keys(former).length > 0 ? [...leavesOf(former), ...leavesOf(wanted)] : [];
  const changed = known.filter(([path]) => !isDeepStrictEqual(dig(former, ...path), dig(wanted, ...path)));
  return [...changed, ...leavesOf(chosen)].reduce<unknown>(
    (config, [path]) => withValue(config, path, dig(fresh, ...path)),
    live,
  );
}

function withValue(map: unknown, [key, ...rest]: string[], value: unknown): unknown {
  if (key === undefined) return value;
  return { ...(isRecord(map) && map), [key]: withValue(dig(map, key), rest, value) };
}

export async function removeKubeProxy(context: KubeadmContext): Promise<void> {
  const { api } = context;
  const live = await api.get<KubeObject>(KUBE_PROXY);
  await deleteKubeadmObjects(api, [KUBE_PROXY]);
  // The pods that clear the rules mount its ConfigMap, so that is deleted after them.
  if (!(await api.get(KUBE_PROXY)) && (await api.get(KUBE_PROXY_CONFIG))) {
    const daemonSet = live ?? (await manifestsOf(context, "kube-proxy")).find(({ kind }) => kind === "DaemonSet");
    await clearRules(context, dig(daemonSet, "spec", "template", "spec") as Settings);
  }
  await deleteKubeadmObjects(api, [
    ...OBJECTS["kube-proxy"],
    `${BINDINGS}/kubeadm:node-proxier`,
    ...["roles", "rolebindings"].map((kind) => `${RBAC}/namespaces/kube-system/${kind}/kube-proxy`),
    `${KUBE_SYSTEM}/serviceaccounts/kube-proxy`,
  ]);
}

/** kube-proxy's rules outlive it, and would go on sending Services' traffic to pods that have gone. */
async function clearRules({ api, control }: KubeadmContext, podSpec: Settings): Promise<void> {
  const labelled = (app: string): Promise<Pod[]> => api.list<Pod>(SYSTEM_PODS, { labelSelector: `k8s-app=${app}` });
  const nodes = readyNames(await api.list<NodeObject>("/api/v1/nodes"));
  const awaitAll = (app: string, what: string): Promise<void> =>
    waitUntil(control, async () => {
      const running = (await labelled(app)).filter((pod) => !isFinished(pod) && nodes.has(pod.spec.nodeName ?? ""));
      return running.length > 0
        ? `${what} on ${formatList(running.map(({ spec }) => spec.nodeName ?? ""))}`
        : undefined;
    });
  await awaitAll("kube-proxy", "kube-proxy to stop");

  const container = dig(podSpec, "containers", 0) as Settings;
  const containers = [{ ...container, command: [dig(container, "command", 0), "--cleanup"], args: undefined }];
  for (const nodeName of nodes) {
    await api.apply({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: `${CLEANER}-${nodeName}`, namespace: "kube-system", labels: { "k8s-app": CLEANER } },
      spec: { ...podSpec, nodeName, containers, restartPolicy: "Never" },
    });
  }
  await awaitAll(CLEANER, "kube-proxy's rules to be cleared");
  for (const { metadata } of await labelled(CLEANER)) await api.delete(podPath(metadata));
}
