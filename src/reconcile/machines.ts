import type { WantedAddon } from "../addons/resolve.ts";
import type { World } from "../cluster/observe/world.ts";
import type { MachinePlan } from "../machines/plan.ts";
import { settingsOf } from "../providers/lookup.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { Status } from "../spec/status.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

// What a provider's plan means for the cluster on its machines.

export function statusWith({ status }: ClusterRecord, machines: MachinePlan): Status {
  return { ...status, ...machines.status };
}

type Target = HostRecord["target"];

/** A machine that a provider made is known by its host key. */
function targetFinder(targets: Target[]): (host: HostRecord) => Target | undefined {
  const byKey = new Map(targets.flatMap((target) => (target.made ? [[target.made.hostKeys.join(), target]] : [])));
  return ({ target }) => target.made && byKey.get(target.made.hostKeys.join());
}

/** The route to a host that is leaving may have changed since it was stored, as when its bastion was replaced. */
export function withCurrentRoutes(record: ClusterRecord, { retiring = [] }: MachinePlan): ClusterRecord {
  const find = targetFinder(retiring);
  const rerouted = (host: HostRecord): HostRecord => ({ ...host, target: find(host) ?? host.target });
  return retiring.length > 0 ? { ...record, hosts: record.hosts.map(rerouted) } : record;
}

/**
 * Provisioning may have closed the stored routes, which commands without a file use. The hosts' SSH settings stay as
 * last applied. Undefined if no route has changed. `directOnly` is for a run that logs in nowhere, since a new bastion
 * gets its own host key at the first login.
 */
export function withProvisionedRoutes(
  record: ClusterRecord,
  machines: MachinePlan,
  directOnly: boolean,
): ClusterRecord | undefined {
  const find = targetFinder([...machines.members.map(({ target }) => target), ...(machines.retiring ?? [])]);
  const hops = ({ address, made }: Target): string => `${address} ${made?.via?.address} ${made?.via?.made?.hostKeys}`;
  const hosts = record.hosts.map((host) => {
    const now = find(host);
    if (!now || hops(now) === hops(host.target) || (directOnly && now.made?.via)) return host;
    return { ...host, target: { ...now, ssh: host.target.ssh } };
  });
  return hosts.some((host, i) => host !== record.hosts[i]) ? { ...record, hosts } : undefined;
}

/** Marks the hosts whose machines are gone, even if a new machine now answers at the same address. */
export function withoutDeletedMachines(world: World, record: ClusterRecord, { surplus }: MachinePlan): World {
  const isGone = ({ name, target }: HostRecord): boolean =>
    name in world.others && surplus?.some(({ hostKey }) => target.made?.hostKeys.includes(hostKey)) === false;
  const failure = { message: "its server no longer exists", unreachable: true, isGone: true };
  const deleted = record.hosts.filter(isGone).map(({ name }) => [name, { failure }]);
  return { ...world, others: { ...world.others, ...Object.fromEntries(deleted) } };
}

/** Stores the provider's settings, which `delete` needs. The rest of an existing cluster's spec stays as last applied. */
export function withProviderSettings(record: ClusterRecord, cluster: Cluster, machines: MachinePlan): ClusterRecord {
  const earlier = { ...record.cluster, spec: { ...record.cluster.spec, [cluster.spec.provider]: settingsOf(cluster) } };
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
