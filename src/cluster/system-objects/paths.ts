import { POLICY_NAMESPACE } from "../../node/network-policy.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { SystemObject } from "../observe/world.ts";

// Where the system objects are in the API.

export const KUBE_SYSTEM = "/api/v1/namespaces/kube-system";
export const SYSTEM_PODS = `${KUBE_SYSTEM}/pods`;
export const RBAC = "/apis/rbac.authorization.k8s.io/v1";
export const BINDINGS = `${RBAC}/clusterrolebindings`;

export const KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
export const KUBE_PROXY_CONFIG = `${KUBE_SYSTEM}/configmaps/kube-proxy`;
export const COREDNS = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
export const DNS_SERVICE = `${KUBE_SYSTEM}/services/kube-dns`;
export const COREFILE = `${KUBE_SYSTEM}/configmaps/coredns`;
export const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
export const KUBEADM_CONFIG = `${KUBE_SYSTEM}/configmaps/kubeadm-config`;
export const KUBELET_CONFIG = `${KUBE_SYSTEM}/configmaps/kubelet-config`;

/** The ConfigMap that holds, for each system object, the digest of the settings it was last installed from. */
export const STAMPS = `${KUBE_SYSTEM}/configmaps/garboard`;

/** With the built-in network, these belong to `access` too. */
export const POLICY_BINDINGS = [
  `${BINDINGS}/garboard:network-policy`,
  `${RBAC}/namespaces/${POLICY_NAMESPACE}/rolebindings/garboard:network-policy`,
];

/** A system object counts as installed only while all of these exist. */
export const OBJECTS: Record<SystemObject, string[]> = {
  access: [
    `${BINDINGS}/garboard:node-watcher`,
    `${BINDINGS}/kubeadm:cluster-admins`,
    `${BINDINGS}/kubeadm:apiserver-kubelet-client`,
  ],
  joining: [`${BINDINGS}/kubeadm:kubelet-bootstrap`, CLUSTER_INFO],
  config: [KUBEADM_CONFIG, KUBELET_CONFIG],
  "kube-proxy": [KUBE_PROXY, KUBE_PROXY_CONFIG],
  coredns: [COREDNS, DNS_SERVICE, COREFILE],
};

export function objectsOf({ spec }: Cluster): typeof OBJECTS {
  return spec.network.plugin === "vxlan" ? { ...OBJECTS, access: [...OBJECTS.access, ...POLICY_BINDINGS] } : OBJECTS;
}
