import { identify, recordFinder } from "../cluster/observe/identify.ts";
import { observeHost, observeOwnHosts } from "../cluster/observe/observe.ts";
import type { Node, SeenMember, World } from "../cluster/observe/world.ts";
import type { Facts } from "../host/facts.ts";
import { listedMembers, type Member } from "../machines/plan.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { providerOf } from "../providers/lookup.ts";
import type { DesiredState } from "../reconcile/desired-state.ts";
import type { Session } from "../reconcile/session.ts";
import { addressAt, dashed, range } from "../spec/addresses.ts";
import type { Cluster, Group, Host } from "../spec/cluster.ts";
import type { Role } from "../spec/schema.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

// Production's hosts, as they are and as the file wants them.

export interface ProductionHost extends Pick<HostRecord, "name" | "nodeAddress" | "secondAddress"> {
  role: Role;
  /** Undefined for one that has yet to be made. */
  machineId?: string | undefined;
  /** Undefined for one that joins. */
  now?: (Pick<Member, "group" | "host"> & { record: HostRecord; facts: Facts | undefined }) | undefined;
  /** Undefined for one that leaves. */
  after?: Pick<Member, "group" | "host"> | undefined;
}

function settingsOfGroup({ name: _, role: __, size: ___, hosts: ____, ...settings }: Group, address: string): Host {
  return { ...settings, address };
}

/** What the last apply asked of a host. What a provider adds to a group's settings is taken from the file's member. */
function formerSettings(
  record: ClusterRecord,
  host: HostRecord,
  listed: Map<HostRecord | undefined, Member>,
  node: Node | undefined,
  wanted: Cluster,
): Host {
  const own = listed.get(host)?.host;
  if (own) return own;
  const { groups } = record.cluster.spec;
  const group =
    groups.find(({ name }) => name === host.group) ??
    groups.find(({ role }) => role === host.role) ??
    (groups[0] as Group);
  const ofGroup = wanted.spec.groups.find(({ name }) => name === node?.group)?.labels ?? {};
  const added = Object.entries(node?.settings.labels ?? {}).filter(([key]) => !(key in ofGroup));
  const labels = { ...Object.fromEntries(added), ...group.labels };
  return { ...settingsOfGroup(group, host.nodeAddress), labels, providerId: node?.settings.providerId };
}

/** A cloud's machines have no names or addresses before they exist, so the twin makes those up. */
function machinesToCome({ spec }: Cluster, known: ProductionHost[]): ProductionHost[] {
  const last = known.map(({ nodeAddress }) => range(nodeAddress)).reduce((a, b) => (b.first > a.first ? b : a));
  let made = 0;
  return spec.groups.flatMap((group) => {
    const missing = (group.size ?? 0) - known.filter(({ after }) => after?.group === group.name).length;
    return Array.from({ length: Math.max(0, missing) }, (_, i) => {
      const nodeAddress = addressAt(last.first + BigInt(++made), last.bits);
      const after = { group: group.name, host: settingsOfGroup(group, nodeAddress) };
      return { name: `${dashed(group.name)}-new-${i + 1}`, role: group.role, nodeAddress, after };
    });
  });
}

/** Without the `world` of a plan, it looks for itself. */
export async function productionHosts(
  session: Session,
  { file, record, machines }: DesiredState,
  world: World | undefined,
): Promise<ProductionHost[]> {
  const { cluster } = file;
  const find = recordFinder(record);
  const isListed = providerOf(cluster).machines === "listed";
  const retired = new Set(machines.changes.filter(({ action }) => action === "remove").map(({ subject }) => subject));
  const look = async (member: Member): Promise<SeenMember> =>
    isListed || find(member) ? { ...member, ...(await observeHost(member.target, [], session.observer(0))) } : member;
  const seen = world?.members ?? (await mapAtOnce(64, machines.members, look));
  // A host that refuses the login is still the node that the state says it is.
  const members = seen
    .filter(({ host }) => !retired.has(host.name ?? ""))
    .map((one) => (find(one) ? { ...one, failure: undefined } : one));
  const { nodes, leaving } = identify(cluster, record, members);
  const others = world?.others ?? (await observeOwnHosts(record, leaving, session.observer(0))).others;
  const listed = new Map(listedMembers(record.cluster).map((member) => [find(member), member]));
  const wanted = ({ group, settings }: Node): ProductionHost["after"] => ({ group, host: settings as Host });
  const placeOf = ({ name, role, nodeAddress, secondAddress, machineId }: HostRecord): ProductionHost => ({
    ...{ name, role, nodeAddress, secondAddress },
    machineId: machineId || undefined,
  });
  const byRecord = new Map(nodes.map((node) => [node.known, node]));
  const known = [
    ...record.hosts.map((host): ProductionHost => {
      const node = byRecord.get(host);
      const facts = node ? node.facts : others[host.name]?.facts;
      const now = { group: host.group, host: formerSettings(record, host, listed, node, cluster), record: host, facts };
      return { ...placeOf(host), now, after: node && wanted(node) };
    }),
    ...nodes
      .filter(({ known, nodeAddress }) => !known && nodeAddress)
      .map((node) => ({ ...placeOf(node), after: wanted(node) })),
  ];
  return [...known, ...machinesToCome(cluster, known)];
}
