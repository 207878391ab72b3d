import { join } from "node:path";
import type { Problem } from "../../errors.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import type { Versions } from "../checks/upgrade.ts";
import { beginUpgrade } from "../steps/backup.ts";
import { type ClusterStep, recordStep } from "../steps/runtime.ts";
import { type Enrolled, needBundles, planesBehind } from "./enrolled.ts";
import type { Intent } from "./intent.ts";

// What a round that upgrades has beyond its nodes' steps.

const ONE_MINOR = {
  message: "with enrolled control planes, an upgrade goes one minor version at a time",
  hint: "put the next one into the file.",
};

/** Only their bundles can move enrolled control planes, so the cluster may not run ahead of them. */
export function guardEnrolled(
  { file, record, image, later }: Intent,
  enrolled: Enrolled[],
  isUpgrade: boolean,
): Problem[] {
  const behind = isUpgrade ? planesBehind(enrolled, record.kubernetes) : [];
  return [
    ...needBundles(file.cluster, behind, `it must run ${record.kubernetes} before this upgrade`),
    ...(later.length > 0 && planesBehind(enrolled, image.kubernetes).length > 0 ? [ONE_MINOR] : []),
  ];
}

export function planUpgrade(
  intent: Intent,
  record: ClusterRecord,
  to: Versions,
  sources: HostRecord[],
  isResumed: boolean,
): { steps: ClusterStep[]; reasons: string[] } {
  const out = join(intent.backupFolder, `${record.id.slice(0, 8)}-before-${to.kubernetes}.tar`);
  const hasBackup = isResumed && record.upgrade?.kubernetes === to.kubernetes;
  const moves = (["kubernetes", "etcd"] as const).filter((key) => record[key] !== to[key]);
  return {
    steps: [
      ...(hasBackup ? [] : [beginUpgrade({ record, sources, out }, to.kubernetes)]),
      recordStep("upgraded", "note the new version", (latest) => ({ ...latest, ...to, upgrade: undefined })),
    ],
    reasons: [
      ...moves.map((key) => `upgrade ${key === "etcd" ? key : "Kubernetes"} from ${record[key]} to ${to[key]}`),
      ...(hasBackup ? [] : [`first back up etcd to ${out}`]),
      ...intent.later.map((version) => `then upgrade every node again, to ${version}`),
    ],
  };
}
