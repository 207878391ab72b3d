import { pause, retry } from "../engine/retry.ts";
import { GarboardError, messageOf, type Problem } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { formatList } from "../os/format.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Grant, GrantStore, StoredGrant } from "../state/grants.ts";
import type { ClusterRecord } from "../state/state.ts";
import {
  type Binding,
  bindingsOf,
  describeBinding,
  endGrants,
  extendBinding,
  grantIn,
  grantsIn,
  hasExpired,
  type Identity,
  keyOf,
  listBindings,
  newId,
  usersIn,
} from "./bindings.ts";
import { currentIn, following, holdersOf, isAlike, isUsable, withEnded, withGrant } from "./registry.ts";
import { adviseOnScope, checkScope, isInForce, type Rule, rulesOf } from "./request.ts";

export type Terms = Omit<Grant, "id" | "created">;
export type Holder = Pick<Grant, "user" | "group">;

export interface Context {
  record: ClusterRecord;
  keys: ClusterKeys;
  store: GrantStore;
  signal: AbortSignal;
  warn(problem: Problem): void;
}

/** Enough for etcd to elect a leader, or for a request to time out once. */
const API_PATIENCE = 30_000;
/** An API server's authorizer follows the bindings through a watch. */
const RBAC_PATIENCE = 10_000;

/** Kubernetes gives these to everyone who is authenticated. */
const PUBLIC_ROLES = ["system:basic-user", "system:discovery", "system:public-info-viewer"];

export function newGrant(terms: Terms): Grant {
  return { id: newId(), ...terms, created: new Date().toISOString() };
}

/** Makes, lists and revokes one cluster's grants, in the cluster and in the state. */
export class Grants {
  private readonly context: Context;
  private isStoreBroken = false;

  constructor(context: Context) {
    this.context = context;
  }

  async list(api: KubeClient): Promise<Grant[]> {
    const { grants } = await this.survey(api);
    return [...grants, ...(await this.emergencies())];
  }

  /** The same terms again prolong the grant that has them, so that a job which asks every hour leaves one binding. */
  async make(api: KubeClient, terms: Terms): Promise<Grant> {
    const rules = await this.patiently(() => checkScope(api, terms));
    for (const problem of adviseOnScope(terms, rules)) this.context.warn(problem);
    const fresh = newGrant(terms);
    const grant = await this.patiently(async () => {
      const prolonged = await this.prolong(api, terms);
      for (const binding of prolonged ? [] : bindingsOf(fresh)) await api.apply(binding);
      return prolonged ?? fresh;
    });
    await this.note((stored) => withGrant(stored, grant));
    if (!(await this.becomes(true, api, grant, rules))) {
      const hint = "check that the API server's --authorization-mode has RBAC.";
      this.context.warn({ message: "the API server does not honour the grant yet", hint });
    }
    return grant;
  }

  /** The grant with these terms that the state has as current. */
  async known(terms: Terms): Promise<Grant | undefined> {
    return currentIn(await this.stored(), this.context.keys, Date.now()).findLast((one) => isAlike(terms, one));
  }

  /** Resolves to the grants that were in force. The state comes first, so that no restore can bring them back. */
  async revoke(holder: Holder, connect: () => Promise<KubeClient>): Promise<Grant[]> {
    const isTheirs = ({ user, group }: Identity): boolean => user === holder.user && group === holder.group;
    const noted = (await this.stored()).filter((grant) => isTheirs(grant) && !grant.isEmergency);
    await this.note((stored) => withEnded(stored, noted));

    const api = await connect();
    const bindings = await this.patiently(() => listBindings(api));
    const live = grantsIn(bindings);
    const theirs = live.filter(isTheirs);
    const identities = [...noted, ...theirs, ...usersIn(bindings).filter(isTheirs)];
    const others = await this.patiently(async () => endGrants(api, await listBindings(api), identities));
    await this.note((stored) => withEnded(stored, theirs));

    const emergencies = (await this.emergencies()).filter(isTheirs);
    if (identities.length + emergencies.length === 0) throw noSuchHolder(holder, live);
    for (const problem of whatRemains(holder, bindings, others, emergencies)) this.context.warn(problem);
    // A group may have the same rights through bindings that are not garboard's.
    for (const grant of holder.user === undefined ? [] : theirs) await this.checkRefused(api, grant);
    if (!this.isStoreBroken) return theirs.filter(isUsable(this.context.keys, Date.now()));
    throw new GarboardError("bad-state", "access has ended in the cluster, but a restore could bring it back", {
      hint: "run this again once the state can be written.",
    });
  }

  /** A state that cannot be read or written keeps nobody from getting access, or from losing it. */
  async note(change: (stored: StoredGrant[]) => StoredGrant[]): Promise<void> {
    const { store, record, signal } = this.context;
    await store.update(record.id, change, signal).catch((error: unknown) => this.tolerate(error));
  }

  private async stored(): Promise<StoredGrant[]> {
    const { store, record } = this.context;
    return (await store.read(record.id).catch((error: unknown) => this.tolerate(error))) ?? [];
  }

