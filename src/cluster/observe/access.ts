import { connect } from "node:net";
import type { SshPool } from "../../host/ssh.ts";
import { contextFor, KubeClient, type Limits, type Route } from "../../kube/client.ts";
import { DAY, issue, type KeyPair } from "../../pki/certificates.ts";
import { type ClusterKeys, trustBundle } from "../../pki/keys.ts";
import type { HostRecord } from "../../state/state.ts";

/** Through SSH, which needs no open port and works behind jump hosts. */
export function tunnelTo(host: HostRecord, port: number, pool: SshPool): Route {
  return { name: `${host.name} over SSH`, open: () => pool.to(host.target).tunnel(host.nodeAddress, port) };
}

/** For hosts whose sshd forbids forwarding, and for people, who have no tunnel. */
export function directRouteTo(host: HostRecord, port: number): Route[] {
  const { publicAddress } = host;
  return publicAddress ? [{ name: `${host.name} directly`, open: async () => connect(port, publicAddress) }] : [];
}

const identities = new WeakMap<KeyPair, { pair: Promise<KeyPair>; until: number }>();

/** It lives only in this process, and does not rely on RBAC, which it may have to repair. */
function identityFrom(ca: KeyPair): Promise<KeyPair> {
  const known = identities.get(ca);
  if (known && known.until > Date.now()) return known.pair;
  const pair = issue(ca, { commonName: "garboard", organization: "system:masters", usage: "client", lifetime: DAY });
  identities.set(ca, { pair, until: Date.now() + DAY / 24 });
  return pair;
}

export async function clientFor(
  routes: Route[],
  keys: ClusterKeys,
  signal: AbortSignal,
  limits: Limits = {},
): Promise<KubeClient> {
  const credentials = { ca: trustBundle(keys), ...(await identityFrom(keys.ca)) };
  // For its first context, Node parses every root certificate that it has.
  contextFor(credentials);
  return new KubeClient(routes, credentials, signal, limits);
}
