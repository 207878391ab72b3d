import { invalid, ownName, readLifetime, readName } from "../access/request.ts";
import { defaultKubeconfigPath, type Kubeconfig, mergeKubeconfig } from "../kube/kubeconfig.ts";
import { DAY } from "../pki/certificates.ts";
import { People } from "../reconcile/people.ts";
import type { Options } from "../reconcile/types.ts";

export interface KubeconfigOptions extends Options {
  name: string;
  /** Merge it into this file, or with `true` into the one that kubectl uses. */
  merge?: string | boolean | undefined;
  /** How many days the credential lasts. Default: 365. */
  days?: number | undefined;
}

export interface ClusterKubeconfigOptions extends KubeconfigOptions {
  /** Whose grant it is. Default: the login name. */
  user?: string | undefined;
  /** In place of `days`: a lifetime such as `8h`. */
  ttl?: string | undefined;
  /** A credential that needs neither an API server nor RBAC, and cannot be revoked. It lasts an hour, or up to a day. */
  emergency?: boolean | undefined;
  /** No credential: kubectl signs in through `access.oidc`. */
  oidc?: boolean | undefined;
}

export interface KubeconfigResult {
  config: Kubeconfig;
  merged?: { file: string; context: string };
}

/** Grants `cluster-admin`. The kubeconfig has the stable address if there is one, else that of an API server that is up. */
export async function kubeconfig(options: ClusterKubeconfigOptions): Promise<KubeconfigResult> {
  return mergeIfAsked(await (options.oidc ? forSingleSignOn(options) : forAdministrator(options)), options);
}

function forSingleSignOn(options: ClusterKubeconfigOptions): Promise<Kubeconfig> {
  const { emergency, user, days, ttl } = options;
  if (emergency || (user ?? days ?? ttl) !== undefined) {
    throw invalid("with --oidc, the provider gives the credential", "leave out --user, --days, --ttl and --emergency.");
  }
  return People.open({ ...options, wait: 0 }, (people) => people.singleSignOn());
}

async function forAdministrator(options: ClusterKubeconfigOptions): Promise<Kubeconfig> {
  const user = options.user === undefined ? ownName().normalize("NFC") : readName(options.user, "user");
  const lifetime = lifetimeIn(options);
  if (!options.emergency) {
    const scope = { role: "cluster-admin", namespaces: [] };
    return (await People.open(options, (people) => people.grantUser(user, scope, lifetime ?? 365 * DAY))).config;
  }
  if (lifetime !== undefined && lifetime > DAY) {
    throw invalid("an emergency credential lasts a day at most", "ask for less, or leave out --emergency.");
  }
  return (await People.open({ ...options, wait: 0 }, (people) => people.emergency(user, lifetime ?? DAY / 24))).config;
}

function lifetimeIn({ days, ttl }: ClusterKubeconfigOptions): number | undefined {
  if (days === undefined) return ttl === undefined ? undefined : readLifetime(ttl);
  if (ttl !== undefined) throw invalid("--days and --ttl both give the lifetime", "leave out one of them.");
  if (days > 0) return days * DAY;
  throw invalid(`a credential cannot last ${days} days`, "give 1 or more, or a shorter time with --ttl.");
}

export async function mergeIfAsked(config: Kubeconfig, { merge }: KubeconfigOptions): Promise<KubeconfigResult> {
  if (!merge) return { config };
  const file = merge === true ? defaultKubeconfigPath() : merge;
  return { config, merged: { file, context: await mergeKubeconfig(file, config) } };
}
