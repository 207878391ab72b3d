import { GarboardError } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { type Metadata, type NodeObject, nodePath } from "../kube/objects.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";

// What `audit` reads from the API. It reads no Secret.

interface Named {
  metadata: Metadata;
}

export interface Rule {
  verbs: string[];
  apiGroups?: string[];
  resources?: string[];
}

export interface Role extends Named {
  rules?: Rule[] | null;
}

export interface Subject {
  kind: string;
  name: string;
  namespace?: string;
}

export interface Binding extends Named {
  roleRef: { kind: string; name: string };
  subjects?: Subject[] | null;
}

export interface ClusterObjects {
  nodes: NodeObject[];
  namespaces: Named[];
  /** Those of the cluster and of namespaces, together. */
  roles: Role[];
  bindings: Binding[];
  defaultAccounts: (Named & { automountServiceAccountToken?: boolean })[];
  networkPolicies: Named[];
  /** Those outside kube-system. */
  pods: (Named & { spec: Settings })[];
  hasKubeProxy: boolean;
}

const RBAC = "/apis/rbac.authorization.k8s.io/v1";

export async function readObjects(api: KubeClient): Promise<ClusterObjects> {
  const both = async <T>(plural: string): Promise<T[]> =>
    (await Promise.all([api.list<T>(`${RBAC}/cluster${plural}`), api.list<T>(`${RBAC}/${plural}`)])).flat();
  const [nodes, namespaces, roles, bindings, defaultAccounts, networkPolicies, pods, kubeProxy] = await Promise.all([
    api.list<NodeObject>("/api/v1/nodes"),
    api.list<Named>("/api/v1/namespaces"),
    both<Role>("roles"),
    both<Binding>("rolebindings"),
    api.list<Named>("/api/v1/serviceaccounts", { fieldSelector: "metadata.name=default" }),
    api.list<Named>("/apis/networking.k8s.io/v1/networkpolicies"),
    api.list<ClusterObjects["pods"][number]>("/api/v1/pods", { fieldSelector: "metadata.namespace!=kube-system" }),
    api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"),
  ]);
  return { nodes, namespaces, roles, bindings, defaultAccounts, networkPolicies, pods, hasKubeProxy: !!kubeProxy };
}

/** With its flags and drop-ins worked in. Undefined if the kubelet is down, or has its debugging handlers off. */
export async function readKubeletSettings(api: KubeClient, node: string): Promise<Settings | undefined> {
  try {
    return (await api.get<{ kubeletconfig?: Settings }>(`${nodePath(node)}/proxy/configz`))?.kubeletconfig;
  } catch (error) {
    if (error instanceof GarboardError && error.code === "api") return undefined;
    throw error;
  }
}
