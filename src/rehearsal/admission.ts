import type { KubeClient } from "../kube/client.ts";
import type { KubeObject, Metadata, Pod } from "../kube/objects.ts";
import {
  ADMISSION,
  changeWebhooks,
  hasCondition,
  listConfigurations,
  type MatchCondition,
  MUTATING,
  type ServiceName,
  VALIDATING,
  type Webhook,
  type WebhookConfiguration,
  withCondition,
} from "../kube/webhooks.ts";
import { isSelected } from "./pods.ts";
import type { WebhookMode } from "./result.ts";
import { STAND_IN } from "./stand-ins.ts";

// Webhooks and admission policies on the twin. One is turned off by a match condition of its own.

/** The name of the twin's own webhook configurations, and of its match condition. */
export const OWN = "zz-garboard-twin";

export const POLICIES = `${ADMISSION}/validatingadmissionpolicies`;
export const API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices";
export const SERVICES = "/api/v1/services";

/** A policy on images would refuse every stand-in. */
const NO_STAND_IN = `!(request.resource.resource == "pods" && request.operation == "CREATE" && has(object.metadata.annotations) && "${STAND_IN}" in object.metadata.annotations)`;

export interface Service {
  metadata: Metadata;
  spec: { selector?: Record<string, string>; clusterIP?: string; ports?: { port: number; protocol: string }[] };
}

export async function listWebhooks(api: KubeClient): Promise<Webhook[]> {
  const listed = await listConfigurations(api);
  return listed.flatMap(({ configuration: { metadata, webhooks = [] } }) => (metadata.name === OWN ? [] : webhooks));
}

export function findService(services: Service[], wanted: ServiceName | undefined): Service | undefined {
  return services.find(({ metadata }) => metadata.namespace === wanted?.namespace && metadata.name === wanted?.name);
}

export function backendsOf<P extends Pick<Pod, "metadata">>(service: Service | undefined, pods: P[]): P[] {
  const selector = service?.spec.selector;
  return selector ? pods.filter((pod) => isSelected(pod, service.metadata.namespace, selector)) : [];
}

export function modeOf(webhook: Webhook, services: Service[]): WebhookMode {
  if (!hasCondition(webhook, OWN)) return "real";
  return findService(services, webhook.clientConfig.service)?.spec.selector ? "stand-in" : "off";
}

/** Turns off the webhooks for which `isOff`, and the others on. */
export async function switchWebhooks(
  api: KubeClient,
  path: string,
  configurations: WebhookConfiguration[],
  isOff: (webhook: Webhook) => boolean,
): Promise<void> {
  for (const one of configurations.filter(({ metadata }) => metadata.name !== OWN)) {
    await changeWebhooks(api, path, one, (webhook) =>
      withCondition(webhook, OWN, isOff(webhook) ? "false" : undefined),
    );
  }
}

export async function switchPolicies(api: KubeClient, policies: KubeObject[], areOff: boolean): Promise<void> {
  for (const { metadata, spec: now } of policies) {
    const spec = withCondition(now as { matchConditions?: MatchCondition[] }, OWN, areOff ? "false" : NO_STAND_IN);
    if (spec === now) continue;
    const change = {
      metadata: { resourceVersion: metadata.resourceVersion },
      spec: { matchConditions: spec.matchConditions },
    };
    await api.patch(`${POLICIES}/${metadata.name}`, change);
  }
}

/** Until the twin's workloads run, nothing may wait for a webhook of theirs. */
export async function suspendAdmission(api: KubeClient): Promise<void> {
  for (const path of [MUTATING, VALIDATING]) await switchWebhooks(api, path, await api.list(path), () => true);
  await switchPolicies(api, await api.list(POLICIES), true);
}
