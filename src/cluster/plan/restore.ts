import type { Backup } from "../../backup/archive.ts";
import type { Change } from "../../engine/change.ts";
import { waitUntil } from "../../engine/retry.ts";
import { after, inOrder } from "../../engine/step.ts";
import type { Problem } from "../../errors.ts";
import type { NodeObject } from "../../kube/objects.ts";
import { ENROLLED } from "../../node/kubelet.ts";
import { CONTROL_PLANE_LABEL, isControlPlane, isStacked } from "../../spec/cluster.ts";
import type { ClusterFile } from "../../spec/load.ts";
import { minorOf } from "../../spec/versions.ts";
import type { ClusterRecord, RestoreRecord } from "../../state/state.ts";
import { guardSecondFamily } from "../checks/guards.ts";
import { placeOfVersion } from "../checks/upgrade.ts";
import { type HostSet, successions } from "../observe/identify.ts";
import { factsOfOwn, isReachable, label, type World } from "../observe/world.ts";
import { standDown } from "../steps/etcd.ts";
import { reset } from "../steps/install.ts";
import { OWN_LABELS } from "../steps/node.ts";
import { restartAddons } from "../steps/pods.ts";
import { CORDONED, deleteNode, forget, liftCordon } from "../steps/remove.ts";
import { blockHost, blockName, listBlocks, unblockHost } from "../steps/removed-hosts.ts";
import { type ClusterStep, recordStep } from "../steps/runtime.ts";

// A restore takes two rounds. The first stops every old member. The second founds etcd as for a new cluster, with the
// snapshot in place of an empty database.

/** Whether the backup fits the file, and the state if there is one. */
export function guardBackup(
  file: ClusterFile,
  stored: ClusterRecord | undefined,
  backup: Backup,
  version: string,
  dead: string[],
): Problem[] {
  const { about, path } = backup;
  const { metadata, spec } = file.cluster;
  if (!isStacked(file.cluster)) {
    return [
      {
        message: "an external etcd is not garboard's to restore",
        hint: "restore the backup's snapshot.db where it runs.",
        at: file.locate("etcd"),
      },
    ];
  }
  if (!about) {
    const hint = "use a backup from `garboard etcd backup`, or point --state at the cluster's state.";
    return stored ? [] : [{ message: `${path} is a bare snapshot, and is useless without the cluster's keys`, hint }];
  }
  const problems: Problem[] = [];
  if (stored ? stored.id !== about.id : metadata.name !== about.name) {
    const hint = `to bring that one back, name it ${about.name} in the file, and use a state store that has no other of that name.`;
    problems.push({ message: `${path} is a backup of another cluster`, hint });
  }
  for (const key of ["pods", "services", "nodePrefix", "dnsDomain"] as const) {
    if (about.network[key] === spec.network[key]) continue;
    problems.push({
      message: `the backup has another network.${key}`,
      hint: `set it to ${about.network[key]}.`,
      at: file.locate("network", key),
    });
  }
  problems.push(...guardSecondFamily(file, about.network.second, "the backup"));
  if (![0, 1].includes(minorOf(version) - minorOf(about.kubernetes))) {
    const message = `the backup is from Kubernetes ${about.kubernetes}, which ${version} may not be able to read`;
    problems.push({
      message,
      hint: `restore with ${about.kubernetes}.`,
      at: placeOfVersion(file),
    });
  }
  // Without the state there is no way to log in to them.
  const listed = new Set(spec.groups.flatMap(({ hosts }) => hosts.map((host) => host.nodeAddress ?? host.address)));
  for (const { name, nodeAddress } of stored ? [] : about.controlPlanes) {
    if (!listed.has(nodeAddress) && !dead.includes(name)) problems.push(mayStillRun(`${name} (${nodeAddress})`, name));
  }
  return problems;
}

function mayStillRun(who: string, name: string): Problem {
  return {
    message: `${who}: this old control plane cannot be stopped from here`,
    hint: `if it came back, there would be two clusters. Make sure that it stays off, and add --dead ${name}.`,
  };
}

export function guardStopping(
  record: ClusterRecord,
  restore: RestoreRecord,
  { nodes, leaving }: HostSet,
  world: World,
): Problem[] {
  const unseen = leaving.filter(
    ({ role, name }) => role === "control-plane" && !world.others[name]?.facts && !restore.dead.includes(name),
  );
  const down = nodes.filter((node) => node.role === "control-plane" && !isReachable(node));
  return [
    ...unseen.map((host) => mayStillRun(label(host), host.name)),
    ...(record.enrols?.includes("control-plane") && !restore.dead.includes("enrolled")
      ? [mayStillRun("any that joined from a bundle", "enrolled")]
      : []),
    ...down.map((node) => ({
      message: `${label(node)}: ${record.cluster.metadata.name} cannot be restored onto a host that is unreachable`,
      hint: `bring it back, or take it out of the file and add --dead ${node.name}.`,
    })),
  ];
}

