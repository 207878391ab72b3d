import type { KubeObject } from "../../kube/objects.ts";
import { POLICY_NAMESPACE } from "../../node/network-policy.ts";
import type { Cluster } from "../../spec/cluster.ts";

const apiGroup = "rbac.authorization.k8s.io";
const apiVersion = `${apiGroup}/v1`;

function binding(name: string, role: string, kind: "User" | "Group", subject: string): KubeObject {
  return {
    apiVersion,
    kind: "ClusterRoleBinding",
    metadata: { name },
    roleRef: { apiGroup, kind: "ClusterRole", name: role },
    subjects: [{ apiGroup, kind, name: subject }],
  };
}

/** What a node needs to enforce NetworkPolicy. Of other nodes' pods it reads only what the control planes publish. */
function policyAccess(): KubeObject[] {
  const name = "garboard:network-policy";
  const reads = (group: string, resource: string) => ({
    apiGroups: [group],
    resources: [resource],
    verbs: ["list", "watch"],
  });
  const rules = [reads("networking.k8s.io", "networkpolicies"), reads("", "namespaces")];
  const toNodes = binding(name, name, "Group", "system:nodes");
  const metadata = { name, namespace: POLICY_NAMESPACE };
  return [
    { apiVersion, kind: "ClusterRole", metadata: { name }, rules },
    toNodes,
    { apiVersion: "v1", kind: "Namespace", metadata: { name: POLICY_NAMESPACE } },
    { apiVersion, kind: "Role", metadata, rules: [reads("", "configmaps")] },
    { ...toNodes, kind: "RoleBinding", metadata, roleRef: { apiGroup, kind: "Role", name } },
  ];
}

/** The RBAC objects that garboard applies itself. Those named `kubeadm:` are as kubeadm would make them. */
export function accessObjects(cluster: Cluster): KubeObject[] {
  const rules = [{ apiGroups: [""], resources: ["nodes"], verbs: ["list", "watch"] }];
  return [
    { apiVersion, kind: "ClusterRole", metadata: { name: "garboard:node-watcher" }, rules },
    binding("garboard:node-watcher", "garboard:node-watcher", "Group", "system:nodes"),
    binding("kubeadm:cluster-admins", "cluster-admin", "Group", "kubeadm:cluster-admins"),
    // Newer kubeadm releases issue the API server's kubelet client certificate without an admin group. Without this
    // binding, logs, exec and port-forward would break at the first renewal after an upgrade to such a release.
    binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", "User", "kube-apiserver-kubelet-client"),
    ...(cluster.spec.network.plugin === "vxlan" ? policyAccess() : []),
  ];
}
