import { type LabelSelector, type Labels, matches, type Protocol } from "../../kube/network-policy.ts";

/** All that a policy can say of a pod. */
export interface Endpoint {
  namespace: string;
  /** Undefined for a pod that runs although the API does not list it. */
  labels: Labels | undefined;
  addresses: string[];
  /** Those of its containers that have a name. */
  ports: { name: string; protocol: Protocol; port: number }[];
}

export interface LocalEndpoint extends Endpoint {
  /** The host's end of its veth pair. */
  device?: string | undefined;
}

export function append<K, V>(lists: Map<K, V[]>, key: K, value: V): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}

/** Finds pods by selector, without looking at every pod for every policy. */
export class EndpointIndex {
  readonly all: Endpoint[];
  private readonly byNamespace = new Map<string, Endpoint[]>();
  private readonly byLabel = new Map<string, Map<string, Endpoint[]>>();

  constructor(all: Endpoint[]) {
    this.all = all;
    for (const endpoint of all) append(this.byNamespace, endpoint.namespace, endpoint);
  }

  inNamespace(namespace: string, selector: LabelSelector): Endpoint[] {
    const candidates = this.withLabel(namespace, selector) ?? this.byNamespace.get(namespace) ?? [];
    return candidates.filter(({ labels }) => labels && matches(selector, labels));
  }

  inNamespaces(isChosen: (namespace: string) => boolean, selector: LabelSelector): Endpoint[] {
    return [...this.byNamespace.keys()].filter(isChosen).flatMap((namespace) => this.inNamespace(namespace, selector));
  }

  /** The pods with one label that the selector requires, if it requires any. */
  private withLabel(namespace: string, { matchLabels = {} }: LabelSelector): Endpoint[] | undefined {
    const [key] = Object.keys(matchLabels);
    if (key === undefined) return undefined;
    let byValue = this.byLabel.get(`${namespace} ${key}`);
    if (!byValue) {
      byValue = new Map();
      for (const endpoint of this.byNamespace.get(namespace) ?? []) append(byValue, endpoint.labels?.[key], endpoint);
      this.byLabel.set(`${namespace} ${key}`, byValue);
    }
    return byValue.get(matchLabels[key] ?? "") ?? [];
  }
}
