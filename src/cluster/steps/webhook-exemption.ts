import type { KubeClient } from "../../kube/client.ts";
import type { Metadata } from "../../kube/objects.ts";
import type { ServiceName } from "../../kube/webhooks.ts";

// Which requests a webhook is not asked about while a restore brings the nodes up, as a match condition in CEL.

const SYSTEM_NAMESPACES = ["kube-system", "kube-public", "kube-node-lease"];
const SYSTEM_USERS = ["system:kube-controller-manager", "system:kube-scheduler"];
const SYSTEM_GROUPS = [
  // These two could delete the webhook anyway.
  "system:masters",
  "kubeadm:cluster-admins",
  "system:nodes",
  "system:bootstrappers",
  "system:serviceaccounts:kube-system",
];

/** What a pod that was admitted needs to start and to be reached. */
const UPKEEP_RESOURCES = ["endpoints", "endpointslices", "events", "leases"];
const UPKEEP_SUBRESOURCES = ["binding", "status", "token"];

type Labels = Record<string, string>;

interface PodTemplate {
  metadata?: { labels?: Labels };
  spec: { serviceAccountName?: string; hostNetwork?: boolean };
}

interface Workload {
  metadata: Metadata;
  spec: { template: PodTemplate };
}

/** Pods without which no webhook can answer. */
export interface NeededPods {
  namespace: string;
  labels: Labels;
  serviceAccounts: string[];
}

async function templatesIn(api: KubeClient, namespace: string): Promise<PodTemplate[]> {
  const lists = ["daemonsets", "deployments", "statefulsets"].map((kind) =>
    api.list<Workload>(`/apis/apps/v1/namespaces/${namespace}/${kind}`),
  );
  return (await Promise.all(lists)).flat().map(({ spec }) => spec.template);
}

function accountOf({ spec }: PodTemplate): string {
  return spec.serviceAccountName || "default";
}

export async function selectorOf(api: KubeClient, { namespace, name }: ServiceName): Promise<Labels | undefined> {
  const service = await api.get<{ spec: { selector?: Labels } }>(`/api/v1/namespaces/${namespace}/services/${name}`);
  return service?.spec.selector;
}

export async function podsBehind(api: KubeClient, service: ServiceName): Promise<NeededPods[]> {
  const labels = await selectorOf(api, service);
  if (!labels) return [];
  const selected = (await templatesIn(api, service.namespace)).filter(({ metadata }) =>
    Object.entries(labels).every(([key, value]) => metadata?.labels?.[key] === value),
  );
  return [{ namespace: service.namespace, labels, serviceAccounts: selected.map(accountOf) }];
}

/** Its agent is a DaemonSet in the hosts' network. So is what that waits for, such as Typha, in the same namespace. */
export async function podNetwork(api: KubeClient): Promise<NeededPods[]> {
  const agents = (await api.list<Workload>("/apis/apps/v1/daemonsets")).filter(
    ({ spec }) => spec.template.spec.hostNetwork,
  );
  const needed: NeededPods[] = [];
  for (const namespace of new Set(agents.flatMap(({ metadata }) => metadata.namespace ?? []))) {
    for (const template of await templatesIn(api, namespace)) {
      const labels = template.metadata?.labels;
      if (labels && template.spec.hostNetwork)
        needed.push({ namespace, labels, serviceAccounts: [accountOf(template)] });
    }
  }
  return needed;
}

const all = (...terms: string[]): string => `(${terms.join(" && ")})`;
const any = (...terms: string[]): string => `(${terms.join(" || ")})`;
const isIn = (value: string, list: string[]): string => `${value} in ${JSON.stringify([...new Set(list)])}`;

function isOneOf({ namespace, labels }: NeededPods): string {
  const matches = Object.entries(labels).map(([key, value]) => {
    const name = JSON.stringify(key);
    return `${name} in object.metadata.labels && object.metadata.labels[${name}] == ${JSON.stringify(value)}`;
  });
  return all(isIn("request.namespace", [namespace]), "has(object.metadata.labels)", ...matches);
}

/** True for the requests that a webhook still judges. */
export function stillJudges(needed: NeededPods[]): string {
  const accounts = needed.flatMap(({ namespace, serviceAccounts }) =>
    serviceAccounts.map((name) => `system:serviceaccount:${namespace}:${name}`),
  );
  const isBySystem = any(
    isIn("request.userInfo.username", SYSTEM_USERS),
    `has(request.userInfo.groups) && request.userInfo.groups.exists(group, ${isIn("group", SYSTEM_GROUPS)})`,
  );
  const isPod = 'request.resource.resource == "pods"';
  const isSystems = any("!has(request.namespace)", isIn("request.namespace", SYSTEM_NAMESPACES));
  const isBesideNeeded = isIn(
    "request.namespace",
    needed.map(({ namespace }) => namespace),
  );
  const isUpkeep = any(
    isIn("request.resource.resource", UPKEEP_RESOURCES),
    all("has(request.subResource)", isIn("request.subResource", UPKEEP_SUBRESOURCES)),
  );
  const isNeededPod = all(isPod, "!has(request.subResource)", any("false", ...needed.map(isOneOf)));
  const isExempt = any(
    // It writes its Service's endpoints, in `default`.
    'request.userInfo.username == "system:apiserver"',
    all(
      isBySystem,
      any(isSystems, all(isPod, 'request.operation == "DELETE"'), all(isBesideNeeded, isUpkeep), isNeededPod),
    ),
    // A webhook stores its certificate as it starts, and a network's agent annotates its Node.
    all(isIn("request.userInfo.username", accounts), any(isSystems, isBesideNeeded), any(`!(${isPod})`, isUpkeep)),
  );
  return `!${isExempt}`;
}
