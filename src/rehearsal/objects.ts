import type { KubeClient } from "../kube/client.ts";
import type { LabelSelector } from "../kube/network-policy.ts";
import { controllerOf, isLive, type Metadata } from "../kube/objects.ts";
import type { ServiceName, Webhook } from "../kube/webhooks.ts";
import { dig } from "../os/data.ts";
import { API_SERVICES, backendsOf, findService, listWebhooks, SERVICES, type Service } from "./admission.ts";
import { isOwnedBy, type WholePod, workloadOf } from "./pods.ts";

export interface Budget {
  metadata: Metadata;
  spec: { selector?: LabelSelector };
  status?: { desiredHealthy: number; expectedPods: number };
}

/** The objects that decide what a drain does. */
export interface DrainObjects {
  pods: WholePod[];
  services: Service[];
  webhooks: Webhook[];
  budgets: Budget[];
}

export async function readDrainObjects(api: KubeClient): Promise<DrainObjects> {
  const [pods, services, webhooks, budgets] = await Promise.all([
    api.list<WholePod>("/api/v1/pods"),
    api.list<Service>(SERVICES),
    listWebhooks(api),
    api.list<Budget>("/apis/policy/v1/poddisruptionbudgets"),
  ]);
  return { pods, services, webhooks, budgets };
}

/** The workloads that others depend on: the system's, webhooks, aggregated APIs, and operators, which have cluster-wide rights. */
export async function vitalWorkloads(api: KubeClient, { pods, services, webhooks }: DrainObjects): Promise<string[]> {
  type Binding = { subjects?: (ServiceName & { kind: string })[] };
  const [apiServices, bindings] = await Promise.all([
    api.list(API_SERVICES),
    api.list<Binding>("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"),
  ]);
  const called = [
    ...webhooks.map(({ clientConfig }) => clientConfig.service),
    ...apiServices.map((one) => dig(one, "spec", "service") as ServiceName | undefined),
  ];
  const backends = new Set(called.flatMap((name) => backendsOf(findService(services, name), pods)));
  const operators = new Set(
    bindings.flatMap(({ subjects = [] }) => subjects).map(({ namespace, name }) => `${namespace}/${name}`),
  );
  const isVital = (pod: WholePod): boolean =>
    pod.metadata.namespace === "kube-system" ||
    backends.has(pod) ||
    operators.has(`${pod.metadata.namespace}/${pod.spec.serviceAccountName}`);
  const movable = pods.filter((pod) => isLive(pod) && controllerOf(pod) && !isOwnedBy(pod, "DaemonSet"));
  return [...new Set(movable.filter(isVital).map(workloadOf))];
}
