import { listAt } from "../node/flags.ts";
import { dig } from "../os/data.ts";
import { formatList } from "../os/format.ts";
import { LEVELS, type Level } from "../spec/pod-security.ts";
import type { ClusterObjects } from "./api.ts";
import { apiServer } from "./api-server.ts";
import {
  type AuditEvidence,
  advice,
  advise,
  type Control,
  itemsOf,
  lastValue,
  PASS,
  processesOf,
  unjudged,
  type Verdict,
} from "./control.ts";
import { lists } from "./flags.ts";
import { type Process, readSettings } from "./host.ts";
import { listing } from "./rbac.ts";

// Sections 5.2 to 5.6. What workloads may do is the operator's choice, so all of this is advice.

type Pod = ClusterObjects["pods"][number];

function usersNamespaces({ namespaces }: ClusterObjects): ClusterObjects["namespaces"] {
  return namespaces.filter(({ metadata }) => !/^kube-(system|public|node-lease)$/.test(metadata.name));
}

/** For one API server, the level that it enforces in a namespace. */
function enforcer({ flags, texts }: Process): (namespace: ClusterObjects["namespaces"][number]) => unknown {
  const admission = readSettings(texts.get(lastValue(flags, "admission-control-config-file") ?? ""));
  const plugin = listAt(admission, "plugins").find((one) => dig(one, "name") === "PodSecurity");
  const exempt = listAt(plugin, "configuration", "exemptions", "namespaces");
  const isOff = itemsOf(flags, "disable-admission-plugins").includes("PodSecurity");
  return ({ metadata: { name, labels } }) =>
    isOff || exempt.includes(name)
      ? "privileged"
      : (labels?.["pod-security.kubernetes.io/enforce"] ?? dig(plugin, "configuration", "defaults", "enforce"));
}

function refused(id: string, title: string, level: Level): Control {
  const judge = (objects: ClusterObjects, { nodes }: AuditEvidence): Verdict => {
    const servers = nodes.flatMap(({ host }) => processesOf(host, "kube-apiserver")).map(enforcer);
    if (servers.length === 0) return { result: "not-judged", message: "no API server's settings were read" };
    const open = usersNamespaces(objects)
      .filter((one) => servers.some((levelIn) => LEVELS.indexOf(levelIn(one) as Level) < LEVELS.indexOf(level)))
      .map(({ metadata }) => metadata.name);
    return open.length > 0 ? advise(`Pod Security does not enforce ${level} in ${formatList(open, 10)}`) : PASS;
  };
  const hint = `set \`podSecurity: {enforce: ${level}}\`, unless a policy engine of yours sees to it.`;
  return advice({ id, title, on: "cluster", judge }, hint);
}

function podsWhere(isListed: (pod: Pod) => boolean): (objects: ClusterObjects) => string[] {
  return ({ pods }) => pods.filter(isListed).map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
}

function containersOf({ spec }: Pod): unknown[] {
  return [...listAt(spec, "containers"), ...listAt(spec, "initContainers")];
}

function hasSecretVariable(pod: Pod): boolean {
  return containersOf(pod).some(
    (container) =>
      listAt(container, "env").some((one) => dig(one, "valueFrom", "secretKeyRef")) ||
      listAt(container, "envFrom").some((one) => dig(one, "secretRef")),
  );
}

function isUnconfined(pod: Pod): boolean {
  const profile = (owner: unknown): unknown => dig(owner, "securityContext", "seccompProfile", "type");
  return containersOf(pod).some((container) => (profile(container) ?? profile(pod.spec)) === "Unconfined");
}

function withoutPolicy(objects: ClusterObjects): string[] {
  const covered = new Set(objects.networkPolicies.map(({ metadata }) => metadata.namespace));
  return usersNamespaces(objects).flatMap(({ metadata: { name } }) => (covered.has(name) ? [] : name));
}

const DESIGN = "that is a matter of how your applications are made.";

export const WORKLOADS: Control[] = [
  refused("5.2.1", "Every namespace has a policy for pods", "baseline"),
  refused("5.2.2", "Privileged containers are refused", "baseline"),
  refused("5.2.3", "Pods that share the host's processes are refused", "baseline"),
  refused("5.2.4", "Pods that share the host's IPC are refused", "baseline"),
  refused("5.2.5", "Pods on the host's network are refused", "baseline"),
  refused("5.2.6", "Containers that can gain privileges are refused", "restricted"),
  refused("5.2.7", "Containers that run as root are refused", "restricted"),
  refused("5.2.8", "Containers with raw sockets are refused", "restricted"),
  refused("5.2.9", "Containers that keep capabilities are refused", "restricted"),
  refused("5.2.10", "Windows host processes are refused", "baseline"),
  refused("5.2.11", "Pods that mount the host's files are refused", "baseline"),
  refused("5.2.12", "Pods that take the host's ports are refused", "baseline"),
  unjudged("5.3.1", "The pod network enforces NetworkPolicy", "only traffic between pods would show it."),
  listing("5.3.2", "Every namespace has a NetworkPolicy", "start each with one that denies all.", withoutPolicy),
  listing("5.4.1", "Pods get Secrets as files, not variables", "mount them as volumes.", podsWhere(hasSecretVariable)),
  unjudged("5.4.2", "A store for secrets outside the cluster was considered", DESIGN),
  advice(
    apiServer("5.5.1", "A webhook approves pods' images", lists("enable-admission-plugins", "ImagePolicyWebhook")),
    "turn on ImagePolicyWebhook, unless a policy engine of yours sees to it.",
  ),
  unjudged("5.6.1", "Namespaces keep teams and applications apart", DESIGN),
  listing(
    "5.6.2",
    "No pod turns seccomp off",
    "take out `type: Unconfined`. 4.2.14 covers pods that name no profile.",
    podsWhere(isUnconfined),
  ),
  unjudged("5.6.3", "Pods have fitting security contexts", DESIGN),
  listing(
    "5.6.4",
    "No pod runs in the namespace default",
    "give each application a namespace.",
    podsWhere(({ metadata }) => metadata.namespace === "default"),
  ),
];
