import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../kube/client.ts";
import { isFinished, type KubeObject, type NodeObject, type Pod, podName } from "../../kube/objects.ts";
import { ENROLLED } from "../../node/kubelet.ts";
import { labelledRuntimes, runtimeLabel } from "../../node/runtimes.ts";
import { dig } from "../../os/data.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { Node } from "../observe/world.ts";
import { type ClusterStep, clusterStep } from "../steps/runtime.ts";

// The RuntimeClass of each of the file's `runtimes`. One that garboard did not make is never changed.

const CLASSES = "/apis/node.k8s.io/v1/runtimeclasses";
const MADE_HERE = "garboard/runtime";

export interface RuntimeFacts {
  classes: KubeObject[];
  /** The pods that run through a runtime besides runc, or wait to. Listed only if one may be going. */
  users: { pod: string; node: string | undefined; handler: string }[];
}

export function isOwnClass({ metadata }: KubeObject): boolean {
  return metadata.labels?.[MADE_HERE] !== undefined;
}

export function wantedRuntimeClasses({ spec }: Cluster): KubeObject[] {
  const owners = spec.groups.flatMap((group) => [group, ...group.hosts]);
  const all = new Map(owners.flatMap(({ runtimes = {} }) => Object.entries(runtimes)));
  return [...all].map(([name, { overhead = {} }]) => ({
    apiVersion: "node.k8s.io/v1",
    kind: "RuntimeClass",
    metadata: { name, labels: { [MADE_HERE]: name }, annotations: { [MADE_HERE]: JSON.stringify(overhead) } },
    handler: name,
    scheduling: { nodeSelector: runtimeLabel(name) },
    ...(Object.keys(overhead).length > 0 && { overhead: { podFixed: overhead } }),
  }));
}

/** The API rewrites amounts, such as 0.5 to 500m, so an annotation has the overhead as it was asked for. */
export function isCurrent(live: KubeObject, wanted: KubeObject): boolean {
  const shape = (one: KubeObject): unknown[] => [
    dig(one, "scheduling", "nodeSelector", ...Object.keys(runtimeLabel(one.metadata.name))),
    one.metadata.annotations?.[MADE_HERE],
  ];
  return isDeepStrictEqual(shape(live), shape(wanted));
}

/** Gives the runtimes that a Node is to have. One that the file says nothing of keeps what it has. */
export function stayingRuntimes({ spec }: Cluster, nodes: Node[]): (live: NodeObject) => string[] {
  const listed = new Map(nodes.map(({ name, settings }) => [name, settings]));
  return ({ metadata: { name, labels } }) => {
    const settings = listed.get(name) ?? spec.groups.find((group) => group.name === labels?.[ENROLLED]);
    return settings ? Object.keys(settings.runtimes ?? {}) : labelledRuntimes(labels);
  };
}

export async function observeRuntimes(
  api: KubeClient,
  cluster: Cluster,
  listed: Node[],
  nodes: NodeObject[],
): Promise<RuntimeFacts> {
  const staying = stayingRuntimes(cluster, listed);
  const classes = await api.list<KubeObject>(CLASSES);
  const wanted = new Set(wantedRuntimeClasses(cluster).map(({ metadata }) => metadata.name));
  const isGoing =
    classes.some((one) => isOwnClass(one) && !wanted.has(one.metadata.name)) ||
    nodes.some((node) => labelledRuntimes(node.metadata.labels).some((name) => !staying(node).includes(name)));
  const handlers = new Map(classes.map(({ metadata, handler }) => [metadata.name, String(handler)]));
  const users = (isGoing ? await api.list<Pod>("/api/v1/pods") : []).flatMap((pod) => {
    const name = dig(pod, "spec", "runtimeClassName");
    if (typeof name !== "string" || isFinished(pod)) return [];
    return { pod: podName(pod), node: pod.spec.nodeName, handler: handlers.get(name) ?? name };
  });
  return { classes, users };
}

/** It looks again, since a plan that had no API to ask, as in a restore, knows of no classes. */
export function applyRuntimeClasses(wanted: KubeObject[], spared: string[]): ClusterStep {
  return clusterStep("runtime-classes", "update the RuntimeClasses", async (runtime) => {
    const api = await runtime.api();
    const live = new Map((await api.list<KubeObject>(CLASSES)).map((one) => [one.metadata.name, one]));
    for (const one of wanted) {
      const found = live.get(one.metadata.name);
      if (!found || isOwnClass(found)) await api.apply(one);
    }
    const staying = new Set([...spared, ...wanted.map(({ metadata }) => metadata.name)]);
    for (const [name, one] of live) if (isOwnClass(one) && !staying.has(name)) await api.delete(`${CLASSES}/${name}`);
  });
}
