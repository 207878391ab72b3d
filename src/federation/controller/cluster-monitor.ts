import { type KubeClient, parse } from "../../kube/client.ts";
import { type Log, Loop, within } from "../../kube/loop.ts";
import { isReady, type KubeObject, type NodeObject } from "../../kube/objects.ts";
import { Watch } from "../../kube/watch.ts";
import type { NodeAddresses } from "../exports.ts";
import { timing } from "../leases.ts";
import type { Candidate } from "../placement.ts";
import type { ClusterSettings } from "../settings.ts";

export interface MonitorOptions {
  signal: AbortSignal;
  log: Log;
  leaseSeconds: number;
  /** Called when a cluster's health or nodes change. */
  onChange(): void;
}

/** Lasts while a cluster answers. Its informers start afresh with the next connection. */
export interface Connection {
  signal: AbortSignal;
  nodes: Watch<NodeAddresses>;
}

/** Tracks the health of one cluster. Standbys run these too, so that a new leader knows it at once. */
export class ClusterMonitor {
  readonly id: string;
  readonly settings: ClusterSettings;
  /** For small requests: its timeout is short. */
  readonly api: KubeClient;
  connection: Connection | undefined;
  version: string | undefined;
  private readonly probe: Loop;
  private readonly options: MonitorOptions;
  private lifetime: AbortController | undefined;
  private lastAnswered = performance.now();
  private isLost = false;
  private checks = 0;
  private lastHealthy = -Infinity;

  constructor(settings: ClusterSettings, api: KubeClient, options: MonitorOptions) {
    const { signal, log, leaseSeconds } = options;
    const { retryPeriod, requestTimeout } = timing(leaseSeconds);
    this.id = settings.id;
    this.settings = settings;
    this.options = options;
    this.api = api.fork(signal, { timeout: requestTimeout });
    this.probe = new Loop({ name: this.id, signal, log, every: retryPeriod }, () => this.check());
  }

  /** Neither reached nor given up on yet. */
  get isUnknown(): boolean {
    return !this.connection && !this.isLost;
  }

  get lastError(): string | undefined {
    return this.connection ? undefined : this.probe.lastError;
  }

  /** A cluster without any node counts as healthy, since it may have an autoscaler. */
  get isHealthy(): boolean {
    const nodes = this.connection?.nodes.values();
    return !!nodes && (nodes.length === 0 || nodes.some((node) => node.isReady));
  }

  candidate(): Candidate {
    if (this.isHealthy) this.lastHealthy = performance.now();
    const unhealthyFor = this.isHealthy ? undefined : (performance.now() - this.lastHealthy) / 1000;
    return { id: this.id, labels: this.settings.labels ?? {}, unhealthyFor };
  }

  private async check(): Promise<void> {
    const { signal, onChange, leaseSeconds } = this.options;
    const asked = performance.now();
    try {
      const reply = await this.api.race({ method: "GET", path: "/readyz" });
      if (reply.status !== 200) parse(reply, "/readyz");
      this.lastAnswered = performance.now();
      if (!this.connection || this.checks++ % 30 === 0) {
        this.version = (await this.api.get<{ gitVersion: string }>("/version"))?.gitVersion;
      }
      if (this.connection) return;
      this.lifetime = within(signal);
      const api = this.api.fork(this.lifetime.signal);
      const nodes = new Watch(api, "/api/v1/nodes", this.lifetime.signal, { keep: toNodeAddresses, onChange });
      this.connection = { signal: this.lifetime.signal, nodes };
      onChange();
    } catch (error) {
      // One failure is not enough: this process may have been paused.
      const hasFailedBefore = this.probe.lastError !== undefined;
      if (hasFailedBefore && asked - this.lastAnswered > timing(leaseSeconds).staleAfter / 2) {
        this.lifetime?.abort(error);
        Object.assign(this, { connection: undefined, isLost: true });
        onChange();
      }
      throw error;
    } finally {
      this.candidate();
    }
  }
}

function toNodeAddresses(object: KubeObject): NodeAddresses {
  const node = object as unknown as NodeObject;
  const of = (type: string): string[] =>
    node.status.addresses?.filter((one) => one.type === type).map(({ address }) => address) ?? [];
  const addresses = of("ExternalIP").length > 0 ? of("ExternalIP") : of("InternalIP");
  return { name: node.metadata.name, isReady: isReady(node), addresses };
}
