import { type KubeClient, parse } from "../../kube/client.ts";
import { type Log, Loop, within } from "../../kube/loop.ts";
import { isReady, type KubeObject, type NodeObject } from "../../kube/objects.ts";
import { Watch } from "../../kube/watch.ts";
import type { NodeSight } from "../exports.ts";
import type { Candidate } from "../placement.ts";
import type { SiteSettings } from "../settings.ts";

export interface Surroundings {
  signal: AbortSignal;
  log: Log;
  leaseSeconds: number;
  /** Called when a site's health or nodes change. */
  onChange(): void;
}

/** Lasts while a cluster answers. What is watched through it starts afresh with the next one. */
export interface Contact {
  signal: AbortSignal;
  nodes: Watch<NodeSight>;
}

/** The times that follow from the length of a Lease, in milliseconds. */
export function timing(leaseSeconds: number): {
  beat: number;
  answer: number;
  silence: number;
  hold: number;
} {
  const lease = leaseSeconds * 1000;
  return { beat: lease / 7.5, answer: Math.max(2000, lease / 4), silence: lease * 0.6, hold: lease * 0.75 };
}

/** One of the federation's clusters, and how it is. Standbys keep this too, so that a takeover starts from knowledge. */
export class Site {
  readonly id: string;
  readonly settings: SiteSettings;
  /** For small calls that must not wait. */
  readonly api: KubeClient;
  contact: Contact | undefined;
  version: string | undefined;
  private readonly probe: Loop;
  private readonly surroundings: Surroundings;
  private ending: AbortController | undefined;
  private answered = performance.now();
  private isLost = false;
  private checks = 0;
  /** When it was last seen to work. */
  private worked = -Infinity;

  constructor(settings: SiteSettings, api: KubeClient, surroundings: Surroundings) {
    const { signal, log, leaseSeconds } = surroundings;
    const { beat, answer } = timing(leaseSeconds);
    this.id = settings.id;
    this.settings = settings;
    this.surroundings = surroundings;
    this.api = api.fork(signal, { timeout: answer });
    this.probe = new Loop({ name: this.id, signal, log, every: beat }, () => this.check());
  }

  /** Neither reached nor given up on yet. */
  get isUnknown(): boolean {
    return !this.contact && !this.isLost;
  }

  get trouble(): string | undefined {
    return this.contact ? undefined : this.probe.lastError;
  }

  /** A cluster without any node may have an autoscaler. */
  get isHealthy(): boolean {
    const nodes = this.contact?.nodes.values();
    return !!nodes && (nodes.length === 0 || nodes.some((node) => node.isReady));
  }

  candidate(): Candidate {
    if (this.isHealthy) this.worked = performance.now();
    const unhealthyFor = this.isHealthy ? undefined : (performance.now() - this.worked) / 1000;
    return { id: this.id, labels: this.settings.labels ?? {}, unhealthyFor };
  }

  private async check(): Promise<void> {
    const { signal, onChange, leaseSeconds } = this.surroundings;
    const asked = performance.now();
    try {
      const reply = await this.api.race({ method: "GET", path: "/readyz" });
      if (reply.status !== 200) parse(reply, "/readyz");
      this.answered = performance.now();
      if (!this.contact || this.checks++ % 30 === 0) {
        this.version = (await this.api.get<{ gitVersion: string }>("/version"))?.gitVersion;
      }
      if (this.contact) return;
      this.ending = within(signal);
      const api = this.api.fork(this.ending.signal);
      const nodes = new Watch(api, "/api/v1/nodes", this.ending.signal, { keep: nodeSight, onChange });
      this.contact = { signal: this.ending.signal, nodes };
      onChange();
    } catch (error) {
      // After a pause of this process, one failure says little about the cluster.
      const hasFailedBefore = this.probe.lastError !== undefined;
      if (hasFailedBefore && asked - this.answered > timing(leaseSeconds).silence / 2) {
        this.ending?.abort(error);
        Object.assign(this, { contact: undefined, isLost: true });
        onChange();
      }
      throw error;
    } finally {
      this.candidate();
    }
  }
}

function nodeSight(object: KubeObject): NodeSight {
  const node = object as unknown as NodeObject;
  const of = (type: string): string[] =>
    node.status.addresses?.filter((one) => one.type === type).map(({ address }) => address) ?? [];
  const addresses = of("ExternalIP").length > 0 ? of("ExternalIP") : of("InternalIP");
  return { name: node.metadata.name, isReady: isReady(node), addresses };
}
