import type { KubeClient } from "../../kube/client.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { failsClosed, type ServiceName, type Webhook, withCondition } from "../../kube/webhooks.ts";
import { dig } from "../../os/data.ts";
import { hostPort } from "../../spec/addresses.ts";
import { API_SERVICES, modeOf, OWN, switchPolicies, switchWebhooks } from "../admission.ts";
import type { WebhookMode } from "../result.ts";
import { type ControllerSettings, GENERATION } from "./settings.ts";
import type { View } from "./view.ts";

// A webhook whose pods are stand-ins is answered by the controller: it allows everything while one of those pods is
// ready, and fails while none is. So it locks a change out just as the real one would.

export function ownWebhook(settings: ControllerSettings, name: string, path: string): Webhook {
  const url = `https://${hostPort(settings.server.host, settings.server.port)}/${path}`;
  return {
    name,
    clientConfig: { url, caBundle: base64(settings.ca) },
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
}

export function ownConfiguration(kind: "Mutating" | "Validating", webhooks: Webhook[], annotations = {}): KubeObject {
  const metadata = { name: OWN, annotations };
  return { apiVersion: "admissionregistration.k8s.io/v1", kind: `${kind}WebhookConfiguration`, metadata, webhooks };
}

export class Webhooks {
  private readonly api: KubeClient;
  private readonly view: View;
  private applied = "";

  constructor(api: KubeClient, view: View) {
    this.api = api;
    this.view = view;
  }

  async reconcile(settings: ControllerSettings): Promise<void> {
    const { api, view } = this;
    const { isStarting, generation } = settings;
    const all = [...view.webhooks.values()]
      .flatMap((watch) => watch.values())
      .filter(({ metadata }) => metadata.name !== OWN);
    const modes = new Map(
      all
        .flatMap(({ webhooks = [] }) => webhooks)
        .map((one) => [one, isStarting ? "off" : this.wantedMode(one, settings)]),
    );
    for (const [path, watch] of view.webhooks)
      await switchWebhooks(
        api,
        path,
        watch.values(),
        (one) => (modes.get(one) ?? modeOf(one, view.services.values())) !== "real",
      );
    await switchPolicies(api, view.policies.values(), isStarting);
    for (const apiService of view.apiServices.values()) {
      if (this.isAnsweredByNone(dig(apiService, "spec", "service") as ServiceName | undefined, settings))
        await this.empty(apiService);
    }

    const names = new Set<string>();
    const standIns = [...modes]
      .filter(([one, mode]) => mode === "stand-in" && failsClosed(one))
      .map(([one]) => {
        const { reinvocationPolicy: _, ...original } = withCondition(one, OWN, undefined);
        // Two configurations may each have a webhook of one name.
        const name = names.has(one.name) ? `${names.size}.${one.name}` : one.name;
        names.add(name);
        const { namespace, name: service } = one.clientConfig.service ?? {};
        return { ...original, ...ownWebhook(settings, name, `webhook/${namespace}/${service}`) };
      });
    const own = ownConfiguration("Validating", standIns, { [GENERATION]: String(generation) });
    if (JSON.stringify(own) === this.applied) return;
    await api.apply(own);
    this.applied = JSON.stringify(own);
  }

  private wantedMode(webhook: Webhook, settings: ControllerSettings): WebhookMode {
    const { view } = this;
    const { service: name } = webhook.clientConfig;
    const service = view.service(name);
    if (!name || (service && !service.spec.selector)) return "off";
    // With no pod, as during a drain, both kinds fail alike.
    if (view.backends(name).length === 0)
      return modeOf(webhook, view.services.values()) === "stand-in" ? "stand-in" : "real";
    return this.isAnsweredByNone(name, settings) ? "stand-in" : "real";
  }

  /** Whether the Service has pods, and none of them runs its own program. */
  private isAnsweredByNone(service: ServiceName | undefined, { leftOut }: ControllerSettings): boolean {
    const pods = this.view.backends(service);
    return pods.length > 0 && pods.every(({ isStandIn, node }) => isStandIn || leftOut.includes(node));
  }

  /** An aggregated API that is down would stop Helm and the deletion of namespaces. One without a Service has no kinds. */
  private async empty({ metadata: { name, managedFields } }: KubeObject): Promise<void> {
    const path = `${API_SERVICES}/${name}`;
    await this.api.patch(path, { spec: { service: null, caBundle: null, insecureSkipTLSVerify: null } });
    // Its add-on would otherwise count as edited.
    await this.api.patch(path, { metadata: { managedFields } });
  }
}
