import { isMovable } from "../cluster/steps/evict.ts";
import { count, type Problem } from "../errors.ts";
import { matches } from "../kube/network-policy.ts";
import { isLive, isReady, podName } from "../kube/objects.ts";
import { failsClosed, type Webhook } from "../kube/webhooks.ts";
import { groupBy } from "../os/data.ts";
import { formatList } from "../os/format.ts";
import { backendsOf, findService } from "./admission.ts";
import type { Budget, DrainObjects } from "./objects.ts";
import { isBroken, type WholePod } from "./pods.ts";
import type { RehearsalFault } from "./result.ts";

// What stands in the way of draining some nodes. It is pure, and so covers the nodes that the twin leaves out.

export type DrainFault = RehearsalFault & { subject: string };

function nameOf({ metadata }: Budget): string {
  return `${metadata.namespace}/${metadata.name}`;
}

function nodesOf(pods: WholePod[]): string {
  return formatList([...new Set(pods.map(({ spec }) => spec.nodeName ?? ""))].sort());
}

/** The budgets that would refuse an eviction even once every pod that is starting is ready. */
export function blockingBudgets(
  { pods, budgets }: DrainObjects,
  drained: ReadonlySet<string>,
  now: number,
): DrainFault[] {
  const byNamespace = groupBy(pods.filter(isLive), ({ metadata }) => metadata.namespace);
  const faults: DrainFault[] = [];
  const covering = new Map<WholePod, Budget>();
  for (const budget of budgets) {
    const { selector } = budget.spec;
    const covered = (byNamespace.get(budget.metadata.namespace) ?? []).filter(
      (pod) => selector && matches(selector, pod.metadata.labels ?? {}),
    );
    const evicted = covered.filter((pod) => isMovable(pod) && isReady(pod) && drained.has(pod.spec.nodeName ?? ""));
    const [subject, shared] = [nameOf(budget), evicted.find((pod) => covering.has(pod))];
    const healthy = covered.filter((pod) => !isBroken(pod, now)).length;
    const { desiredHealthy = 0, expectedPods = 0 } = budget.status ?? {};
    if (shared) {
      const message = `the budgets ${nameOf(covering.get(shared) ?? budget)} and ${subject} both cover ${podName(shared)}, which blocks the drain of ${nodesOf(evicted)}`;
      faults.push({
        kind: "budget",
        subject,
        message,
        hint: "Kubernetes evicts no pod that has two budgets. Keep one.",
      });
    } else if (evicted.length > 0 && (healthy <= desiredHealthy || expectedPods === 0)) {
      const why =
        expectedPods === 0
          ? "Kubernetes cannot count its pods"
          : `it needs ${count(desiredHealthy, "ready pod")}, and has ${healthy}`;
      const hint =
        healthy < expectedPods
          ? "mend its pods that are not ready, or relax it."
          : "add a replica, or relax the budget.";
      faults.push({
        kind: "budget",
        subject,
        message: `the budget ${subject} blocks the drain of ${nodesOf(evicted)}: ${why}`,
        hint,
      });
    }
    for (const pod of evicted) covering.set(pod, budget);
  }
  return faults;
}

/** The writes without which no pod moves, and no node or control plane comes back. */
const NEEDED = [
  ...["pods", "pods/eviction", "pods/binding"].map((resource) => ["", resource, "CREATE"]),
  ...["nodes", "nodes/status", "pods/status"].map((resource) => ["", resource, "UPDATE"]),
  ["", "pods", "DELETE"],
  ["coordination.k8s.io", "leases", "UPDATE"],
];

function guardsDrains({ rules = [] }: Webhook): boolean {
  const has = (list: string[], wanted = ""): boolean => list.includes("*") || list.includes(wanted);
  const takes = (pattern: string, resource = ""): boolean => {
    const [[kind, part = ""], [wantedKind, wantedPart = ""]] = [pattern.split("/"), resource.split("/")];
    return (kind === "*" || kind === wantedKind) && (part === "*" || part === wantedPart);
  };
  return rules.some(({ apiGroups, resources, operations }) =>
    NEEDED.some(
      ([group, resource, operation]) =>
        has(apiGroups, group) && has(operations, operation) && resources.some((one) => takes(one, resource)),
    ),
  );
}

/** The webhooks that fail closed, and whose only ready pod is to be evicted. Those that judge no pod or node are warnings. */
export function exposedWebhooks(
  { pods, services, webhooks }: DrainObjects,
  drained: ReadonlySet<string>,
): { faults: DrainFault[]; warnings: Problem[] } {
  const [faults, warnings] = [new Map<string, DrainFault>(), new Map<string, Problem>()];
  for (const webhook of webhooks.filter(failsClosed)) {
    const service = findService(services, webhook.clientConfig.service);
    const [only, ...others] = backendsOf(service, pods).filter((pod) => isLive(pod) && isReady(pod));
    if (!only || others.length > 0 || !isMovable(only) || !drained.has(only.spec.nodeName ?? "")) continue;
    const { name } = webhook;
    const start = `the webhook ${name} fails closed, and its only pod, ${podName(only)}, is evicted from ${only.spec.nodeName}`;
    const hint = "give it a second replica on another node, or `failurePolicy: Ignore`.";
    if (guardsDrains(webhook))
      faults.set(name, {
        kind: "webhook",
        subject: name,
        message: `${start}: the pods and nodes that it judges are locked out`,
        hint,
      });
    else
      warnings.set(podName(only), { message: `${start}: what it judges cannot be written until that is back`, hint });
  }
  return { faults: [...faults.values()], warnings: [...warnings.values()] };
}
