import { X509Certificate } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { KeyPair } from "../pki/certificates.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Grant, StoredGrant } from "../state/grants.ts";
import { hasExpired, keyOf } from "./bindings.ts";

// The cluster says who has access now. The state has a copy, which says who still has it after a restore. These are the
// pure functions of that copy.

export function fingerprintOf({ cert }: KeyPair): string {
  return new X509Certificate(cert).fingerprint256.replaceAll(":", "").slice(0, 16).toLowerCase();
}

/** Whether its certificate can still be used: it has not expired, and its CA has not been rotated out. */
export function isUsable(keys: ClusterKeys, now: number): (grant: Grant) => boolean {
  const trusted = [keys.ca, keys.rotation?.others?.ca].flatMap((ca) => (ca ? fingerprintOf(ca) : []));
  return (grant) => !hasExpired(grant, now) && (grant.ca === undefined || trusted.includes(grant.ca));
}

/** Those that should have bindings. */
export function currentIn(stored: StoredGrant[], keys: ClusterKeys, now: number): Grant[] {
  return stored.filter(({ hasEnded, isEmergency }) => !hasEnded && !isEmergency).filter(isUsable(keys, now));
}

/**
 * The state's grants, once they follow what was deleted in the cluster by hand or through another copy of the state.
 * `before` was read before `live`: a grant is bound before it is stored, so one that is being made is left alone.
 */
export function following(latest: StoredGrant[], before: StoredGrant[], live: Grant[], now: number): StoredGrant[] {
  const judged = new Set(before.map(keyOf));
  return latest.flatMap((grant): StoredGrant[] => {
    const found = live.find((one) => keyOf(one) === keyOf(grant) && one.role === grant.role);
    if (!found && hasExpired(grant, now)) return [];
    if (grant.hasEnded || grant.isEmergency || !judged.has(keyOf(grant))) return [grant];
    // Never more than was granted: the grantee may be able to write bindings.
    const namespaces = grant.namespaces.filter((one) => found?.namespaces.includes(one));
    const isGone = grant.namespaces.length > 0 ? namespaces.length === 0 : !isDeepStrictEqual(found?.namespaces, []);
    return [isGone ? { ...grant, hasEnded: true } : { ...grant, namespaces }];
  });
}

/** Adds a grant, or gives it a later expiry. One that has ended stays so. */
export function withGrant(stored: StoredGrant[], grant: Grant): StoredGrant[] {
  const known = stored.find((one) => keyOf(one) === keyOf(grant));
  if (!known) return [...stored, grant];
  const isLater = known.expires !== undefined && grant.expires !== undefined && grant.expires > known.expires;
  return stored.map((one) => (one === known && isLater ? { ...known, expires: grant.expires } : one));
}

export function withEnded(stored: StoredGrant[], ended: Grant[]): StoredGrant[] {
  const keys = new Set(ended.map(keyOf));
  return ended.reduce(withGrant, stored).map((one) => (keys.has(keyOf(one)) ? { ...one, hasEnded: true } : one));
}

/** Whether both give the same holder the same rights, under the same CA. */
export function isAlike(a: Omit<Grant, "id" | "created">, b: Grant): boolean {
  const terms = ({ user, group, role, namespaces, ca }: typeof a) => [user, group, role, namespaces.toSorted(), ca];
  return isDeepStrictEqual(terms(a), terms(b));
}

/** The people and groups, each once. */
export function holdersOf(grants: Grant[]): string[] {
  return [...new Set(grants.map(({ user, group }) => user ?? `the group ${group}`))];
}
