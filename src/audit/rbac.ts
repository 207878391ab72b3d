import { formatList } from "../os/format.ts";
import type { Binding, ClusterObjects, Role, Rule, Subject } from "./api.ts";
import { advice, advise, type Control, fail, PASS, unjudged, type Verdict } from "./control.ts";

// Section 5.1. A right that everyone has fails. Who else needs it is for a person to say, so its holders are listed.

const EVERYONE = ["system:authenticated", "system:unauthenticated", "system:anonymous", "system:serviceaccounts"];
const RBAC = "rbac.authorization.k8s.io";
const WRITES = ["create", "update", "patch", "delete"];

/** Kubernetes's and kubeadm's own, whose rights the cluster needs. */
function isBuiltIn({ kind, name, namespace }: Subject, { metadata }: Binding): boolean {
  if (kind === "ServiceAccount") return namespace === "kube-system" && metadata.name.startsWith("system:");
  return /^(system:(?!serviceaccount)|kubeadm:|kube-apiserver-kubelet-client$)/.test(name);
}

function nameOf({ metadata }: Role): string {
  return [metadata.namespace ?? [], metadata.name].flat().join("/");
}

function judgeHolders(bindings: Binding[]): Verdict {
  const holders = (isListed: (subject: Subject, binding: Binding) => boolean): string[] =>
    bindings.flatMap((binding) =>
      (binding.subjects ?? [])
        .filter((one) => isListed(one, binding))
        .map(({ name }) => `${name} by ${nameOf(binding)}`),
    );
  const everyone = holders(({ name }) => EVERYONE.includes(name));
  if (everyone.length > 0) return fail(`given to ${formatList(everyone, 10)}`);
  const others = holders((subject, binding) => !isBuiltIn(subject, binding));
  return others.length > 0 ? advise(`given to ${formatList(others, 10)}`) : PASS;
}

function control(id: string, title: string, select: (objects: ClusterObjects) => Binding[]): Control {
  const hint = "delete the bindings that are not needed, or bind a narrower role.";
  return { id, title, hint, on: "cluster", isManual: true, judge: (objects) => judgeHolders(select(objects)) };
}

function right(id: string, what: string, verbs: string[], groups: string[], ...resources: string[]): Control {
  const has = (list: string[] | undefined, wanted: string[]): boolean =>
    list?.some((item) => item === "*" || wanted.includes(item)) ?? false;
  const patterns = resources.flatMap((name) => [name, name.replace(/^.*\//, "*/")]);
  const gives = (rule: Rule): boolean =>
    has(rule.verbs, verbs) && has(rule.apiGroups, groups) && has(rule.resources, patterns);
  return control(id, `Few can ${what}`, ({ roles, bindings }) => {
    const giving = new Set(roles.filter(({ rules }) => rules?.some(gives)).map(nameOf));
    return bindings.filter(({ metadata, roleRef: { kind, name } }) =>
      giving.has(kind === "Role" ? `${metadata.namespace}/${name}` : name),
    );
  });
}

/** Advice, with what was found. */
export function listing(id: string, title: string, hint: string, find: (objects: ClusterObjects) => string[]): Control {
  const judge = (objects: ClusterObjects): Verdict => {
    const found = [...new Set(find(objects))];
    return found.length > 0 ? advise(`not so for ${formatList(found, 10)}`) : PASS;
  };
  return advice({ id, title, on: "cluster", judge }, hint);
}

function hasWildcard({ metadata, rules }: Role): boolean {
  if (metadata.labels?.["kubernetes.io/bootstrapping"]) return false;
  return (rules ?? []).some(({ verbs, apiGroups = [], resources = [] }) =>
    [verbs, apiGroups, resources].flat().includes("*"),
  );
}

function usedDefaultAccounts({ defaultAccounts, bindings }: ClusterObjects): string[] {
  const mounted = defaultAccounts.filter((account) => account.automountServiceAccountToken !== false);
  const bound = bindings.flatMap(({ metadata, subjects }) =>
    (subjects ?? [])
      .filter(({ kind, name }) => kind === "ServiceAccount" && name === "default")
      .map(({ namespace }) => namespace ?? metadata.namespace),
  );
  return [...bound, ...mounted.map(({ metadata }) => metadata.namespace)].map(String);
}

export const RIGHTS: Control[] = [
  control("5.1.1", "Few have the role cluster-admin", ({ bindings }) =>
    bindings.filter(({ roleRef }) => roleRef.kind === "ClusterRole" && roleRef.name === "cluster-admin"),
  ),
  right("5.1.2", "read Secrets", ["get", "list", "watch"], [""], "secrets"),
  listing("5.1.3", "Roles have no wildcards", "name the verbs and resources.", ({ roles }) =>
    roles.filter(hasWildcard).map(nameOf),
  ),
  right("5.1.4", "create pods", ["create"], [""], "pods"),
  listing(
    "5.1.5",
    "A namespace's default account has no rights, and no token in pods",
    "bind no role to it, and give it `automountServiceAccountToken: false`.",
    usedDefaultAccounts,
  ),
  unjudged("5.1.6", "Only pods that call the API have a token", "a pod does not say whether it needs one."),
  unjudged(
    "5.1.7",
    "Nobody is in the group system:masters",
    "the cluster keeps no list of the certificates that its CA has signed.",
  ),
  right(
    "5.1.8",
    "bind, escalate or impersonate",
    ["bind", "escalate", "impersonate"],
    ["", RBAC],
    ...["roles", "clusterroles", "users", "groups", "serviceaccounts"],
  ),
  right("5.1.9", "create PersistentVolumes", ["create"], [""], "persistentvolumes"),
  right("5.1.10", "call kubelets", ["get", "create"], [""], "nodes/proxy"),
  right("5.1.11", "approve certificates", WRITES, ["certificates.k8s.io"], "certificatesigningrequests/approval"),
  right(
    "5.1.12",
    "change admission webhooks",
    WRITES,
    ["admissionregistration.k8s.io"],
    "validatingwebhookconfigurations",
    "mutatingwebhookconfigurations",
  ),
  right("5.1.13", "request service accounts' tokens", ["create"], [""], "serviceaccounts/token"),
];
