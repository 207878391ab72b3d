import { dig } from "../os/data.ts";
import { type KubeClient, parse } from "./client.ts";

/** The id of the key that signed a token. Its header is enough. */
export function signerOf(token: string | undefined): string | undefined {
  try {
    const id = dig(JSON.parse(Buffer.from(token?.split(".")[0] ?? "", "base64url").toString()), "kid");
    return typeof id === "string" ? id : undefined;
  } catch {
    return undefined;
  }
}

/** The ids of the keys whose service-account tokens the API server accepts. Undefined if it does not publish them. */
export async function acceptedSigners(api: KubeClient): Promise<string[] | undefined> {
  const path = "/openid/v1/jwks";
  const reply = await api.send({ method: "GET", path });
  return reply.status === 200 ? parse<{ keys: { kid: string }[] }>(reply, path).keys.map(({ kid }) => kid) : undefined;
}
