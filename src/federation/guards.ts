import type { Problem } from "../errors.ts";
import { OWN_ARCHITECTURE } from "../image/host-tools.ts";
import { isReady } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import { whyNoRoute } from "../providers/lookup.ts";
import { parseEndpoint } from "../spec/addresses.ts";
import { controllerIn, leaderRecordOf, newest, quorumOf } from "./leases.ts";
import { CLUSTER_SET, LABEL, NAMESPACE } from "./names.ts";
import { isInstalledBy, leaseIn, type ObservedCluster } from "./observe.ts";
import type { FederationInput } from "./plan.ts";

// The checks that refuse a plan before anything changes.

export function isLoopback(server: string): boolean {
  return /^(127\.|0\.0\.0\.0$|::1?$|(.*\.)?localhost$)/.test(parseEndpoint(server)?.host ?? "");
}

export function guard(input: FederationInput): Problem[] {
  const { clusters, leaving, skipUnreachable } = input;
  const problems = clusters.flatMap((cluster): Problem[] =>
    [guardIdentity, guardRoute, guardImage].flatMap((check) => {
      const [message, hint] = check(cluster, input) ?? [];
      return message ? [{ message: `${cluster.entry.name} ${message}`, hint, at: cluster.entry.at }] : [];
    }),
  );
  for (const { entry, failure } of leaving.filter(({ facts }) => !facts && !skipUnreachable)) {
    const hint = "bring it back, or add --skip-unreachable to leave the federation's objects in it.";
    problems.push({ message: `${entry.name} is to leave, and cannot be reached: ${failure}`, hint });
  }
  return [...problems, ...(problems.length > 0 ? [] : guardControllers(input))];
}

type Refusal = [message: string, hint: string] | undefined;

function guardIdentity(
  { entry, facts, failure }: ObservedCluster,
  { clusters, record, settings }: FederationInput,
): Refusal {
  if (!facts) {
    if (record?.sites.some(({ id }) => id === entry.id)) return undefined;
    return [
      `cannot be reached: ${failure}`,
      "a cluster must answer, and take you for its administrator, when it joins.",
    ];
  }
  const first = clusters.find((other) => other.facts?.uid === facts.uid);
  if (first && first.entry !== entry)
    return [`is the same cluster as ${first.entry.name}`, "list it once, under one name."];
  const namespace = facts.objects.get(`Namespace/${NAMESPACE}`);
  const set = facts.objects.get(`ClusterProperty/${CLUSTER_SET}`);
  const other =
    namespace && !isInstalledBy(namespace, settings.id) ? namespace.metadata.labels?.[LABEL.clusterSet] : undefined;
  const theirs = other ?? (set && !isInstalledBy(set, settings.id) ? dig(set, "spec", "value") : undefined);
  if (theirs) return [`belongs to another federation, ${theirs}`, "take it out of that one first."];
  if (namespace && !isInstalledBy(namespace, settings.id))
    return [`has a namespace ${NAMESPACE} already`, "move what it holds, and delete it."];
  if (namespace?.metadata.deletionTimestamp)
    return [`is still deleting its namespace ${NAMESPACE}`, "wait until that is gone."];
  return undefined;
}

/** Whether every other controller's pods can reach it. */
function guardRoute(cluster: ObservedCluster, { clusters }: FederationInput): Refusal {
  const { entry, servers } = cluster;
  const endOf = (one: ObservedCluster) => ({ name: one.entry.name, cluster: one.clusterRecord?.cluster });
  const override = "or give it a `server` that the controllers' pods can reach.";
  for (const from of entry.server ? [] : clusters.filter((one) => one.entry.isController && one !== cluster)) {
    const [why, remedy] = whyNoRoute(endOf(from), endOf(cluster)) ?? [];
    if (why) return [why, `${remedy}, ${override}`];
    if (servers.every(isLoopback)) {
      return [
        `has the address ${servers[0]}, which in a pod is the pod itself`,
        `name another in its kubeconfig, ${override}`,
      ];
    }
  }
  return undefined;
}

function guardImage({ entry, facts, controlPlanes }: ObservedCluster, { image }: FederationInput): Refusal {
  if (!entry.isController || !image.tag || !facts) return undefined;
  const hint =
    "write the controller's image with `garboard federation image`, push it, and name it in `controllerImage`.";
  if (controlPlanes.length === 0) return ["is not in the state store, so no image can be copied to its nodes", hint];
  const nodes = facts.nodes.filter(({ metadata }) => controlPlanes.some(({ name }) => name === metadata.name));
  const fitting = nodes.filter(({ metadata }) => metadata.labels?.["kubernetes.io/arch"] === OWN_ARCHITECTURE);
  if (fitting.length === 0)
    return [`has no control plane of this machine's architecture, ${OWN_ARCHITECTURE}`, `on such a machine, ${hint}`];
  return fitting.some(isReady) ? undefined : ["has no Ready control plane", `see \`garboard status ${entry.name}\`.`];
}

function guardControllers({ clusters, leaving, settings, file, skipUnreachable }: FederationInput): Problem[] {
  const at = file.locate("controllers");
  const seen = clusters.filter(({ facts }) => facts);
  if (seen.length < quorumOf(clusters.length) || !seen.some(({ entry }) => entry.isController)) {
    const lost = clusters.filter(({ facts }) => !facts).map(({ entry, failure }) => `${entry.name}: ${failure}`);
    const hint = "bring them back, or take those that are gone out of the file and add --skip-unreachable.";
    return [{ message: `a controller and a quorum of the clusters must answer (${lost.join("; ")})`, at, hint }];
  }
  const copies =
    leaderRecordOf(newest([...clusters, ...leaving].map(leaseIn)))?.copies.map((name) => controllerIn(name) ?? "") ??
    [];
  const isAround = (id: string): boolean =>
    [...clusters, ...leaving].some(({ entry, facts }) => entry.id === id && facts);
  if (
    copies.some((id) => settings.controllers.includes(id)) ||
    (skipUnreachable && !copies.some(isAround)) ||
    !copies[0]
  )
    return [];
  const hint = "add the new controller and apply, and only then take the old one out.";
  return [
    { message: `only ${copies.join(" and ")} has the placements, and would no longer be a controller`, at, hint },
  ];
}
