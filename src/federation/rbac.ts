import type { KubeObject } from "../kube/objects.ts";
import { accountOf, EDITOR, GROUP, MULTICLUSTER, NAMESPACE, splitResource, tokenSecretOf } from "./names.ts";
import type { ClusterSettings, ControllerSettings } from "./settings.ts";

export const RBAC = "rbac.authorization.k8s.io";

const READ = ["get", "list", "watch"];
const EDIT = [...READ, "create", "update", "patch", "delete"];

function rule(verbs: string[], group: string, resources: string[], ...resourceNames: string[]): object {
  return { verbs, apiGroups: [group], resources, ...(resourceNames.length > 0 && { resourceNames }) };
}

/** A role, and its binding to accounts in the federation's namespace. */
function grant(kind: "Role" | "ClusterRole", name: string, accounts: string[], rules: object[]): KubeObject[] {
  const common = { apiVersion: `${RBAC}/v1`, metadata: { name, ...(kind === "Role" && { namespace: NAMESPACE }) } };
  const subjects = accounts.map((account) => ({ kind: "ServiceAccount", name: account, namespace: NAMESPACE }));
  return [
    { ...common, kind, rules },
    { ...common, kind: `${kind}Binding`, roleRef: { apiGroup: RBAC, kind, name }, subjects },
  ];
}

function account(name: string): KubeObject {
  return { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: NAMESPACE } };
}

/** The ServiceAccounts and RBAC that one cluster gives the controllers. */
export function rbacFor(cluster: ClusterSettings, { controllers, resources, sites }: ControllerSettings): KubeObject[] {
  const all = controllers.map(accountOf);
  const everywhere = [
    ...all.map(account),
    ...grant("Role", "leases", all, [rule(["get", "update"], "coordination.k8s.io", ["leases"], "active")]),
    ...grant("ClusterRole", "garboard-federation-nodes", all, [rule(["list", "watch"], "", ["nodes"])]),
    ...all.flatMap((own) =>
      grant("Role", `renew-${own}`, [own], [rule(["create"], "", ["serviceaccounts/token"], own)]),
    ),
  ];
  const asMember = grant("ClusterRole", "garboard-federation-member", all, [
    ...resources.map(splitResource).map(({ group, plural }) => rule(EDIT, group, [plural])),
    rule(["watch"], "discovery.k8s.io", ["endpointslices"]),
    rule(["patch"], MULTICLUSTER, ["serviceexports/status"]),
    // A namespace is pruned only after checking that it holds no unmanaged object.
    rule(["list"], "*", ["*"]),
  ]);
  const tokens = sites.filter((other) => other !== cluster).map(({ id }) => tokenSecretOf(id));
  const asController = [
    account(EDITOR),
    ...grant(
      "Role",
      EDITOR,
      [EDITOR],
      [rule([...EDIT, "deletecollection"], GROUP, ["placements"]), rule(READ, MULTICLUSTER, ["clusterprofiles"])],
    ),
    ...grant("Role", "controllers", all, [
      rule(EDIT, GROUP, ["placements"]),
      rule(["impersonate"], "", ["serviceaccounts"], EDITOR),
      rule(["get"], "", ["namespaces"], NAMESPACE),
    ]),
    ...grant("ClusterRole", "garboard-federation-controller", all, [
      rule(["get"], "apiextensions.k8s.io", ["customresourcedefinitions"], `placements.${GROUP}`),
    ]),
    ...grant(
      "Role",
      "resident",
      [accountOf(cluster.id)],
      [
        rule(["get"], "", ["secrets"], "settings"),
        ...(tokens.length > 0 ? [rule(["get", "patch"], "", ["secrets"], ...tokens)] : []),
        rule(["patch"], GROUP, ["placements/status"]),
        rule(["list"], MULTICLUSTER, ["clusterprofiles"]),
        rule(["patch"], MULTICLUSTER, ["clusterprofiles/status"]),
      ],
    ),
  ];
  return [
    ...everywhere,
    ...(cluster.labels ? asMember : []),
    ...(controllers.includes(cluster.id) ? asController : []),
  ];
}
