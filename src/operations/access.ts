import type { Holder } from "../access/grants.ts";
import { invalid, readLifetime, readName } from "../access/request.ts";
import { GarboardError, hasCode } from "../errors.ts";
import { type Granted, People } from "../reconcile/people.ts";
import type { Options } from "../reconcile/types.ts";
import type { Grant } from "../state/grants.ts";

export type { Grant, Granted };

export interface RevokeOptions extends Options {
  name: string;
  /** A person, under any name. */
  user?: string | undefined;
  /** In place of `user`: a group of the identity provider in `access.oidc`. */
  group?: string | undefined;
}

export interface GrantOptions extends RevokeOptions {
  /** A ClusterRole, such as `view`, `edit` or `cluster-admin`. */
  role: string;
  /** Default: the whole cluster. */
  namespaces?: readonly string[] | undefined;
  /** How long a user's kubeconfig lasts, such as `30m` or `90d`. Default: `8h`. */
  ttl?: string | undefined;
}

export interface RevokeResult {
  cluster: string;
  /** The grants that were in force. */
  revoked: Grant[];
}

function holderIn({ user, group }: RevokeOptions): { user: string } | { group: string } {
  if (user !== undefined && group === undefined) return { user: readName(user, "user") };
  if (group !== undefined && user === undefined) return { group: readName(group, "group") };
  throw invalid("name either a user or a group", "give --user, or for single sign-on, --group.");
}

/** Gives a person a role and a kubeconfig, or a group of the identity provider a role. */
export async function grantAccess(options: GrantOptions): Promise<Granted> {
  const holder = holderIn(options);
  const scope = { role: options.role, namespaces: [...new Set(options.namespaces)] };
  if ("user" in holder) {
    const lifetime = readLifetime(options.ttl ?? "8h");
    return People.open(options, (people) => people.grantUser(holder.user, scope, lifetime));
  }
  if (options.ttl !== undefined) throw invalid("a group's grant lasts until it is revoked", "leave out --ttl.");
  return People.open(options, (people) => people.grantGroup(holder.group, scope));
}

/** The grants that are in force, oldest first, and then the emergency credentials that have not expired. */
export function listAccess(options: Options & { name: string }): Promise<Grant[]> {
  return People.open(options, async ({ grants, api }) => grants.list(await api.client()));
}

/** Ends every grant of a user or a group. For a user, it resolves once an API server refuses them. */
export async function revokeAccess(options: RevokeOptions): Promise<RevokeResult> {
  const holder: Holder = holderIn(options);
  const notYet = (error: unknown): never => {
    if (!(error instanceof GarboardError) || !hasCode(error, "unreachable")) throw error;
    throw new GarboardError("unreachable", `${error.message}, so the cluster still has the bindings`, {
      log: error.log,
      hint: "run this again once one does. A restore also ends them.",
    });
  };
  return People.open(options, async ({ grants, api }) => ({
    cluster: options.name,
    revoked: await grants.revoke(holder, () => api.client().catch(notYet)),
  }));
}
