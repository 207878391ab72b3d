import { describeBackup } from "../../backup/archive.ts";
import { asset } from "../../os/files.ts";
import { secondsOf } from "../../spec/fields.ts";
import type { NodeService } from "../component.ts";
import { CONFIG, file, SCRIPTS } from "../input.ts";
import { etcd } from "./etcd.ts";

/** Scheduled backups, which each etcd member keeps on its own disk. */
export const snapshots: NodeService<"snapshots"> = {
  name: "snapshots",
  unit: "garboard-snapshots",
  label: "scheduled backups",
  title: "schedule backups",
  stage: "optional",
  setting: "etcd.snapshots",
  impact: "none",
  runsOn: (placement) => etcd.runsOn(placement) && placement.cluster.spec.etcd?.snapshots !== undefined,
  files: ({ cluster, status, clusterId, variant, controlPlanes }) => [
    file(
      `${CONFIG}/backup/backup.json`,
      describeBackup({ cluster, status }, clusterId, variant.kubernetes, controlPlanes),
      0o600,
    ),
    file(`${SCRIPTS}/snapshots.sh`, asset("node/snapshots.sh"), 0o755, "snapshots"),
  ],
  definition({ cluster }) {
    const schedule = cluster.spec.etcd?.snapshots;
    const args = schedule && `${secondsOf(schedule.every)} ${schedule.keep}`;
    return {
      description: "Scheduled etcd backups",
      after: [],
      service: [`ExecStart=/bin/sh ${SCRIPTS}/snapshots.sh ${args}`, "Nice=10"],
    };
  },
};
