import type { Problem } from "../../errors.ts";
import type { EtcdMember } from "../../host/etcd.ts";
import type { Facts } from "../../host/facts.ts";
import { formatList } from "../../os/format.ts";
import { hostPort } from "../../spec/addresses.ts";
import { isControlPlane } from "../../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import type { HostSet } from "./identify.ts";
import {
  factsOfOwn,
  hasJoined,
  isReachable,
  label,
  type Node,
  type ReachableNode,
  startsAfresh,
  type World,
} from "./world.ts";

// Where each control plane stands with etcd, and which changes of members would be safe. All of it is pure.

/** `seed`: it gets a founder's data. `admit`: it is added as a learner, after any member of its name is removed. */
export type EtcdPath = "seed" | "admit" | "member";

export interface Membership {
  /** As a majority lists them. Undefined if none does. */
  members: EtcdMember[] | undefined;
  /** No member has ever started, so the file's control planes are the initial members. */
  isBootstrapping: boolean;
  initialMembers: ClusterRecord["initialMembers"];
  /** For each control plane that can be reached. */
  paths: Map<string, EtcdPath>;
}

export function peerUrl(address: string): string {
  return `https://${hostPort(address, 2380)}`;
}

export function isMemberOf(host: HostRecord): (member: EtcdMember) => boolean {
  return (member) => member.peerUrl === peerUrl(host.nodeAddress) || member.name === host.name;
}

/** Its own member answered with the backing of a majority. */
export function hasHealthyEtcd(facts: Facts | undefined): boolean {
  return facts?.installation?.members !== undefined;
}

/** A wiped member makes its folder again while it fails to start, but never a log. */
export function hasData(facts: Facts): boolean {
  return facts.traces.includes("/var/lib/etcd/member/wal");
}

function hasRun(node: Node): boolean {
  return node.etcdStarted === true || node.facts?.installation?.versions.etcd !== undefined;
}

export function readMembership(record: ClusterRecord, { nodes, leaving }: HostSet, world: World): Membership {
  const planes = nodes.filter(isControlPlane);
  const seen = [...planes.map(({ facts }) => facts), ...leaving.map((host) => factsOfOwn(host, record, world))];
  const members = seen.find(hasHealthyEtcd)?.installation?.members;
  const isBootstrapping =
    !members && !planes.some(hasRun) && !record.hosts.some((host) => host.etcdStarted || host.admitting);
  const initialMembers = isBootstrapping
    ? planes.map(({ name, nodeAddress }) => ({ name, address: nodeAddress }))
    : record.initialMembers;
  const isUnchanged =
    !members ||
    (members.length === initialMembers.length &&
      initialMembers.every((f) => members.some((m) => m.peerUrl === peerUrl(f.address))));

  const pathOf = (node: ReachableNode): EtcdPath => {
    const isInitialMember = initialMembers.some(
      ({ name, address }) => name === node.name && address === node.nodeAddress,
    );
    if (isBootstrapping || (isInitialMember && node.known && !node.admitting && !hasRun(node) && isUnchanged))
      return "seed";
    const isListed = members?.some(({ peerUrl: url }) => url === peerUrl(node.nodeAddress)) ?? true;
    return hasData(node.facts) && isListed && !startsAfresh(node) && (hasRun(node) || node.admitting)
      ? "member"
      : "admit";
  };
  return {
    members,
    isBootstrapping,
    initialMembers,
    paths: new Map(planes.filter(isReachable).map((node) => [node.name, pathOf(node)])),
  };
}

/** Whether a control plane that is to be removed still counts towards the majority. */
export function isLiveMember(facts: Facts | undefined, { members }: Membership): boolean {
  return members
    ? hasHealthyEtcd(facts)
    : facts !== undefined && hasData(facts) && facts.activeUnits.includes("kubelet");
}

/** `restarting` are the control planes whose etcd the plan restarts. */
export function guardQuorum(
  record: ClusterRecord,
  hostSet: HostSet,
  world: World,
  membership: Membership,
  restarting: HostRecord[],
): Problem[] {
  const { members, paths, isBootstrapping } = membership;
  if (isBootstrapping) return [];
  const planes = hostSet.nodes.filter(isControlPlane);
  const leaving = hostSet.leaving.filter(isControlPlane);
  const live = leaving.filter((host) => isLiveMember(factsOfOwn(host, record, world), membership));
  const down = planes.filter((node) => !isReachable(node));
  const admitted = planes.filter(({ name }) => paths.get(name) === "admit");
  const names = (hosts: HostRecord[]): string => formatList(hosts.map(({ name }) => name));

  if (!members && !world.api) {
    // Hosts on their way in or out may have no vote, and are given the benefit of the doubt.
    const votes = (host: HostRecord | undefined): boolean => host !== undefined && !host.admitting && !host.leaving;
    const lost = [
      ...[...down, ...admitted].filter(({ known }) => votes(known)),
      ...leaving.filter((h) => votes(h) && !live.includes(h)),
    ];
    const puttingBack = admitted.filter((node) => isReachable(node) && hasJoined(node) && hasData(node.facts));
    const able = planes.length - down.length - admitted.length + live.length + puttingBack.length;
    if (able <= lost.length) {
      const name = record.cluster.metadata.name;
      return [
        {
          message: `etcd has no majority: ${names(lost) || "every member"} cannot be reached or has lost its data`,
          hint: `bring that back. If it is gone for good, \`garboard etcd backup ${name}\` saves what a surviving member has, and \`garboard etcd restore\` goes on from a backup.`,
        },
      ];
    }
  }

  const refusal = (host: HostRecord, what: string, why: string): Problem[] => [
    {
      message: `${label(host)}: ${what} while ${names(down)} is unreachable`,
      hint: `${why}. Bring that host back first, or take it out of the file.`,
    },
  ];
  const up = planes.length - down.length;
  if (down.length === 0) return [];
  if (admitted[0])
    return refusal(admitted[0], "it cannot join etcd", "etcd takes a new member only while all others are up");
  if (live[0] && up <= planes.length / 2)
    return refusal(live[0], "it cannot be removed", "etcd would lose its majority");
  if (restarting[0] && up - 1 <= planes.length / 2) {
    return refusal(restarting[0], "its control plane cannot be updated", "etcd could lose its majority");
  }
  return [];
}

/** Members that have their data and do not serve, while others do. Nothing that a plan could do is sure to help. */
export function adviseOnMembers({ nodes }: HostSet): Problem[] {
  const planes = nodes.filter(isReachable).filter((node) => hasJoined(node) && hasData(node.facts));
  const ailing = planes.filter(({ facts }) => !hasHealthyEtcd(facts));
  const hint = "if its data is damaged, move /var/lib/etcd/member away there. apply then adds the member again.";
  return ailing.length < planes.length
    ? ailing.map((node) => ({ message: `${label(node)}: its etcd is not healthy`, hint }))
    : [];
}
