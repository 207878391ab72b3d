import { lookup } from "node:dns/promises";
import type { KubeClient } from "../../kube/client.ts";
import { type Collection, pathIn } from "../../kube/kinds.ts";
import { type Log, Loop } from "../../kube/loop.ts";
import type { Condition, KubeObject } from "../../kube/objects.ts";
import { keyOf, Watch } from "../../kube/watch.ts";
import { dig } from "../../os/data.ts";
import { isAddress } from "../../spec/addresses.ts";
import { type Offer, offerOf, type ServiceSummary } from "../exports.ts";
import { MULTICLUSTER } from "../names.ts";
import { placeableKinds } from "../placed.ts";
import type { Connection } from "./cluster-monitor.ts";
import type { Term } from "./leader-election.ts";

interface Slice {
  service: string;
  /** The node of each ready endpoint. */
  ready: (string | undefined)[];
}

const SERVICE_NAME = "kubernetes.io/service-name";

function summarizeService({ spec, status }: KubeObject): ServiceSummary {
  const { type, externalIPs = [], ports = [] } = spec as Partial<ServiceSummary>;
  const ingress = (dig(status, "loadBalancer", "ingress") ?? []) as { ip?: string; hostname?: string }[];
  const balancers = ingress.flatMap(({ ip, hostname }) => ip ?? hostname ?? []);
  return { type, externalIPs, ports, balancers, isLocal: dig(spec, "externalTrafficPolicy") === "Local" };
}

function slice({ metadata: { namespace, labels }, endpoints }: KubeObject): Slice {
  const all = (endpoints ?? []) as { nodeName?: string; conditions?: { ready?: boolean } }[];
  const ready = all.filter(({ conditions }) => conditions?.ready !== false).map(({ nodeName }) => nodeName);
  return { service: keyOf({ namespace, name: labels?.[SERVICE_NAME] ?? "" }), ready };
}

function validity(service: ServiceSummary | undefined): Condition {
  const invalid = (reason: string, message: string): Condition => ({ type: "Valid", status: "False", reason, message });
  if (!service) return invalid("NoService", "there is no Service of this name");
  if (["NodePort", "LoadBalancer"].includes(service.type ?? "") || service.externalIPs.length > 0) {
    return { type: "Valid", status: "True", reason: "Valid", message: "it is published while it has a ready endpoint" };
  }
  return invalid("InvalidServiceType", "only a LoadBalancer, a NodePort or externalIPs can be reached from outside");
}

/** Watches one member's exported Services, until `signal` aborts. */
export class ExportReconciler {
  /** Undefined until the informers have synced. */
  offers: Offer[] | undefined;
  readonly began = performance.now();
  private readonly api: KubeClient;
  private readonly loop: Loop;
  private readonly services: Watch<ServiceSummary>;
  private readonly slices: Watch<Slice>;
  private exports: { kind: Collection; watch: Watch<KubeObject> } | undefined;
  private resolved = new Map<string, string[]>();

  constructor(
    api: KubeClient,
    connection: Connection,
    term: Term,
    options: { name: string; signal: AbortSignal; log: Log },
    onChange: () => void,
  ) {
    const { signal } = options;
    this.api = api.fork(signal, { sockets: 8 });
    this.loop = new Loop({ ...options, every: 5000, gap: 200 }, async () => {
      this.exports ??= await this.watchExports(signal);
      if (![this.exports?.watch, this.services, this.slices, connection.nodes].every((watch) => watch?.isSynced))
        return;
      const offers = await this.collectOffers(connection);
      if (JSON.stringify(offers) !== JSON.stringify(this.offers)) onChange();
      this.offers = offers;
      await this.updateStatuses(term);
    });
    const { wake } = this.loop;
    this.services = new Watch(this.api, "/api/v1/services", signal, { keep: summarizeService, onChange: wake });
    const slices = { labelSelector: SERVICE_NAME, keep: slice, onChange: wake };
    this.slices = new Watch(this.api, "/apis/discovery.k8s.io/v1/endpointslices", signal, slices);
  }

  wake(): void {
    this.loop.wake();
  }

  private async watchExports(signal: AbortSignal): Promise<ExportReconciler["exports"]> {
    const [kind] = await placeableKinds(this.api, [`serviceexports.${MULTICLUSTER}`]);
    const options = { keep: (object: KubeObject) => object, onChange: this.loop.wake };
    return kind && { kind, watch: new Watch(this.api, pathIn(kind, {}), signal, options) };
  }

  private async collectOffers({ nodes }: Connection): Promise<Offer[]> {
    const endpoints = new Map<string, Slice["ready"]>();
    for (const { service, ready } of this.slices.values())
      endpoints.set(service, [...(endpoints.get(service) ?? []), ...ready]);
    const offers = (this.exports?.watch.values() ?? []).flatMap(({ metadata: { name, namespace = "" } }) => {
      const key = keyOf({ name, namespace });
      const service = this.services.get(key);
      return service ? [offerOf({ name, namespace }, service, endpoints.get(key) ?? [], nodes.values())] : [];
    });
    // Some clouds give a load balancer only a name, and a CNAME could not stand beside other members' addresses.
    const names = new Set(offers.flatMap(({ addresses }) => addresses.filter((one) => !isAddress(one))));
    const resolve = async (name: string): Promise<[string, string[]]> => {
      const found = await lookup(`${name}.`, { all: true }).catch(() => undefined);
      return [name, found?.map(({ address }) => address) ?? this.resolved.get(name) ?? []];
    };
    this.resolved = new Map(await Promise.all([...names].map(resolve)));
    return offers.map((offer) => ({
      ...offer,
      addresses: offer.addresses.flatMap((one) => this.resolved.get(one) ?? one),
    }));
  }

  /** Sets each ServiceExport's Valid condition, unless another implementation has set it. */
  private async updateStatuses(term: Term): Promise<void> {
    const { exports } = this;
    for (const { metadata, status } of exports?.watch.values() ?? []) {
      const conditions = (dig(status, "conditions") ?? []) as Condition[];
      const wanted = validity(this.services.get(keyOf(metadata)));
      const present = conditions.find(({ type }) => type === "Valid");
      if (!exports || (present && (present.reason === wanted.reason || !present.message?.startsWith("garboard: "))))
        continue;
      const own = { ...wanted, message: `garboard: ${wanted.message}`, lastTransitionTime: new Date().toISOString() };
      term.check();
      await this.api.patch(`${pathIn(exports.kind, metadata)}/status`, {
        metadata: { resourceVersion: metadata.resourceVersion },
        status: { conditions: [...conditions.filter((one) => one !== present), own] },
      });
    }
  }
}
