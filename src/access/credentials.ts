import { base64 } from "../kube/kubeconfig.ts";
import { inspect, issue, type KeyPair } from "../pki/certificates.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { readCaBundle } from "../pki/supplied.ts";
import type { Oidc } from "../spec/access.ts";
import type { Grant } from "../state/grants.ts";
import { subjectOf } from "./bindings.ts";

// The `user` of a kubeconfig.

export type Credential = Record<string, unknown>;

/** The API server lets this group do anything, and does not ask RBAC. */
export const MASTERS = "system:masters";

/** Once every node trusts a new CA, a credential from it outlasts the rotation. */
export function signerOf(keys: ClusterKeys): KeyPair {
  return (keys.rotation?.stage === "clients" && keys.rotation.others?.ca) || keys.ca;
}

/** In whole seconds, as certificates have it, and no later than the CA's. */
export function expiryAfter(lifetime: number, signer: KeyPair): string {
  const end = Math.min(Date.now() + lifetime, inspect(signer.cert)?.expires.getTime() ?? Infinity);
  return new Date(Math.ceil(end / 1000) * 1000).toISOString();
}

export async function certificateFor(grant: Grant, expires: string, signer: KeyPair): Promise<Credential> {
  const subject = grant.isEmergency
    ? { commonName: `garboard-emergency:${grant.user}`, organization: MASTERS }
    : { commonName: subjectOf(grant).name };
  const { cert, key } = await issue(signer, {
    ...subject,
    usage: "client",
    lifetime: Date.parse(expires) - Date.now(),
  });
  return { "client-certificate-data": base64(cert), "client-key-data": base64(key) };
}

const SCOPES_OF_CLAIMS = new Map([
  ["email", "email"],
  ["name", "profile"],
  ["preferred_username", "profile"],
  ["groups", "groups"],
]);

/** Runs kubelogin, kubectl's usual plugin for OpenID Connect. It holds no secret. */
export async function singleSignOn({ issuer, clientId, caFile, scopes, ...claims }: Oidc): Promise<Credential> {
  const usual = [claims.usernameClaim, claims.groupsClaim ?? ""].flatMap((claim) => SCOPES_OF_CLAIMS.get(claim) ?? []);
  const flags = [
    `--oidc-issuer-url=${issuer}`,
    `--oidc-client-id=${clientId}`,
    ...(scopes ?? usual).map((scope) => `--oidc-extra-scope=${scope}`),
    ...(caFile ? [`--certificate-authority-data=${base64(await readCaBundle(caFile))}`] : []),
  ];
  const command = { command: "kubectl", args: ["oidc-login", "get-token", ...flags] };
  return { exec: { apiVersion: "client.authentication.k8s.io/v1", interactiveMode: "IfAvailable", ...command } };
}
