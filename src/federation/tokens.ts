import { type KubeClient, parse } from "../kube/client.ts";
import { dig } from "../os/data.ts";
import { accountOf, CORE } from "./names.ts";

/** A new token for a controller's account in the cluster behind `api`. */
export async function requestToken(api: KubeClient, controller: string, expirationSeconds: number): Promise<string> {
  const path = `${CORE}/serviceaccounts/${accountOf(controller)}/token`;
  const reply = await api.send({ method: "POST", path, body: { spec: { expirationSeconds } } });
  return parse<{ status: { token: string } }>(reply, path).status.token;
}

/** What a ServiceAccount's token says of itself. One that cannot be read has expired. */
export function claimsOf(token: string | undefined): { expires: number; account: unknown } {
  try {
    const claims: unknown = JSON.parse(Buffer.from(token?.split(".")[1] ?? "", "base64url").toString());
    return {
      expires: Number(dig(claims, "exp") ?? 0) * 1000,
      account: dig(claims, "kubernetes.io", "serviceaccount", "uid"),
    };
  } catch {
    return { expires: 0, account: undefined };
  }
}
