import { waitUntil } from "../../engine/retry.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { leasePath } from "../../kube/lease.ts";
import type { KubeObject, NodeObject } from "../../kube/objects.ts";
import { compareResourceVersions } from "../../kube/resource-version.ts";
import { ENROLLED } from "../../node/kubelet.ts";
import { CONTROL_PLANE_LABEL } from "../../spec/cluster.ts";
import type { ClusterRecord, HostRecord, RestoreRecord } from "../../state/state.ts";
import { redirectKubeProxy } from "../system-objects/kube-proxy.ts";
import { OWN_LABELS } from "./node.ts";
import { CORDONED, deleteNode, liftCordon } from "./remove.ts";
import { blockHost, blockName, listBlocks, unblockHost } from "./removed-hosts.ts";
import { type ClusterStep, clusterStep, recordStep } from "./runtime.ts";
import { exemptSystem } from "./webhooks.ts";

// The steps that only a restore has.

/** From here on the state knows of no etcd member, so the next pass bootstraps a new etcd cluster. */
export function noteStopped(restore: RestoreRecord, leaving: HostRecord[]): ClusterStep {
  const gone = new Set(leaving.map(({ name }) => name));
  return recordStep("stopped", "note that no old member runs", (record) => ({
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
}

/** The new leaders would wait for the backup's leases to run out. What the backup holds has a revision below `restored`. */
export async function dropLeaders(api: KubeClient, restored: number): Promise<void> {
  for (const name of ["kube-controller-manager", "kube-scheduler"]) {
    const path = leasePath(name);
    const { resourceVersion } = (await api.get<KubeObject>(path))?.metadata ?? {};
    if (compareResourceVersions(resourceVersion, String(restored)) <= 0) {
      parse(await api.send({ method: "DELETE", path, body: { preconditions: { resourceVersion } } }), path);
    }
  }
}

/** Clears the way in the restored API, and makes its Nodes and its list of removed hosts match the `nodes` of today. */
export function pruneNodes(record: ClusterRecord, nodes: HostRecord[]): ClusterStep {
  const machines = new Map(nodes.map(({ name, machineId }) => [name, machineId]));
  const proxy = `127.0.0.1:${record.cluster.spec.api.proxyPort}`;
  const run: ClusterStep["run"] = async (runtime, control) => {
    await waitUntil(control, async () => {
      const api = await runtime.api();
      await exemptSystem(api, record.cluster);
      await dropLeaders(api, record.restore?.revision ?? 0);
      for (const { metadata, status } of await api.list<NodeObject>("/api/v1/nodes")) {
        // An enrolled worker finds the restored cluster by itself.
        const isEnrolled =
          metadata.labels?.[ENROLLED] !== undefined && metadata.labels[CONTROL_PLANE_LABEL] === undefined;
        if (isEnrolled && !machines.has(metadata.name)) continue;
        const isOurs =
          metadata.annotations?.[OWN_LABELS] !== undefined ||
          record.hosts.some(({ name }) => name === metadata.name) ||
          record.restore?.dead.includes(metadata.name);
        const machineId = status.nodeInfo?.machineID ?? "";
        const isStaying = machines.get(metadata.name) === machineId;
        // The backup may have been taken during a drain.
        if (isStaying && metadata.annotations?.[CORDONED] !== undefined) await liftCordon(api, metadata.name);
        if (!isOurs || isStaying) continue;
        // The backup may be from before its removal.
        if (machineId) await blockHost(api, { name: metadata.name, machineId });
        await deleteNode(api, metadata.name);
      }
      // An adopted cluster whose endpoint was one of those hosts now uses the nodes' proxy.
      if (record.status.adopted?.endpoint === proxy) await redirectKubeProxy(api, proxy);
      const blocks = await listBlocks(api);
      for (const node of nodes) if (blocks.includes(blockName(node))) await unblockHost(api, node);
      return undefined;
    });
  };
  return clusterStep("prune", "delete the Nodes of hosts that are gone", run);
}

/** A member that was off and never got the snapshot must later catch up from the others, not start from an empty database. */
export function noteRestored(): ClusterStep {
  return recordStep("restored", "note that the restore is done", (record) => {
    const started = new Set(record.hosts.filter(({ etcdStarted }) => etcdStarted).map(({ name }) => name));
    const initialMembers = record.initialMembers.filter(({ name }) => started.has(name));
    return { ...record, restore: undefined, initialMembers };
  });
}
