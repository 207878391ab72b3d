// NetworkPolicy of networking.k8s.io/v1, as the API returns it: with its defaults filled in.

export type Labels = Record<string, string>;
export type Protocol = "TCP" | "UDP" | "SCTP";

export interface LabelSelector {
  matchLabels?: Labels;
  matchExpressions?: { key: string; operator: "In" | "NotIn" | "Exists" | "DoesNotExist"; values?: string[] }[];
}

export interface IpBlock {
  cidr: string;
  except?: string[];
}

export interface PolicyPeer {
  podSelector?: LabelSelector;
  namespaceSelector?: LabelSelector;
  ipBlock?: IpBlock;
}

export interface PolicyPort {
  protocol: Protocol;
  port?: number | string;
  endPort?: number;
}

export interface NetworkPolicy {
  metadata: { name: string; namespace: string; resourceVersion: string };
  spec: {
    podSelector?: LabelSelector;
    policyTypes: ("Ingress" | "Egress")[];
    ingress?: { from?: PolicyPeer[]; ports?: PolicyPort[] }[];
    egress?: { to?: PolicyPeer[]; ports?: PolicyPort[] }[];
  };
}

export function policiesPath(namespace?: string): string {
  return `/apis/networking.k8s.io/v1${namespace ? `/namespaces/${encodeURIComponent(namespace)}` : ""}/networkpolicies`;
}

export function matches({ matchLabels = {}, matchExpressions = [] }: LabelSelector, labels: Labels): boolean {
  for (const key in matchLabels) if (labels[key] !== matchLabels[key]) return false;
  return matchExpressions.every(({ key, operator, values }) => {
    const isFound = Object.hasOwn(labels, key) && (!values?.length || values.includes(labels[key] ?? ""));
    return isFound === (operator === "In" || operator === "Exists");
  });
}
