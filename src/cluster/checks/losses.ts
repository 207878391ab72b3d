import { basename } from "node:path/posix";
import type { Problem } from "../../errors.ts";
import { type NodeObject, type NodeRequirement, type PersistentVolume, type Pod, podName } from "../../kube/objects.ts";
import { isLocalVolume } from "../../node/volumes.ts";
import { formatList } from "../../os/format.ts";

// What a node takes with it when it leaves. All of it is pure.

/** A volume with data that no other node can reach. */
export interface StrandedVolume {
  name: string;
  claim: string;
  node: string;
}

function satisfies(value: string | undefined, { operator, values = [] }: NodeRequirement): boolean {
  const results: Record<string, boolean> = {
    In: value !== undefined && values.includes(value),
    NotIn: value === undefined || !values.includes(value),
    Exists: value !== undefined,
    DoesNotExist: value === undefined,
    Gt: Number(value) > Number(values[0]),
    Lt: Number(value) < Number(values[0]),
  };
  return results[operator] ?? false;
}

function canMount({ spec }: PersistentVolume, { name, labels = {} }: NodeObject["metadata"]): boolean {
  return (
    spec.nodeAffinity?.required?.nodeSelectorTerms.some(
      ({ matchExpressions = [], matchFields = [] }) =>
        matchExpressions.every((one) => satisfies(labels[one.key], one)) &&
        matchFields.every((one) => satisfies(name, one)),
    ) ?? true
  );
}

/** One of garboard's own was made for a claim, so it has data also once it is retained without one. */
function holdsData(volume: PersistentVolume): boolean {
  const isRetained = isLocalVolume(volume) && volume.spec.persistentVolumeReclaimPolicy !== "Delete";
  return volume.status?.phase === "Bound" || isRetained;
}

export interface Storage {
  volumes: PersistentVolume[];
  nodes: ReadonlyMap<string, NodeObject>;
  staying: NodeObject[];
}

/** `leaving` are all the nodes that go, so that two which share a volume do not count on each other. */
export function storageWithout(
  leaving: ReadonlySet<string>,
  nodes: NodeObject[],
  volumes: PersistentVolume[],
): Storage {
  return {
    volumes: volumes.filter(holdsData),
    nodes: new Map(nodes.map((node) => [node.metadata.name, node])),
    staying: nodes.filter(({ metadata }) => !leaving.has(metadata.name)),
  };
}

/** `pods` are those on the node. */
export function strandedVolumes(node: string, pods: Pod[], { volumes, nodes, staying }: Storage): StrandedVolume[] {
  const metadata = nodes.get(node)?.metadata ?? { name: node, labels: { "kubernetes.io/hostname": node } };
  const used = new Set(
    pods.flatMap(({ metadata: { name, namespace }, spec }) =>
      (spec.volumes ?? []).map(
        (one) => `${namespace}/${one.ephemeral ? `${name}-${one.name}` : one.persistentVolumeClaim?.claimName}`,
      ),
    ),
  );
  return volumes.flatMap((volume) => {
    const { claimRef, local, hostPath, nodeAffinity } = volume.spec;
    if (!canMount(volume, metadata)) return [];
    const claim = claimRef ? `${claimRef.namespace}/${claimRef.name}` : "none";
    // A folder on a host holds its data where it was used, whichever other nodes its affinity allows.
    const isWrittenHere = !!(local ?? hostPath) && used.has(claim);
    const isPinned = !!nodeAffinity?.required && !staying.some((other) => canMount(volume, other.metadata));
    return isWrittenHere || isPinned ? [{ name: volume.metadata.name, claim, node }] : [];
  });
}

/** The `folders` of local volumes that have lost their PersistentVolume, as after a restore. */
export function orphanedVolumes(node: string, folders: string[], volumes: PersistentVolume[]): StrandedVolume[] {
  return folders
    .filter((path) => !volumes.some((volume) => isLocalVolume(volume) && volume.spec.local?.path === path))
    .map((path) => ({ name: basename(path).replace(/_.*/, ""), claim: "none", node }));
}

export function describeStranded(volumes: StrandedVolume[]): string[] {
  const named = volumes.map(({ name, claim }) => `${name} (claim ${claim})`);
  return named.length > 0 ? [`strand volumes that no other node has: ${formatList(named, 50)}`] : [];
}

export function withVolume(pods: Pod[], kind: "emptyDir" | "hostPath"): Pod[] {
  return pods.filter(({ spec }) => spec.volumes?.some((volume) => volume[kind]));
}

function having(pods: Pod[], kind: "emptyDir" | "hostPath", what: string): string[] {
  const names = withVolume(pods, kind).map(podName);
  return names.length > 0 ? [`${what}: ${formatList(names, 10)}`] : [];
}

/** For any drain. */
export function describeEmptyDirs(pods: Pod[]): string[] {
  return having(pods, "emptyDir", "pods that lose their emptyDir data");
}

export function describeHostPaths(pods: Pod[]): string[] {
  return having(pods, "hostPath", "pods whose hostPath data stays behind");
}

const UNPROTECT = "set `deletionProtection: false`, and apply that by itself first.";

/** For a cluster with deletionProtection. `workers` are those that leave, if no other stays. */
export function guardLastWorkers(workers: { name: string }[]): Problem[] {
  if (workers.length === 0) return [];
  const message = `removing ${formatList(workers.map(({ name }) => name))} would leave no worker, and the cluster has deletionProtection`;
  return [{ message, hint: `keep one, or ${UNPROTECT}` }];
}

export function guardStranding(
  stranded: StrandedVolume[],
  allowed: readonly string[],
  isProtected: boolean,
): Problem[] {
  const refused = stranded.filter(({ name }) => isProtected || !allowed.includes(name));
  if (refused.length === 0) return [];
  const names = [...new Set(refused.map(({ name }) => name))];
  const nodes = formatList([...new Set(refused.map(({ node }) => node))]);
  const protection = isProtected ? ", and the cluster has deletionProtection" : "";
  const flag = `add --strand-volumes ${[...new Set(stranded.map(({ name }) => name))].join()}.`;
  return [
    {
      message: `removing ${nodes} would strand bound volumes${protection}: ${formatList(names, 50)}`,
      hint: `move their data and delete their claims, and the volumes that are retained, or ${isProtected ? UNPROTECT : flag}`,
    },
  ];
}
