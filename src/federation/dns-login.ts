import { isDeepStrictEqual } from "node:util";
import type { ZoneAccess } from "../dns/open.ts";
import { type Location, type Problem, refuse } from "../errors.ts";

function credentialOf(access: ZoneAccess | undefined): { type: string } | undefined {
  return access && "designate" in access ? access.designate.credential : undefined;
}

/**
 * The controllers and the state get a copy of the login for Designate. A person's password opens all of their projects,
 * and a token soon expires, so neither is handed out. Returns a warning if the controllers have this one already.
 */
export function guardDnsLogin(
  access: ZoneAccess | undefined,
  earlier: ZoneAccess | undefined,
  at: Location,
): Problem[] {
  const credential = credentialOf(access);
  if (!credential || credential.type === "application-credential") return [];
  const hint =
    "make a credential with `openstack application credential create`, put it into clouds.yaml, and name that entry in `dns.designate.cloud`.";
  if (isDeepStrictEqual(credential, credentialOf(earlier))) {
    return [{ message: `the controllers have a copy of your OpenStack ${credential.type}`, hint, at }];
  }
  refuse([{ message: `the controllers would get a copy of your OpenStack ${credential.type}`, hint, at }]);
  return [];
}
