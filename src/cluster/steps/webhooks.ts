import { waitUntil } from "../../engine/retry.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/objects.ts";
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
import { dig } from "../../os/data.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { isBlock } from "./removed-hosts.ts";
import { type ClusterStep, clusterStep } from "./runtime.ts";

// A webhook that fails closed would refuse kube-proxy's pods after a restore, and cannot be reached without them. So
// until the nodes work, it is not asked about what brings them up. All else, users' pods above all, waits for it.

const CONDITION = "garboard-restore";
const SYSTEM_NAMESPACES = ["kube-system", "kube-public", "kube-node-lease"];
const SYSTEM_USERS = ["system:kube-controller-manager", "system:kube-scheduler"];
/** The two groups of administrators could delete the webhook anyway. */
const SYSTEM_GROUPS = ["system:masters", "kubeadm:cluster-admins", "system:nodes", "system:bootstrappers"];

/** How long the webhooks' own pods get to start, once the nodes work. */
const READY_WITHIN = 2 * 60_000;

/** True for the requests that a webhook still judges. The API server's own write its Service's endpoints, in `default`. */
function stillJudges(namespaces: string[]): string {
  const groups = [...SYSTEM_GROUPS, ...namespaces.map((name) => `system:serviceaccounts:${name}`)];
  const isBySystem = [
    `request.userInfo.username in ${JSON.stringify(SYSTEM_USERS)}`,
    `has(request.userInfo.groups) && request.userInfo.groups.exists(group, group in ${JSON.stringify(groups)})`,
  ].join(" || ");
  const isNeeded = [
    "!has(request.namespace)",
    `request.namespace in ${JSON.stringify(namespaces)}`,
    'request.resource.resource == "pods" && request.operation == "DELETE"',
  ].join(" || ");
  return `request.userInfo.username != "system:apiserver" && !((${isBySystem}) && (${isNeeded}))`;
}

/** Without those that keep removed hosts out, which must hold throughout. */
async function listExemptable(api: KubeClient): Promise<ListedConfiguration[]> {
  return (await listConfigurations(api)).filter(({ configuration }) => !isBlock(configuration));
}

function servicesOf(listed: ListedConfiguration[], chosen: (webhook: Webhook) => boolean): ServiceName[] {
  const webhooks = listed.flatMap(({ configuration }) => configuration.webhooks ?? []);
  return webhooks.filter(chosen).flatMap(({ clientConfig }) => clientConfig.service ?? []);
}

/** The agent of a pod network is a DaemonSet in the hosts' network. */
async function networkNamespaces(api: KubeClient, { spec }: Cluster): Promise<string[]> {
  if (spec.network.plugin !== "none") return [];
  const sets = await api.list<KubeObject>("/apis/apps/v1/daemonsets");
  return sets
    .filter((set) => dig(set, "spec", "template", "spec", "hostNetwork") === true)
    .flatMap(({ metadata }) => metadata.namespace ?? []);
}

export async function exemptSystem(api: KubeClient, cluster: Cluster): Promise<void> {
  const listed = await listExemptable(api);
  const own = servicesOf(listed, failsClosed).map(({ namespace }) => namespace);
  const expression = stillJudges([
    ...new Set([...SYSTEM_NAMESPACES, ...own, ...(await networkNamespaces(api, cluster))]),
  ]);
  for (const { path, configuration } of listed) {
    await changeWebhooks(api, path, configuration, (webhook) =>
      withCondition(webhook, CONDITION, failsClosed(webhook) ? expression : undefined),
    );
  }
}

/** Whether it has pods to wait for, and none of them is ready. */
async function isStarting(api: KubeClient, { namespace, name }: ServiceName): Promise<boolean> {
  const service = await api.get<KubeObject>(`/api/v1/namespaces/${namespace}/services/${name}`);
  if (!dig(service, "spec", "selector")) return false;
  const slices = await api.list<{ endpoints?: { conditions: { ready?: boolean } }[] | null }>(
    `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`,
    { labelSelector: `kubernetes.io/service-name=${name}` },
  );
  return !slices.some(({ endpoints }) => endpoints?.some(({ conditions }) => conditions.ready));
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
