import type { Facts } from "../../host/facts.ts";
import type { KubeClient } from "../../kube/client.ts";
import { matches, type NetworkPolicy, policiesPath } from "../../kube/network-policy.ts";
import { POLICY_PLUGIN_PATH } from "../../node/network-policy.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { POLICY_BINDINGS } from "../system-objects/paths.ts";
import { type ApiFacts, hasMarker, type Observation } from "./world.ts";

/** Whether the host is a node of the built-in network from before that enforced NetworkPolicy. */
export function startsEnforcing(cluster: Cluster, facts: Facts | undefined): boolean {
  if (cluster.spec.network.plugin !== "vxlan" || !facts || !hasMarker(facts, "done/joined")) return false;
  return !facts.installation?.files.some(({ path }) => path === POLICY_PLUGIN_PATH);
}

/** What a plan needs of the API, for the built-in network. */
export async function observePolicies(
  client: KubeClient,
  cluster: Cluster,
  hosts: Observation[],
  { systemObjects }: ApiFacts,
): Promise<Pick<ApiFacts, "systemObjects" | "policies"> | undefined> {
  if (cluster.spec.network.plugin !== "vxlan") return undefined;
  const isDue = hosts.some(({ facts }) => startsEnforcing(cluster, facts));
  const [policies, ...bindings] = await Promise.all([
    isDue ? client.list<NetworkPolicy>(policiesPath()) : undefined,
    ...POLICY_BINDINGS.map((path) => client.get(path)),
  ]);
  const { access: _, ...others } = systemObjects;
  return {
    systemObjects: bindings.every(Boolean) ? systemObjects : others,
    policies: policies?.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`),
  };
}

/** The built-in network's probe is no pod that a policy could admit. */
export async function isDnsIsolated(api: KubeClient): Promise<boolean> {
  const policies = await api.list<NetworkPolicy>(policiesPath("kube-system"));
  return policies.some(
    ({ spec }) => spec.policyTypes.includes("Ingress") && matches(spec.podSelector ?? {}, { "k8s-app": "kube-dns" }),
  );
}
