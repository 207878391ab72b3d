import { userInfo } from "node:os";
import { GarboardError, type Problem, refuse } from "../errors.ts";
import { type KubeClient, parse } from "../kube/client.ts";
import type { KubeObject } from "../kube/objects.ts";
import { formatList } from "../os/format.ts";
import { nearest } from "../spec/explain.ts";
import type { Grant } from "../state/grants.ts";
import { RBAC, subjectOf } from "./bindings.ts";

// Checks of what is asked for: names, a lifetime, a role and namespaces.

export function invalid(message: string, hint: string): GarboardError {
  return new GarboardError("invalid-option", message, { hint });
}

const LONGEST_NAME = 256;

/** Systems differ in how they encode an accent, so a user's name is normalised. A group's must stay the provider's. */
export function readName(written: string, kind: "user" | "group"): string {
  const name = kind === "user" ? written.normalize("NFC") : written;
  // Two names that look the same in a list must be the same.
  const isHidden = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}\u200b\ufeff]|^\s|\s$/u.test(name);
  if (name !== "" && !isHidden && name.length <= LONGEST_NAME) return name;
  throw invalid(
    `this is not a ${kind}'s name`,
    `write up to ${LONGEST_NAME} characters, with no control characters and no space at either end.`,
  );
}

/** Whoever runs this. A container's user may have no name. */
export function ownName(): string {
  try {
    return process.env.SUDO_USER || process.env.USER || userInfo().username;
  } catch {
    return `uid-${process.getuid?.()}`;
  }
}

const UNITS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** In milliseconds. */
export function readLifetime(ttl: string): number {
  const parts = /^(\d{1,6}[smhd]){1,4}$/.test(ttl) ? [...ttl.matchAll(/(\d+)(\D)/g)] : [];
  const total = parts.reduce((sum, [, number, unit = ""]) => sum + Number(number) * (UNITS[unit] ?? 0), 0);
  if (total > 0) return total;
  throw invalid(`${JSON.stringify(ttl.slice(0, 40))} is not a lifetime`, "write one such as 30m, 8h, 1h30m or 90d.");
}

export interface Rule {
  verbs: string[];
  apiGroups?: string[];
  resources?: string[];
  resourceNames?: string[];
}

export type Scope = Pick<Grant, "role" | "namespaces">;

/** Anything else would be read as part of a path. */
function isName(name: string): boolean {
  return /^[^/%]+$/.test(name) && !/^\.\.?$/.test(name);
}

/** Undefined if there is no such ClusterRole. */
export async function rulesOf(api: KubeClient, role: string): Promise<Rule[] | undefined> {
  if (!isName(role)) return undefined;
  const found = await api.get<{ rules: Rule[] | null }>(`${RBAC}/clusterroles/${encodeURIComponent(role)}`);
  return found && (found.rules ?? []);
}

export async function isActive(api: KubeClient, namespace: string): Promise<boolean> {
  if (!isName(namespace)) return false;
  const found = await api.get<{ status: { phase: string } }>(`/api/v1/namespaces/${encodeURIComponent(namespace)}`);
  return found?.status.phase === "Active";
}

/** Refuses a role or a namespace that does not exist. Resolves to the role's rules. */
export async function checkScope(api: KubeClient, { role, namespaces }: Scope): Promise<Rule[]> {
  const missing = async (kind: string, name: string, collection: string): Promise<Problem> => {
    const all = (await api.list<KubeObject>(collection)).map(({ metadata }) => metadata.name);
    if (all.includes(name)) return { message: `the ${kind} ${name} is being deleted`, hint: "name another." };
    const guess = nearest(name, all);
    const usual = all.filter((one) => !one.includes(":"));
    return {
      message: `there is no ${kind} ${JSON.stringify(name.slice(0, 253))}`,
      hint: guess ? `did you mean "${guess}"?` : `make it first, or name one of ${formatList(usual, 10)}.`,
    };
  };
  const rules = await rulesOf(api, role);
  const problems = rules ? [] : [await missing("ClusterRole", role, `${RBAC}/clusterroles`)];
  for (const name of namespaces) {
    if (!(await isActive(api, name))) problems.push(await missing("namespace", name, "/api/v1/namespaces"));
  }
  refuse(problems, "not-found");
  return rules ?? [];
}

function allows(
  { verbs, apiGroups = [], resources = [], resourceNames }: Rule,
  verb: string,
  resource: string,
): boolean {
  const has = (list: string[], item: string): boolean => list.includes(item) || list.includes("*");
  return !resourceNames?.length && has(verbs, verb) && has(apiGroups, "") && has(resources, resource);
}

/** Kubernetes's controllers have their service accounts in kube-system, and some of them may do anything. */
export function adviseOnScope({ role, namespaces }: Scope, rules: Rule[]): Problem[] {
  const may = (verb: string, resource: string): boolean => rules.some((rule) => allows(rule, verb, resource));
  const reachesSystem = namespaces.length === 0 || namespaces.includes("kube-system");
  const escalates = may("create", "pods") || may("create", "serviceaccounts/token") || may("get", "secrets");
  if (!reachesSystem || !escalates || (may("*", "*") && namespaces.length === 0)) return [];
  const message = `${role} in kube-system is enough to become an administrator of the cluster`;
  return [{ message, hint: "name the namespaces that are needed with --namespace." }];
}

/** Whether the API server honours the grant, judged by one thing that the role allows. Undefined if it allows none. */
export async function isInForce(api: KubeClient, grant: Grant, rules: Rule[]): Promise<boolean | undefined> {
  const rule = rules.find(({ resources }) => resources?.length);
  if (!rule) return undefined;
  const [resource, subresource] = rule.resources?.[0]?.split("/") ?? [];
  const resourceAttributes = {
    ...{ verb: rule.verbs[0], group: rule.apiGroups?.[0], resource, subresource },
    ...{ name: rule.resourceNames?.[0], namespace: grant.namespaces.at(-1) },
  };
  const { kind, name } = subjectOf(grant);
  const spec = { resourceAttributes, ...(kind === "User" ? { user: name } : { groups: [name] }) };
  const path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
  const reply = await api.send({ method: "POST", path, body: { spec } });
  return parse<{ status: { allowed: boolean } }>(reply, path).status.allowed;
}
