import { isDeepStrictEqual } from "node:util";
import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { type KubeClient, pathOf } from "../../kube/client.ts";
import { isFinished, type KubeObject, type NodeObject, type Pod, readyNames } from "../../kube/objects.ts";
import { toYaml } from "../../kube/yaml.ts";
import { dig, isRecord } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { Settings } from "../../spec/kubeadm-documents.ts";
import { meaning } from "../plan/node/diff.ts";

// Updates and removes kube-proxy and CoreDNS. kubeadm would replace their objects whole, and with them the operator's edits.

const SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods";
const CLEANER = "kube-proxy-cleanup";

export interface ProxySettings {
  /** All that garboard asks for now, and what it asked for the last time. */
  wanted: Settings;
  former: Settings;
  /** The part of `wanted` that the file or the image sets. */
  chosen: Settings;
}

function leavesOf(value: unknown, path: string[] = []): string[][] {
  return isRecord(value) ? Object.keys(value).flatMap((key) => leavesOf(value[key], [...path, key])) : [path];
}

function withValue(map: unknown, [key, ...rest]: string[], value: unknown): unknown {
  if (key === undefined) return value;
  return { ...(isRecord(map) && map), [key]: withValue(dig(map, key), rest, value) };
}

/** Takes from `made`, kubeadm's version, the fields that the file sets or has stopped setting. All others stay as they are. */
export function mergeProxyConfig(live: unknown, made: unknown, { wanted, former, chosen }: ProxySettings): unknown {
  if (!isRecord(live)) return made;
  const changed = leavesOf(former).filter((path) => !isDeepStrictEqual(dig(former, ...path), dig(wanted, ...path)));
  return [...changed, ...leavesOf(chosen)].reduce<unknown>(
    (config, path) => withValue(config, path, dig(made, ...path)),
    live,
  );
}

export function parseManifests(text: string): KubeObject[] {
  return (meaning(text) ?? []).filter((object): object is KubeObject => isRecord(object) && "kind" in object);
}

/** The patch that brings one object up to date, if it needs one. */
function updateOf(live: KubeObject, made: KubeObject, digest: string, proxy?: ProxySettings): object | undefined {
  const metadata = { resourceVersion: dig(live, "metadata", "resourceVersion") };
  if (made.kind === "Deployment" || made.kind === "DaemonSet") {
    const { name, image } = dig(made, "spec", "template", "spec", "containers", 0) as Settings;
    // kube-proxy reads its settings only when it starts.
    const restart = proxy && { metadata: { annotations: { "garboard/settings": digest } } };
    return { spec: { template: { ...restart, spec: { containers: [{ name, image }] } } } };
  }
  if (made.kind === "ClusterRole" || made.kind === "Role") {
    const [has, needs] = [[live.rules ?? []].flat(), [made.rules ?? []].flat()];
    const lacking = needs.filter((rule) => !has.some((other) => isDeepStrictEqual(rule, other)));
    return lacking.length > 0 ? { metadata, rules: [...has, ...lacking] } : undefined;
  }
  if (made.kind !== "ConfigMap" || !proxy) return undefined;
  const [before, fresh] = [live, made].map((map) => meaning(String(dig(map, "data", "config.conf") ?? ""))?.[0]);
  const after = mergeProxyConfig(before, fresh, proxy);
  return isDeepStrictEqual(before, after) ? undefined : { metadata, data: { "config.conf": toYaml(after) } };
}

/** Makes the objects that are missing. The others get their new image, rights and settings, and nothing else. */
export async function updateObjects(
  api: KubeClient,
  objects: KubeObject[],
  digest: string,
  proxy?: ProxySettings,
): Promise<void> {
  // A new pod must find its settings and its rights in place.
  const isWorkload = ({ spec }: KubeObject): number => Number(dig(spec, "template") !== undefined);
  for (const made of objects.toSorted((a, b) => isWorkload(a) - isWorkload(b))) {
    const live = await api.get<KubeObject>(pathOf(made));
    const patch = live && updateOf(live, made, digest, proxy);
    if (patch) await api.patch(pathOf(made), patch, "strategic-merge");
    if (!live) await api.apply(withValue(made, ["metadata", "resourceVersion"], undefined) as KubeObject);
  }
}

/** One that a chart has taken over is no longer kubeadm's, and stays. */
export async function deleteObjects(api: KubeClient, paths: string[]): Promise<void> {
  for (const path of paths) {
    const live = await api.get<KubeObject>(path);
    if (live && !live.metadata.labels?.["app.kubernetes.io/managed-by"]) await api.delete(path);
  }
}

/** kube-proxy's rules outlive it, and would go on sending Services' traffic to pods that have gone. */
export async function clearProxyRules(api: KubeClient, daemonSet: unknown, control: StepControl): Promise<void> {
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

  const template = dig(daemonSet, "spec", "template", "spec") as Settings;
  const container = dig(template, "containers", 0) as Settings;
  const containers = [{ ...container, command: [dig(container, "command", 0), "--cleanup"], args: undefined }];
  for (const nodeName of nodes) {
    await api.apply({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: `${CLEANER}-${nodeName}`, namespace: "kube-system", labels: { "k8s-app": CLEANER } },
      spec: { ...template, nodeName, containers, restartPolicy: "Never" },
    });
  }
  await awaitAll(CLEANER, "kube-proxy's rules to be cleared");
  for (const { metadata } of await labelled(CLEANER)) await api.delete(`${SYSTEM_PODS}/${metadata.name}`);
}