/** The first round. Old hosts keep their data until the restored cluster works, unless a new one takes their place. */
export function planStopping(
  next: ClusterRecord,
  restore: RestoreRecord,
  hostSet: HostSet,
  world: World,
): { steps: ClusterStep[]; changes: Change[] } {
  const { nodes, leaving } = hostSet;
  const replaced = new Set([...successions(hostSet).values()].flat());
  const alive = leaving.filter((host) => factsOfOwn(host, next, world));
  const installed = nodes.filter((node) => node.facts?.installation);
  const stops = [...installed, ...alive.filter((host) => !replaced.has(host))].filter(isControlPlane).map(standDown);
  const clears = [...replaced].flatMap((host) =>
    inOrder(...(alive.includes(host) ? [reset(host, next.id)] : []), forget(host)),
  );
  const gone = new Set(leaving.map(({ name }) => name));
  const stopped = recordStep("stopped", "note that no old member runs", (record) => ({
    ...record,
    restore: { ...restore, stopped: true },
    initialMembers: [],
    hosts: record.hosts.map((host) => ({
      ...host,
      etcdStarted: undefined,
      admitting: undefined,
      leaving: host.leaving || gone.has(host.name) || undefined,
    })),
  }));

  const changes: Change[] = [
    {
      action: "change",
      subject: "cluster",
      reasons: [`restore ${restore.path}, with Kubernetes ${next.kubernetes}`],
      effect: "stops the API, and loses all that was written since that backup",
    },
    ...nodes.filter(isReachable).map((node): Change => {
      if (!installed.includes(node))
        return {
          action: "add",
          subject: node.name,
          reasons: [`join as a ${node.role.replace("-", " ")} at ${node.nodeAddress}`],
        };
      const reason =
        node.role === "worker" ? "restart its kubelet" : "set its etcd data aside, and give it the backup's";
      return { action: "change", subject: node.name, reasons: [reason] };
    }),
    ...leaving.map((host): Change => {
      const reset = replaced.has(host)
        ? "reset it first: a new host takes its place"
        : "reset it once the restored cluster works";
      return {
        action: "remove",
        subject: host.name,
        reasons: [alive.includes(host) ? reset : "forget it: it keeps its data and keys until you wipe it"],
      };
    }),
  ];
  return { changes, steps: [...stops, ...clears, after(stopped, ...stops, ...clears)] };
}

/** A member that was off and never got the snapshot must later catch up from the others, not start from an empty database. */
function withoutRestore(record: ClusterRecord): ClusterRecord {
  const started = new Set(record.hosts.filter(({ etcdStarted }) => etcdStarted).map(({ name }) => name));
  return {
    ...record,
    restore: undefined,
    initialMembers: record.initialMembers.filter(({ name }) => started.has(name)),
  };
}

/** The second round's own steps. */
export function restoreSteps(record: ClusterRecord, { nodes }: HostSet): ClusterStep[] {
  const machines = new Map(nodes.map(({ name, machineId }) => [name, machineId]));
  const stayed = nodes.filter(({ facts }) => facts?.installation);
  const run: ClusterStep["run"] = async (runtime, control) => {
    await waitUntil(control, async () => {
      const api = await runtime.api();
      for (const { metadata, status } of await api.list<NodeObject>("/api/v1/nodes")) {
        // An enrolled worker finds the restored cluster by itself.
        const isEnrolled =
          metadata.labels?.[ENROLLED] !== undefined && metadata.labels[CONTROL_PLANE_LABEL] === undefined;
        if (isEnrolled && !machines.has(metadata.name)) continue;
        const isOurs =
          metadata.annotations?.[OWN_LABELS] !== undefined || record.hosts.some(({ name }) => name === metadata.name);
        const machineId = status.nodeInfo?.machineID ?? "";
        const isStaying = machines.get(metadata.name) === machineId;
        // The backup may have been taken during a drain.
        if (isStaying && metadata.annotations?.[CORDONED] !== undefined) await liftCordon(api, metadata.name);
        if (!isOurs || isStaying) continue;
        // The backup may be from before its removal.
        if (machineId) await blockHost(api, { name: metadata.name, machineId });
        await deleteNode(api, metadata.name);
      }
      const blocks = await listBlocks(api);
      for (const node of nodes) if (blocks.includes(blockName(node))) await unblockHost(api, node);
      return undefined;
    });
  };
  return [
    { id: "cluster/prune", title: "delete the Nodes of hosts that are gone", needs: [], run },
    ...(stayed.length > 0 ? [restartAddons(new Set(stayed.map(({ name }) => name)))] : []),
    recordStep("restored", "note that the restore is done", withoutRestore),
  ];
}