  private tolerate(error: unknown): undefined {
    this.context.signal.throwIfAborted();
    if (this.isStoreBroken) return;
    this.isStoreBroken = true;
    const hint = (error instanceof GarboardError && error.hint) || "a restore ends a grant that the state lacks.";
    this.context.warn({ message: `the state's list of grants is not updated: ${messageOf(error)}`, hint });
  }

  private async emergencies(): Promise<Grant[]> {
    return (await this.stored()).filter((grant) => grant.isEmergency).filter(isUsable(this.context.keys, Date.now()));
  }

  /** Deletes the bindings of grants that have ended, and has the state follow the cluster. */
  private survey(api: KubeClient): Promise<{ grants: Grant[]; bindings: Binding[] }> {
    return this.patiently(async () => {
      const stored = await this.stored();
      const bindings = await listBindings(api);
      const now = Date.now();
      const canBeUsed = isUsable(this.context.keys, now);
      const found = grantsIn(bindings);
      const revoked = stored.filter(({ hasEnded }) => hasEnded);
      const [revokedKeys, storedKeys] = [new Set(revoked.map(keyOf)), new Set(stored.map(keyOf))];
      const grants = found.filter((grant) => canBeUsed(grant) && !revokedKeys.has(keyOf(grant)));
      // A look-alike that has expired must not take the real grant with it.
      const live = new Set(grants.map(keyOf));
      // A CA that this state does not know may be a newer one, so that alone ends only the state's own grants.
      const isOver = (grant: Grant): boolean => hasExpired(grant, now) || storedKeys.has(keyOf(grant));
      await endGrants(api, bindings, [...revoked, ...found.filter((one) => !live.has(keyOf(one)) && isOver(one))]);
      // Until a restore is done, the cluster may have the backup's grants.
      if (!this.context.record.restore) await this.note((latest) => following(latest, stored, grants, now));
      return { grants, bindings };
    });
  }

  /** Undefined if there is no such grant. Only one that the state also has counts: others can write bindings too. */
  private async prolong(api: KubeClient, terms: Terms): Promise<Grant | undefined> {
    const { grants, bindings } = await this.survey(api);
    const known = await this.known(terms);
    const live = known && grants.find((one) => keyOf(one) === keyOf(known) && isAlike(terms, one));
    if (!known || !live) return undefined;
    const { expires } = terms;
    if (expires === undefined || (live.expires ?? "") >= expires) return { ...known, expires };
    for (const binding of bindings) {
      const part = grantIn(binding);
      if (part && keyOf(part) === keyOf(known) && !(await extendBinding(api, binding, expires))) return undefined;
    }
    return { ...known, expires };
  }

  private async checkRefused(api: KubeClient, grant: Grant): Promise<void> {
    const rules = await this.patiently(() => rulesOf(api, grant.role));
    if (await this.becomes(false, api, grant, rules ?? [])) return;
    throw new GarboardError("api", `the bindings are gone, and the API server still lets ${grant.user} in`, {
      hint: "look for another authorizer in its --authorization-mode. `garboard certs rotate-ca` ends every certificate.",
    });
  }

  private async becomes(inForce: boolean, api: KubeClient, grant: Grant, rules: Rule[]): Promise<boolean> {
    for (const end = performance.now() + RBAC_PATIENCE; performance.now() < end; ) {
      if ((await this.patiently(() => isInForce(api, grant, rules))) !== !inForce) return true;
      await pause(100, this.context.signal);
    }
    return false;
  }

  private patiently<T>(action: () => Promise<T>): Promise<T> {
    return retry(action, { signal: this.context.signal, within: API_PATIENCE });
  }
}

function noSuchHolder({ user, group }: Holder, live: Grant[]): GarboardError {
  const hint = live.length > 0 ? `there are grants for ${formatList(holdersOf(live), 20)}.` : "nobody has one.";
  return new GarboardError("not-found", `there is no grant for ${user ?? `the group ${group}`}`, { hint });
}

/** What a person should know after a revocation. `others` are the bindings that the user was taken out of. */
function whatRemains({ user }: Holder, bindings: Binding[], others: Binding[], emergencies: Grant[]): Problem[] {
  const isForAll = ({ roleRef, subjects = [] }: Binding): boolean =>
    !PUBLIC_ROLES.includes(roleRef.name) &&
    subjects.some(({ kind, name }) => kind === "Group" && name === "system:authenticated");
  const open = user === undefined ? [] : bindings.filter(isForAll);
  const named = (list: Binding[]): string => formatList(list.map(describeBinding));
  const last = emergencies
    .flatMap(({ expires }) => expires ?? [])
    .sort()
    .at(-1);
  return [
    others.length > 0 && {
      message: `${user} was also taken out of ${named(others)}`,
      hint: "if they wrote these themselves, look for what else they have made.",
    },
    open.length > 0 && {
      message: `until it expires, the certificate still has what ${named(open)} gives to system:authenticated`,
      hint: "bind that role to named users or groups, unless it is meant for everyone.",
    },
    last !== undefined && {
      message: `${user} has an emergency credential until ${last}, which cannot be revoked`,
      hint: "`garboard certs rotate-ca` ends it sooner.",
    },
  ].filter((problem) => problem !== false);
}
