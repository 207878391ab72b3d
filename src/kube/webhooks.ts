import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "./client.ts";
import type { Metadata } from "./objects.ts";

// Admission webhooks, and match conditions of garboard's on them. An add-on that is applied again leaves such a
// condition in place, and it is no drift.

export const ADMISSION = "/apis/admissionregistration.k8s.io/v1";
export const MUTATING = `${ADMISSION}/mutatingwebhookconfigurations`;
export const VALIDATING = `${ADMISSION}/validatingwebhookconfigurations`;

export interface MatchCondition {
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

export interface ListedConfiguration {
  /** Of its collection. */
  path: string;
  configuration: WebhookConfiguration;
}

/** The mutating ones, and then the validating ones. */
export async function listConfigurations(api: KubeClient): Promise<ListedConfiguration[]> {
  const lists = [MUTATING, VALIDATING].map(async (path) =>
    (await api.list<WebhookConfiguration>(path)).map((configuration) => ({ path, configuration })),
  );
  return (await Promise.all(lists)).flat();
}

export function failsClosed({ failurePolicy }: Webhook): boolean {
  return failurePolicy !== "Ignore";
}

export function hasCondition({ matchConditions = [] }: Webhook, name: string): boolean {
  return matchConditions.some((condition) => condition.name === name);
}

/** With no `expression`, it loses the condition of that name. */
export function withCondition<T extends { matchConditions?: MatchCondition[] }>(
  subject: T,
  name: string,
  expression: string | undefined,
): T {
  const { matchConditions = [] } = subject;
  if (matchConditions.find((condition) => condition.name === name)?.expression === expression) return subject;
  const others = matchConditions.filter((condition) => condition.name !== name);
  return { ...subject, matchConditions: expression ? [...others, { name, expression }] : others };
}

/** Fails, as a transient conflict, if the configuration has changed since it was read. */
export async function changeWebhooks(
  api: KubeClient,
  path: string,
  { metadata, webhooks: now = [] }: WebhookConfiguration,
  change: (webhook: Webhook) => Webhook,
): Promise<void> {
  const webhooks = now.map(change);
  if (isDeepStrictEqual(webhooks, now)) return;
  await api.patch(`${path}/${metadata.name}`, { metadata: { resourceVersion: metadata.resourceVersion }, webhooks });
}
