import { waitUntil } from "../../engine/retry.ts";
import type { KubeClient } from "../../kube/client.ts";
import { readyEndpoints } from "../../kube/endpoint-slices.ts";
import {
  changeWebhooks,
  failsClosed,
  hasCondition,
  type ListedConfiguration,
  listConfigurations,
  type ServiceName,
  type Webhook,
  withCondition,
} from "../../kube/webhooks.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { isBlock } from "./removed-hosts.ts";
import { type ClusterStep, clusterStep } from "./runtime.ts";
import { podNetwork, podsBehind, selectorOf, stillJudges } from "./webhook-exemption.ts";

// A webhook that fails closed would refuse kube-proxy's pods after a restore, and cannot be reached without them. So
// until the nodes work, it is not asked about what brings them up. All else, users' pods above all, waits for it.

const CONDITION = "garboard-restore";

/** How long the webhooks' own pods get to start, once the nodes work. */
const READY_WITHIN = 2 * 60_000;

/** Without those that keep removed hosts out, which must hold throughout. */
async function listExemptable(api: KubeClient): Promise<ListedConfiguration[]> {
  return (await listConfigurations(api)).filter(({ configuration }) => !isBlock(configuration));
}

function servicesOf(listed: ListedConfiguration[], chosen: (webhook: Webhook) => boolean): ServiceName[] {
  const webhooks = listed.flatMap(({ configuration }) => configuration.webhooks ?? []);
  return webhooks.filter(chosen).flatMap(({ clientConfig }) => clientConfig.service ?? []);
}

export async function exemptSystem(api: KubeClient, cluster: Cluster): Promise<void> {
  const listed = await listExemptable(api);
  const services = servicesOf(listed, failsClosed).map(
    (service) => [`${service.namespace}/${service.name}`, service] as const,
  );
  const needed = [...new Map(services).values()].map((service) => podsBehind(api, service));
  if (cluster.spec.network.plugin === "none") needed.push(podNetwork(api));
  const expression = stillJudges((await Promise.all(needed)).flat());
  for (const { path, configuration } of listed) {
    await changeWebhooks(api, path, configuration, (webhook) =>
      withCondition(webhook, CONDITION, failsClosed(webhook) ? expression : undefined),
    );
  }
}

/** Whether it has pods to wait for, and none of them is ready. */
async function isStarting(api: KubeClient, { namespace, name }: ServiceName): Promise<boolean> {
  if (!(await selectorOf(api, { namespace, name }))) return false;
  return (await readyEndpoints(api, namespace, `kubernetes.io/service-name=${name}`)).length === 0;
}

/** The exemption ends whether or not they have come up: left in place, it would be a hole in the user's policy. */
export function endExemption(): ClusterStep {
  return clusterStep("webhooks", "put the admission webhooks back in charge", async (runtime, control) => {
    const end = performance.now() + READY_WITHIN;
    const pending = async (): Promise<string | undefined> => {
      const api = await runtime.api();
      const listed = await listExemptable(api);
      for (const service of servicesOf(listed, (webhook) => hasCondition(webhook, CONDITION))) {
        if (!(await isStarting(api, service))) continue;
        const pod = `a ready pod behind the webhook's Service ${service.namespace}/${service.name}`;
        if (performance.now() < end) return pod;
        control.log(`going on without ${pod}`);
      }
      for (const { path, configuration } of listed) {
        await changeWebhooks(api, path, configuration, (webhook) => withCondition(webhook, CONDITION, undefined));
      }
      return undefined;
    };
    await waitUntil(control, pending, 1000);
  });
}
