import type { KubeClient } from "../../kube/client.ts";
import { isLive, isReady, isUnschedulable, type KubeObject, type Metadata } from "../../kube/objects.ts";
import { Watch } from "../../kube/watch.ts";
import { MUTATING, type ServiceName, VALIDATING, type WebhookConfiguration } from "../../kube/webhooks.ts";
import { API_SERVICES, backendsOf, findService, POLICIES, SERVICES, type Service } from "../admission.ts";
import { isOwnedBy, templateOf, type WholePod } from "../pods.ts";
import { isKeptToMachines, standInReason, UNREADY } from "../stand-ins.ts";

export interface PodSummary {
  metadata: Metadata;
  node: string;
  isPending: boolean;
  isLive: boolean;
  isReady: boolean;
  isStandIn: boolean;
  staysUnready: boolean;
  isJob: boolean;
  template: string | undefined;
  /** It is kept to the twin's machines, and fits on none. */
  lacksMachine: boolean;
}

function summarise(object: KubeObject): PodSummary {
  const pod = object as unknown as WholePod;
  const { name, namespace = "", labels = {}, deletionTimestamp, annotations } = pod.metadata;
  return {
    metadata: { name, namespace, labels, ...(deletionTimestamp && { deletionTimestamp }) },
    node: pod.spec.nodeName ?? "",
    isPending: pod.status.phase === "Pending",
    isLive: isLive(pod),
    isReady: isReady(pod),
    isStandIn: standInReason(pod) !== undefined,
    staysUnready: annotations?.[UNREADY] !== undefined,
    isJob: isOwnedBy(pod, "Job"),
    template: templateOf(pod),
    lacksMachine: isKeptToMachines(pod) && isUnschedulable(pod),
  };
}

/** The controller's copy of the twin's objects. */
export class View {
  readonly pods: Watch<PodSummary>;
  readonly services: Watch<Service>;
  readonly webhooks: Map<string, Watch<WebhookConfiguration>>;
  readonly policies: Watch<KubeObject>;
  readonly apiServices: Watch<KubeObject>;

  constructor(api: KubeClient, signal: AbortSignal, onChange: () => void) {
    const watch = <T>(path: string, keep = (object: KubeObject): T => object as T): Watch<T> =>
      new Watch(api, path, signal, { keep, onChange: (isSame) => isSame || onChange() });
    this.pods = watch("/api/v1/pods", summarise);
    this.services = watch(SERVICES);
    this.webhooks = new Map([MUTATING, VALIDATING].map((path) => [path, watch(path)]));
    this.policies = watch(POLICIES);
    this.apiServices = watch(API_SERVICES);
  }

  /** Kubernetes 1.29 has no policies to wait for. */
  get isSynced(): boolean {
    return [this.pods, this.services, ...this.webhooks.values()].every(({ isSynced }) => isSynced);
  }

  service(name: ServiceName | undefined): Service | undefined {
    return findService(this.services.values(), name);
  }

  backends(name: ServiceName | undefined): PodSummary[] {
    return backendsOf(this.service(name), this.pods.values()).filter(({ isLive }) => isLive);
  }
}
