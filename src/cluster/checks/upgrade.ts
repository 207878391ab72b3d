import { GarboardError, type Problem } from "../../errors.ts";
import type { ClusterImage } from "../../image/image.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import { isControlPlane, isStacked } from "../../spec/cluster.ts";
import type { ClusterFile } from "../../spec/load.ts";
import { compareVersions, minorOf } from "../../spec/versions.ts";
import type { ClusterRecord } from "../../state/state.ts";
import { hasHealthyEtcd, type Membership } from "../observe/membership.ts";
import { type ApiFacts, hasJoined, hasMarker, isReachable, label, type Node } from "../observe/world.ts";

// Pure checks of a change of version.

export interface Versions {
  kubernetes: string;
  etcd: string;
}

/** How many minor versions a kubelet may be behind the API servers. */
const KUBELET_SKEW = 3;

/** From before this release of 3.5, removed members can reappear in 3.6. */
const ETCD_BEFORE_3_6 = "3.5.26";

export function placeOfVersion(file: ClusterFile): Problem["at"] {
  return file.locate(file.cluster.spec.image ? "image" : "kubernetes");
}

/** What can be refused without looking at a host. */
export function guardVersions(file: ClusterFile, record: ClusterRecord, from: Versions, to: Versions): Problem[] {
  const { name } = record.cluster.metadata;
  const at = placeOfVersion(file);
  const restore = `to go back, run \`garboard etcd restore\` with this file and the backup from before the upgrade${record.upgrade ? `, ${record.upgrade.backup}` : ""}.`;
  const goesBack = (what: string, was: string, now: string, hint: string): Problem[] => [
    { message: `${name} runs ${what} ${was}, and the file asks for ${now}, which is older`, hint, at },
  ];
  if (record.restore && to.kubernetes !== record.kubernetes) {
    return [
      {
        message: `a restore with Kubernetes ${record.kubernetes} is unfinished`,
        hint: "finish it with that version first.",
        at,
      },
    ];
  }
  if (compareVersions(to.kubernetes, from.kubernetes) < 0)
    return goesBack("Kubernetes", from.kubernetes, to.kubernetes, restore);
  if (!isStacked(file.cluster)) return [];

  const [was, now] = [minorOf(from.etcd), minorOf(to.etcd)];
  const isChosen = dig(file.cluster.kubeadm, "cluster", "etcd", "local", "imageTag") !== undefined;
  if (compareVersions(to.etcd, from.etcd) < 0 && !(isChosen && was === now)) {
    return goesBack("etcd", from.etcd, to.etcd, `use an image with a newer etcd. Or, ${restore}`);
  }
  const stop =
    now > was + 1 ? `3.${was + 1}` : now === 6 && compareVersions(from.etcd, ETCD_BEFORE_3_6) < 0 && ETCD_BEFORE_3_6;
  if (!stop) return [];
  const hint = `first apply an image of Kubernetes ${from.kubernetes} with etcd ${stop}, or a later patch of it.`;
  return [{ message: `etcd cannot go straight from ${from.etcd} to ${to.etcd}`, hint, at }];
}

/** The newest versions that any control plane runs. One that failed and went back has left no trace. */
export function runningVersions(record: ClusterRecord, nodes: Node[]): Versions {
  const planes = nodes.filter(isControlPlane);
  const newest = (known: string, component: string, unseen?: string): string =>
    planes
      .flatMap(({ facts }) => (facts ? facts.installation?.versions[component] : unseen) ?? [])
      .map((version) => version.replace(/^v/, ""))
      .reduce((a, b) => (compareVersions(b, a) > 0 ? b : a), known);
  return {
    kubernetes: newest(record.kubernetes, "kube-apiserver", record.upgrade?.kubernetes),
    etcd: newest(record.etcd, "etcd"),
  };
}

/** An upgrade whose first control plane went back has not begun, and its backup has aged since. */
export function hasBegun(record: ClusterRecord, nodes: Node[]): boolean {
  const { kubernetes, etcd } = runningVersions(record, nodes);
  const isInTurn = nodes.some(({ role, facts }) => role === "control-plane" && facts && hasMarker(facts, "dirty/turn"));
  return record.upgrade !== undefined && (isInTurn || kubernetes !== record.kubernetes || etcd !== record.etcd);
}

export interface UpgradeSubject {
  file: ClusterFile;
  record: ClusterRecord;
  nodes: Node[];
  membership: Membership | undefined;
  api: ApiFacts | undefined;
  /** The version of this round, and the one at the end of the way. */
  next: string;
  last: string;
}

export function guardUpgrade({ file, record, nodes, membership, api, next, last }: UpgradeSubject): Problem[] {
  const problems: Problem[] = [];
  const isNew = !hasBegun(record, nodes);
  const first = `go back to ${record.kubernetes} in the file, and apply that first.`;
  for (const node of nodes.filter(isControlPlane)) {
    if (!isReachable(node)) {
      const hint = "every control plane is upgraded before any worker. Bring it back, or take it out of the file.";
      problems.push({ message: `${label(node)}: it cannot be upgraded while it is unreachable`, hint });
    } else if (
      isNew &&
      membership?.paths.get(node.name) === "member" &&
      hasJoined(node) &&
      !hasHealthyEtcd(node.facts)
    ) {
      problems.push({ message: `${label(node)}: its etcd is not healthy, so no upgrade begins`, hint: first });
    }
  }
  if (!api && isNew) problems.push({ message: "no API server answers, so no upgrade begins", hint: first });

  const upgraded = new Set(nodes.filter(isReachable).map(({ name }) => name));
  for (const { metadata, status } of api?.nodes ?? []) {
    const version = status.nodeInfo?.kubeletVersion ?? last;
    if (minorOf(version) >= minorOf(upgraded.has(metadata.name) ? next : last) - KUBELET_SKEW) continue;
    const message = `the kubelet of ${metadata.name} is at ${version}, and would be more than ${KUBELET_SKEW} minor versions behind`;
    problems.push({ message, hint: "upgrade or remove that node first." });
  }

  const removed = (api?.deprecated ?? []).filter(({ removedIn }) => minorOf(removedIn) <= minorOf(last));
  if (removed.length > 0 && !file.cluster.spec.upgrade?.allowRemovedApis) {
    problems.push({
      message: `clients have used APIs that Kubernetes ${last} lacks: ${formatList([...new Set(removed.map(({ name }) => name))], 10)}`,
      hint: "move them to the newer APIs. API servers remember such use until they restart, so then set upgrade.allowRemovedApis: true.",
      at: placeOfVersion(file),
    });
  }
  return problems;
}

/** The images that lead from the cluster's version to the last one, a minor version at a time. */
export async function wayTo(
  file: ClusterFile,
  record: ClusterRecord,
  last: ClusterImage,
  find: (minor: string) => Promise<ClusterImage | undefined>,
): Promise<ClusterImage[]> {
  const way: ClusterImage[] = [];
  for (let minor = minorOf(record.kubernetes) + 1; minor < minorOf(last.kubernetes); minor++) {
    const image = await find(`1.${minor}`);
    if (!image) {
      throw new GarboardError(
        "refused",
        `the way from ${record.kubernetes} to ${last.kubernetes} leads through 1.${minor}`,
        {
          hint: `list an image of 1.${minor} in upgrade.via. Nothing was changed.`,
          at: placeOfVersion(file),
        },
      );
    }
    way.push(image);
  }
  return [...way, last];
}
