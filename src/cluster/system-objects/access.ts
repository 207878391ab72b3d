import type { KubeObject } from "../../kube/objects.ts";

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

/** The RBAC objects that garboard applies itself. Those named `kubeadm:` are as kubeadm would make them. */
export function accessObjects(): KubeObject[] {
  const rules = [{ apiGroups: [""], resources: ["nodes"], verbs: ["list", "watch"] }];
  return [
    { apiVersion, kind: "ClusterRole", metadata: { name: "garboard:node-watcher" }, rules },
    binding("garboard:node-watcher", "garboard:node-watcher", "Group", "system:nodes"),
    binding("kubeadm:cluster-admins", "cluster-admin", "Group", "kubeadm:cluster-admins"),
    // Newer kubeadm releases issue the API server's kubelet client certificate without an admin group. Without this
    // binding, logs, exec and port-forward would break at the first renewal after an upgrade to such a release.
    binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", "User", "kube-apiserver-kubelet-client"),
  ];
}
