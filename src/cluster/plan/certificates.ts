import type { Change } from "../../engine/change.ts";
import { after } from "../../engine/step.ts";
import { count, type Problem } from "../../errors.ts";
import { type Pod, podName } from "../../kube/objects.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import { trustBundle } from "../../pki/keys.ts";
import { isControlPlane } from "../../spec/cluster.ts";
import type { ClusterRecord } from "../../state/state.ts";
import { hasHealthyEtcd } from "../observe/membership.ts";
import type { OwnWorld } from "../observe/observe.ts";
import { hasJoined, label } from "../observe/world.ts";
import { installPart } from "../steps/cluster.ts";
import { forgetClientCas, isOwnAddon, isReplaceable, restartClients } from "../steps/pods.ts";
import { guardAsFound } from "./adopted.ts";
import { enrolledNodes } from "./enrolled.ts";
import type { ClusterPlan } from "./intent.ts";
import type { CredentialPolicy } from "./node/certificates.ts";
import { Difference } from "./node/compare.ts";
import { planRunning } from "./node/update.ts";
import { link } from "./order.ts";
import { tellsJoinersRight } from "./system-objects.ts";

// Plans for the commands that change only certificates. They need neither the cluster file nor its image.

type World = Omit<OwnWorld, "client">;

export function guardUnfinished({ cluster, upgrade, restore, deleting, adopting }: ClusterRecord): Problem[] {
  const what =
    (upgrade && "an upgrade") ||
    (restore && "a restore") ||
    (deleting && "the deletion") ||
    (adopting && "the adoption");
  if (!what) return [];
  const hint =
    deleting || adopting
      ? `finish it with \`garboard ${deleting ? "delete" : "adopt"}\`.`
      : "finish it with `garboard apply`, which also renews what is due.";
  return [{ message: `${what} of ${cluster.metadata.name} is unfinished`, hint }];
}

/** A node that misses a stage is cut off by the next. */
export function guardRotation(record: ClusterRecord, { hosts, others, api }: World): Problem[] {
  const ready = new Set(hosts.filter(hasJoined).map(({ name }) => name));
  const ours = new Set([...record.hosts, ...enrolledNodes(api?.nodes, record.hosts)].map(({ name }) => name));
  return [
    ...guardAsFound(record, hosts),
    ...record.hosts
      .filter(({ name, leaving }) => leaving || !ready.has(name))
      .map((host) => ({
        message: `${label(host)}: ${others[host.name]?.failure?.message ?? "it is not a working node"}, and would be cut off by new CAs`,
        hint: "bring it back with apply, or take it out of the file.",
      })),
    ...(api?.nodes ?? [])
      .filter(({ metadata }) => !ours.has(metadata.name))
      .map(({ metadata }) => ({
        message: `garboard did not add the node ${metadata.name}, and cannot give it new CAs`,
        hint: "delete that Node, and join it again afterwards.",
      })),
  ];
}

/** Pure. Brings every node that answers to these keys, and renews what is due. */
export function planCertificates(record: ClusterRecord, policy: CredentialPolicy, { hosts, api }: World): ClusterPlan {
  const { cluster, keys } = policy;
  const isOn = (key: string, part: "kube-proxy" | "coredns"): boolean =>
    api ? api.systemObjects[part] !== undefined : !dig(cluster.kubeadm, "cluster", key, "disabled");
  const has = { kubeProxy: isOn("proxy", "kube-proxy"), dns: isOn("dns", "coredns") };
  const liveNodes = new Map(api?.nodes.map((node) => [node.metadata.name, node]));
  const joined = hosts.filter((host) => hasJoined(host) && !host.leaving);
  const servers = joined
    .filter(isControlPlane)
    .sort((a, b) => Number(hasHealthyEtcd(b.facts)) - Number(hasHealthyEtcd(a.facts)));
  const nodes = joined.map((host) => {
    const live = api && (liveNodes.get(host.name) ?? null);
    const context = { cluster, keys, record, has, live, version: record.kubernetes, pods: [], peers: servers };
    return planRunning(host, undefined, Difference.ofCredentials(policy, host.role, host.facts), context);
  });
  const own = tellsJoinersRight(api, keys)
    ? []
    : [installPart("joining", { cluster, status: record.status, digest: undefined, hosts: servers })];
  const unreachable = record.hosts.map(({ name }) => name).filter((name) => !joined.some((host) => host.name === name));
  return {
    changes: [
      ...nodes.flatMap(({ change }) => change ?? []),
      ...own.map(
        (): Change => ({ action: "change", subject: "cluster", reasons: ["publish its CAs for joining nodes"] }),
      ),
    ],
    steps: link({ cluster, nodes, own, removals: [], api }),
    warnings: unreachable.map((name) => ({
      message: `${name} is left as it is`,
      hint: "`garboard apply` renews what is due there once it is back.",
    })),
    unreachable,
    servers,
    hasNextPass: false,
  };
}

function isRestarted(keepPods: boolean): (pod: Pod) => boolean {
  return (pod) => isReplaceable(pod) && (!keepPods || isOwnAddon(pod));
}

/** Adds what the rotation's stage does beyond the nodes. */
export function withStageSteps(plan: ClusterPlan, { keys }: CredentialPolicy, keepPods: boolean): ClusterPlan {
  const stage = keys.rotation?.stage;
  const restart = restartClients(trustBundle(keys), isRestarted(keepPods));
  // After CAs that had expired were replaced at one stroke, the pods can only come last.
  const extra =
    stage === "clients"
      ? [restart]
      : stage === "drop"
        ? [forgetClientCas(), ...(keys.rotation?.isAbrupt ? [restart] : [])]
        : [];
  const earlier = plan.steps.filter(({ id }) => !/\/(dns|services|finish|pod-network)$|^cluster\/nodes$/.test(id));
  // Another pod network's agent may work only once it has been restarted.
  const steps = plan.steps.map((step) => (step.id.endsWith("/pod-network") ? after(step, ...extra) : step));
  return { ...plan, steps: [...steps, ...extra.map((step) => after(step, ...earlier))] };
}

/** What is left of a rotation, for a person. `clients` are the pods that have the CA mounted. */
export function describeRotation(
  { keys }: CredentialPolicy,
  clients: Pod[],
  keepPods: boolean,
): Pick<ClusterPlan, "changes" | "warnings"> {
  const kept = clients.filter((pod) => !isRestarted(keepPods)(pod));
  const stages = {
    trust: "trust new CAs beside the old ones",
    clients: `restart the ${count(clients.length - kept.length, "pod")} that may have read the old CA, within their disruption budgets`,
    reissue: "reissue every certificate from the new CAs",
    drop: "drop the old CAs: kubeconfigs from before stop working",
  };
  const left = Object.entries(stages).slice(Object.keys(stages).indexOf(keys.rotation?.stage ?? "trust"));
  const effect = "restarts the control plane and the kubelet on one node at a time, in each stage but the pods'";
  const warning = {
    message: `these pods are not restarted: ${formatList(kept.map(podName), 10)}`,
    hint: "one that reads the CA only when it starts loses the API when certificates are reissued. --pause stops before that.",
  };
  return {
    changes: [{ action: "change", subject: "cluster", reasons: left.map(([, text]) => text), effect }],
    warnings: kept.length > 0 && left.length > 2 ? [warning] : [],
  };
}
