import { readFile } from "node:fs/promises";
import { GarboardError, isTransient, messageOf } from "../../errors.ts";
import { KubeClient, parse, type Route, routeTo } from "../../kube/client.ts";
import { ifExists, sha256 } from "../../os/files.ts";
import { hostPort } from "../../spec/addresses.ts";
import { type Access, withheldSecretName } from "../enrolment.ts";

// How a machine talks to the cluster with its bundle's bootstrap token.

/** garboard's folder on a host. */
export const STATE = "/var/lib/garboard";

export const NEW_BUNDLE = "make a new one with `garboard bundle`.";

export function refusal(message: string, hint: string): GarboardError {
  return new GarboardError("refused", `${message}; nothing was changed`, { hint });
}

/** A node also knows of the control planes that came after the bundle was made. */
export async function routesOf({ addresses, port }: Access): Promise<Route[]> {
  const seen = (await ifExists(readFile(`${STATE}/seen-control-planes`, "utf8")))?.match(/\S+/g) ?? [];
  return [...new Set([...addresses, ...seen])].map((address) => routeTo(hostPort(address, port)));
}

/** Refuses a bundle that has expired or was revoked. Resolves to a client with its token, and its withheld files. */
export async function presentToken(
  access: Access,
  signal: AbortSignal,
): Promise<{ api: KubeClient; withheld: Record<string, Buffer> }> {
  const { ca, token, tokenId, expires, port } = access;
  if (Date.parse(expires) <= Date.now())
    throw refusal(`this bundle expired on ${expires.slice(0, 10)} at ${expires.slice(11, 16)} UTC`, NEW_BUNDLE);

  const api = new KubeClient(await routesOf(access), { ca, token: () => token }, signal);
  const path = `/api/v1/namespaces/kube-system/secrets/${withheldSecretName(tokenId)}`;
  const reply = await api.race({ method: "GET", path }).catch((error: unknown) => {
    if (!isTransient(error)) throw error;
    throw refusal(messageOf(error), `open port ${port} on the control planes to this machine, and check its clock.`);
  });
  if ([401, 403, 404].includes(reply.status))
    throw refusal("the cluster no longer takes this bundle: it has expired or was revoked", NEW_BUNDLE);

  const { data = {} } = parse<{ data?: Record<string, string> }>(reply, path);
  const withheld: Record<string, Buffer> = {};
  for (const [name, digest] of Object.entries(access.withheld)) {
    const bytes = Buffer.from(data[name] ?? "", "base64");
    if (sha256(bytes) !== digest) throw refusal(`the cluster has lost this bundle's ${name}`, NEW_BUNDLE);
    withheld[name] = bytes;
  }
  return { api, withheld };
}
