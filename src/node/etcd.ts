import { describeBackup } from "../backup/archive.ts";
import { asset } from "../os/files.ts";
import { secondsOf } from "../spec/fields.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, PKI, SCRIPTS } from "./input.ts";
import { unitFile } from "./units.ts";

export const EXTERNAL_ETCD = {
  caFile: `${PKI}/external-etcd/ca.crt`,
  certFile: `${PKI}/external-etcd/client.crt`,
  keyFile: `${PKI}/external-etcd/client.key`,
} as const;

/** What a control plane needs for an external etcd, or for scheduled backups of its own. */
export function etcdFiles({ cluster, clusterId, variant, content, controlPlanes }: NodeInput): NodeFile[] {
  const { external, snapshots } = cluster.spec.etcd ?? {};
  if (external && content.etcdClient) {
    return [
      file(EXTERNAL_ETCD.caFile, content.etcdClient.caFile, 0o644, "components"),
      file(EXTERNAL_ETCD.certFile, content.etcdClient.certFile, 0o644, "components"),
      file(EXTERNAL_ETCD.keyFile, content.etcdClient.keyFile, 0o600, "components"),
      file(`${CONFIG}/etcd-endpoints`, lines(external.endpoints.join()), 0o644),
    ];
  }
  if (!snapshots) return [];
  return [
    file(`${CONFIG}/backup/backup.json`, describeBackup(cluster, clusterId, variant.kubernetes, controlPlanes), 0o600),
    file(`${SCRIPTS}/snapshots.sh`, asset("node/snapshots.sh"), 0o755, "snapshots"),
    unitFile("snapshots", {
      description: "Scheduled etcd backups",
      after: [],
      service: [`ExecStart=/bin/sh ${SCRIPTS}/snapshots.sh ${secondsOf(snapshots.every)} ${snapshots.keep}`, "Nice=10"],
    }),
  ];
}
