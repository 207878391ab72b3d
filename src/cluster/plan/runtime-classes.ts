import type { Change } from "../../engine/change.ts";
import type { Problem } from "../../errors.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { labelledRuntimes, RUNTIME_LABEL } from "../../node/runtimes.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { ApiFacts, Node } from "../observe/world.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import {
  applyRuntimeClasses,
  isCurrent,
  isOwnClass,
  stayingRuntimes,
  wantedRuntimeClasses,
} from "../system-objects/runtime-classes.ts";
import type { Intent } from "./intent.ts";

/** Pure. `api` is undefined for a new cluster, and while no API server answers. */
export function planRuntimeClasses(
  { file: { cluster }, addons }: Pick<Intent, "file" | "addons">,
  api: ApiFacts | undefined,
): { changes: Change[]; steps: ClusterStep[] } {
  const inAddons = addons
    .flatMap(({ enabled, objects = [] }) => (enabled ? objects : []))
    .flatMap(({ kind, metadata }) => (kind === "RuntimeClass" ? metadata.name : []));
  const wanted = wantedRuntimeClasses(cluster).filter(({ metadata }) => !inAddons.includes(metadata.name));
  const { classes = [], users = [] } = api?.runtimes ?? {};
  const named = (all: KubeObject[], { metadata }: KubeObject): KubeObject | undefined =>
    all.find((one) => one.metadata.name === metadata.name);

  const applied = wanted.flatMap((one) => {
    const live = named(classes, one);
    if (!live) return `add the RuntimeClass ${one.metadata.name}`;
    return isOwnClass(live) && !isCurrent(live, one) ? `update the RuntimeClass ${one.metadata.name}` : [];
  });
  const removed = classes
    .filter((one) => isOwnClass(one) && !named(wanted, one) && !inAddons.includes(one.metadata.name))
    .map(({ metadata: { name } }) => {
      const pods = users.flatMap(({ pod, handler }) => (handler === name ? pod : []));
      return `remove the RuntimeClass ${name}${pods.length > 0 ? `, which these pods still use: ${formatList(pods)}` : ""}`;
    });
  const reasons = [...applied, ...removed];
  if (reasons.length === 0) return { changes: [], steps: [] };
  return {
    changes: [{ action: "change", subject: "cluster", reasons }],
    steps: [applyRuntimeClasses(wanted, inAddons)],
  };
}

/** Pods that a node's runtime is taken from, and classes of the user's that do not do what the file means. */
export function adviseOnRuntimes(cluster: Cluster, nodes: Node[], api: ApiFacts | undefined): Problem[] {
  if (!api?.runtimes) return [];
  const { classes, users } = api.runtimes;
  const staying = stayingRuntimes(cluster, nodes);
  const stranded = api.nodes.flatMap((live) =>
    labelledRuntimes(live.metadata.labels).flatMap((name) => {
      const pods = users.flatMap(({ pod, node, handler }) =>
        node === live.metadata.name && handler === name ? pod : [],
      );
      if (pods.length === 0 || staying(live).includes(name)) return [];
      return {
        message: `${live.metadata.name} loses the runtime ${name}, which these pods use: ${formatList(pods)}`,
        hint: "their containers run on, and cannot start again there. Delete them, or keep the runtime until they are gone.",
      };
    }),
  );
  const unlike = wantedRuntimeClasses(cluster).flatMap(({ metadata: { name } }) => {
    const live = classes.find((one) => one.metadata.name === name && !isOwnClass(one));
    const isEverywhere = api.nodes.every((node) => staying(node).includes(name));
    if (!live || (live.handler === name && (isEverywhere || dig(live, "scheduling", "nodeSelector")))) return [];
    const fault = live.handler === name ? "lets pods land on nodes that lack the runtime" : "has another handler";
    return {
      message: `the RuntimeClass ${name} is not garboard's and stays as it is, but it ${fault}`,
      hint: `delete it, or give it the handler ${name} and the nodeSelector ${RUNTIME_LABEL}${name}: "true".`,
    };
  });
  return [...stranded, ...unlike];
}
