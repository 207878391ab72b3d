import { directRouteTo, tunnelTo } from "../cluster/observe/access.ts";
import { GarboardError } from "../errors.ts";
import { base64, defaultKubeconfigPath, type Kubeconfig, kubeconfigFor, mergeKubeconfig } from "../kube/kubeconfig.ts";
import { DAY, issue } from "../pki/certificates.ts";
import { type ClusterKeys, trustBundle } from "../pki/keys.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { hostPort } from "../spec/addresses.ts";
import { runsApiServer } from "../spec/roles.ts";
import { stableEndpoint } from "../spec/status.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

export interface KubeconfigOptions extends Options {
  name: string;
  /** Merge it into this file, or with `true` into the one that kubectl uses. */
  merge?: string | boolean | undefined;
  /** How many days the credential lasts. Default: 365. */
  days?: number | undefined;
}

export interface KubeconfigResult {
  config: Kubeconfig;
  merged?: { file: string; context: string };
}

/** A new admin credential, with the stable address if there is one, else that of an API server that is up. */
export function kubeconfig(options: KubeconfigOptions): Promise<KubeconfigResult> {
  return Session.open(options.name, { name: "kubeconfig" }, options, async (session) => {
    const record = await session.existingRecord();
    const keys = await session.state.keys();
    const provider = await session.provider(record.cluster, record.id);
    const stable = stableEndpoint(record);
    // A local cluster's virtual IP lies inside its own network.
    const published = record.cluster.spec.api.endpoint ? undefined : provider.endpoint?.();
    const server = await (published ??
      (stable ? hostPort(stable.host, stable.port) : liveEndpoint(session, record, keys)));
    // Once every node trusts a new CA, a credential from it outlasts the rotation.
    const signer = (keys.rotation?.stage === "clients" && keys.rotation.others?.ca) || keys.ca;
    const { cert, key } = await issue(signer, {
      commonName: "kubernetes-admin",
      // Unlike system:masters, this group has its rights through a binding that can be taken away.
      organization: "kubeadm:cluster-admins",
      usage: "client",
      lifetime: (options.days ?? 365) * DAY,
    });
    const user = { "client-certificate-data": base64(cert), "client-key-data": base64(key) };
    return mergeIfAsked(kubeconfigFor(options.name, `https://${server}`, trustBundle(keys), user), options);
  });
}

export async function mergeIfAsked(config: Kubeconfig, { merge }: KubeconfigOptions): Promise<KubeconfigResult> {
  if (!merge) return { config };
  const file = merge === true ? defaultKubeconfigPath() : merge;
  return { config, merged: { file, context: await mergeKubeconfig(file, config) } };
}

async function liveEndpoint(session: Session, record: ClusterRecord, keys: ClusterKeys): Promise<string> {
  const { port } = record.cluster.spec.api;
  const controlPlanes = record.hosts.filter(runsApiServer);
  const probe = async (host: HostRecord, direct: boolean): Promise<string> => {
    const api = await session.client(direct ? directRouteTo(host, port) : [tunnelTo(host, port, session.pool)], keys);
    if ((await api.send({ method: "GET", path: "/readyz" })).status !== 200) throw new Error("not ready");
    return hostPort((direct && host.publicAddress) || host.nodeAddress, port);
  };
  const first = (direct: boolean): Promise<string | undefined> =>
    Promise.any(controlPlanes.map((host) => probe(host, direct))).catch(() => undefined);

  const reached = await first(true);
  if (reached) return reached;
  const endpoint =
    (await first(false)) ??
    (controlPlanes[0] && hostPort(controlPlanes[0].publicAddress ?? controlPlanes[0].nodeAddress, port));
  session.signal.throwIfAborted();
  if (!endpoint) throw new GarboardError("not-found", "the cluster has no control plane yet", { hint: "run apply." });
  const message = `no API server answers this machine directly; the kubeconfig names ${endpoint}`;
  session.emit({ type: "warning", problem: { message, hint: "use it from the hosts' network, or through a tunnel." } });
  return endpoint;
}
