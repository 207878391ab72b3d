import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../kube/client.ts";
import type { KubeObject, Metadata, Pod } from "../kube/objects.ts";
import { isSelected } from "./pods.ts";
import type { WebhookMode } from "./result.ts";
import { STAND_IN } from "./stand-ins.ts";

// Webhooks and admission policies on the twin. One is turned off by a match condition of its own: an add-on that is
// applied again leaves that in place, and it is no drift.

/** The name of the twin's own webhook configurations, and of its match condition. */
export const OWN = "zz-garboard-twin";

const BASE = "/apis/admissionregistration.k8s.io/v1";
export const MUTATING = `${BASE}/mutatingwebhookconfigurations`;
export const VALIDATING = `${BASE}/validatingwebhookconfigurations`;
export const POLICIES = `${BASE}/validatingadmissionpolicies`;
export const API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices";
export const SERVICES = "/api/v1/services";

/** A policy on images would refuse every stand-in. */
const NO_STAND_IN = `!(request.resource.resource == "pods" && request.operation == "CREATE" && has(object.metadata.annotations) && "${STAND_IN}" in object.metadata.annotations)`;

interface MatchCondition {
  name: string;
  expression: string;
}

export interface ServiceName {
  namespace: string;
  name: string;
}

export interface Webhook {
  name: string;
  clientConfig: { service?: ServiceName; url?: string; caBundle?: string };
  failurePolicy?: string;
  rules?: { apiGroups: string[]; resources: string[]; operations: string[] }[];
  matchConditions?: MatchCondition[];
  [field: string]: unknown;
}

export interface WebhookConfiguration {
  metadata: Metadata;
  webhooks?: Webhook[];
}

export interface Service {
  metadata: Metadata;
  spec: { selector?: Record<string, string>; clusterIP?: string; ports?: { port: number; protocol: string }[] };
}

export function failsClosed({ failurePolicy }: Webhook): boolean {
  return failurePolicy !== "Ignore";
}

export async function listWebhooks(api: KubeClient): Promise<Webhook[]> {
  const lists = await Promise.all([MUTATING, VALIDATING].map((path) => api.list<WebhookConfiguration>(path)));
  return lists.flat().flatMap(({ metadata, webhooks = [] }) => (metadata.name === OWN ? [] : webhooks));
}

export function findService(services: Service[], wanted: ServiceName | undefined): Service | undefined {
  return services.find(({ metadata }) => metadata.namespace === wanted?.namespace && metadata.name === wanted?.name);
}

export function backendsOf<P extends Pick<Pod, "metadata">>(service: Service | undefined, pods: P[]): P[] {
  const selector = service?.spec.selector;
  return selector ? pods.filter((pod) => isSelected(pod, service.metadata.namespace, selector)) : [];
}

export function modeOf({ matchConditions, clientConfig }: Webhook, services: Service[]): WebhookMode {
  if (!matchConditions?.some(({ name }) => name === OWN)) return "real";
  return findService(services, clientConfig.service)?.spec.selector ? "stand-in" : "off";
}

export function withCondition<T extends { matchConditions?: MatchCondition[] }>(
  subject: T,
  expression: string | undefined,
): T {
  const { matchConditions = [] } = subject;
  if (matchConditions.find(({ name }) => name === OWN)?.expression === expression) return subject;
  const others = matchConditions.filter(({ name }) => name !== OWN);
  return { ...subject, matchConditions: expression ? [...others, { name: OWN, expression }] : others };
}

/** Turns off the webhooks for which `isOff`, and the others on. */
export async function switchWebhooks(
  api: KubeClient,
  path: string,
  configurations: WebhookConfiguration[],
  isOff: (webhook: Webhook) => boolean,
): Promise<void> {
  for (const { metadata, webhooks: now = [] } of configurations.filter(({ metadata }) => metadata.name !== OWN)) {
    const webhooks = now.map((webhook) => withCondition(webhook, isOff(webhook) ? "false" : undefined));
    if (isDeepStrictEqual(webhooks, now)) continue;
    await api.patch(`${path}/${metadata.name}`, { metadata: { resourceVersion: metadata.resourceVersion }, webhooks });
  }
}

export async function switchPolicies(api: KubeClient, policies: KubeObject[], areOff: boolean): Promise<void> {
  for (const { metadata, spec: now } of policies) {
    const spec = withCondition(now as { matchConditions?: MatchCondition[] }, areOff ? "false" : NO_STAND_IN);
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
