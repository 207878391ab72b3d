import { setTimeout as sleep } from "node:timers/promises";
import { directRouteTo, tunnelTo } from "../cluster/observe/access.ts";
import { retry } from "../engine/retry.ts";
import { GarboardError, hasCode, messageOf } from "../errors.ts";
import { type KubeClient, type Route, routeTo } from "../kube/client.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { hostPort } from "../spec/addresses.ts";
import { runsApiServer } from "../spec/roles.ts";
import { stableEndpoint } from "../spec/status.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";
import type { Session } from "./session.ts";

interface Way {
  route: Route;
  /** What a kubeconfig would name. */
  endpoint: string;
  isDirect: boolean;
}

type Found = Way & { api: KubeClient };

/** With a stable address, a firewall may well drop what goes to a control plane's own. */
const HEAD_START = 1000;

/** For commands that need only the API. It observes no host, and logs in to none if an API server answers directly. */
export class ApiFinder {
  private readonly session: Session;
  private readonly record: ClusterRecord;
  private readonly keys: ClusterKeys;
  private readonly seconds: number;
  private readonly hosts: HostRecord[];
  private readonly stable: string | undefined;
  private found: Promise<Found> | undefined;

  /** `seconds` is how long to wait for an API server. */
  constructor(session: Session, record: ClusterRecord, keys: ClusterKeys, seconds: number) {
    const stable = stableEndpoint(record);
    this.session = session;
    this.record = record;
    this.keys = keys;
    this.seconds = seconds;
    this.hosts = record.hosts.filter(runsApiServer);
    this.stable = stable && hostPort(stable.host, stable.port);
  }

  /** Rejects with the code `unreachable` if no API server is ready. */
  async client(): Promise<KubeClient> {
    return (await this.find()).api;
  }

  /** For a kubeconfig: the stable address if there is one, else that of an API server that is up. */
  async endpoint(): Promise<string> {
    const { cluster, id } = this.record;
    const provider = await this.session.provider(cluster, id);
    // A local cluster's virtual IP lies inside its own network.
    const named = (cluster.spec.api.endpoint ? undefined : await provider.endpoint?.()) ?? this.stable;
    if (named) return named;
    const [first] = this.hosts;
    if (!first) throw new GarboardError("not-found", "the cluster has no control plane yet", { hint: "run apply." });
    const found = await this.find().catch(unlessUnreachable);
    const endpoint = found?.endpoint ?? hostPort(first.publicAddress ?? first.nodeAddress, cluster.spec.api.port);
    if (found?.isDirect) return endpoint;
    const message = `no API server answers this machine directly; the kubeconfig names ${endpoint}`;
    const hint = "use it from the hosts' network, or through a tunnel.";
    this.session.emit({ type: "warning", problem: { message, hint } });
    return endpoint;
  }

  private find(): Promise<Found> {
    this.found ??= retry(() => this.attempt(), { signal: this.session.signal, within: this.seconds * 1000 });
    return this.found;
  }

  private async attempt(): Promise<Found> {
    const { hosts, stable, session } = this;
    const { port } = this.record.cluster.spec.api;
    const way = (route: Route, address: string, isDirect: boolean): Promise<Found> =>
      this.probe({ route, endpoint: hostPort(address, port), isDirect });
    const direct = hosts.flatMap((host) =>
      directRouteTo(host, port).map((route) => way(route, host.publicAddress ?? host.nodeAddress, true)),
    );
    const deadline = stable ? [sleep(HEAD_START, undefined, { ref: false })] : [];
    const found = await Promise.race([Promise.any(direct).catch(() => undefined), ...deadline]);
    if (found) return found;
    session.signal.throwIfAborted();
    return Promise.any([
      ...direct,
      ...hosts.map((host) => way(tunnelTo(host, port, session.pool), host.nodeAddress, false)),
      ...(stable ? [this.probe({ route: routeTo(stable), endpoint: stable, isDirect: true })] : []),
    ]).catch(({ errors }: AggregateError) => {
      const details = { log: errors.map(messageOf).join("\n"), hint: "`garboard status` shows why.", transient: true };
      throw new GarboardError("unreachable", `no API server of ${session.name} answers`, details);
    });
  }

  private async probe(way: Way): Promise<Found> {
    const api = await this.session.client([way.route], this.keys);
    const { status } = await api.send({ method: "GET", path: "/readyz" });
    if (status !== 200) throw new Error(`${way.route.name} is not ready (${status})`);
    return { ...way, api };
  }
}

export function unlessUnreachable(error: unknown): undefined {
  if (!hasCode(error, "unreachable")) throw error;
}
