import { isDeepStrictEqual } from "node:util";
import type { WantedAddon } from "../addons/resolve.ts";
import type { World } from "../cluster/observe/world.ts";
import type { MachinePlan } from "../providers/provider.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { Status } from "../spec/status.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

// What a provider's plan means for the cluster on its machines.

export function statusWith({ status }: ClusterRecord, machines: MachinePlan): Status {
  return { ...status, ...machines.status };
}

function isSameMachine(a: HostRecord["target"], b: HostRecord["target"]): boolean {
  return isDeepStrictEqual(a.made?.hostKeys, b.made?.hostKeys);
}

/** The way to a host that is leaving may have changed since it was written down, as when its bastion was replaced. */
export function withCurrentRoutes(record: ClusterRecord, { targets = [] }: MachinePlan): ClusterRecord {
  const rerouted = (host: HostRecord): HostRecord => ({
    ...host,
    target: targets.find((target) => isSameMachine(target, host.target)) ?? host.target,
  });
  return targets.length > 0 ? { ...record, hosts: record.hosts.map(rerouted) } : record;
}

/** Another server may answer at the address of one that was deleted. That is no reason to keep the old one. */
export function withoutGhosts(world: World, record: ClusterRecord, { targets }: MachinePlan): World {
  const isGone = ({ name, target }: HostRecord): boolean =>
    name in world.others && targets?.some((other) => isSameMachine(other, target)) === false;
  const failure = { message: "its server no longer exists", unreachable: true, isGone: true };
  const ghosts = record.hosts.filter(isGone).map(({ name }) => [name, { failure }]);
  return { ...world, others: { ...world.others, ...Object.fromEntries(ghosts) } };
}

/** `delete` goes by these. The rest of the file has not been applied, unless there is no cluster yet. */
export function withProviderSettings(record: ClusterRecord, cluster: Cluster, machines: MachinePlan): ClusterRecord {
  const { spec } = cluster;
  const earlier = { ...record.cluster, spec: { ...record.cluster.spec, openstack: spec.openstack } };
  return {
    ...record,
    status: statusWith(record, machines),
    cluster: record.initialMembers.length > 0 ? earlier : cluster,
  };
}

export function providerAddons({ addons }: MachinePlan, kubernetes: string): WantedAddon[] {
  const common = { namespace: "kube-system", needs: [], wait: false, timeout: "5m", enabled: true, values: [] };
  return Object.entries(addons?.(kubernetes) ?? {}).map(([name, objects]) => ({
    name,
    objects,
    origin: "the provider",
    ...common,
  }));
}
