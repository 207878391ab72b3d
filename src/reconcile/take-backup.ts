import { observeOwnHosts } from "../cluster/observe/observe.ts";
import type { SeenHost } from "../cluster/observe/world.ts";
import { planBackup } from "../cluster/plan/backup.ts";
import { BACKUP_DEADLINE, type BackupRequest, saveBackup } from "../cluster/steps/backup.ts";
import { type ClusterStep, clusterStep } from "../cluster/steps/runtime.ts";
import { hasCode } from "../errors.ts";
import { runsStaticPods } from "../spec/roles.ts";
import type { Session } from "./session.ts";

/** Backs the cluster up to `out`. It needs no lock, and one surviving member is enough. */
export async function takeBackup(
  session: Session,
  out: string,
  recipients: BackupRequest["recipients"],
): ReturnType<typeof saveBackup> {
  const record = await session.existingRecord();
  const seen = await observeOwnHosts(record, record.hosts.filter(runsStaticPods), session.observer());
  const { members, healthy, controlPlanes, warnings } = planBackup(record, await session.state.keys(), seen);
  for (const problem of warnings) session.emit({ type: "warning", problem });
  const result = { bytes: 0, sha256: "", encrypted: false };
  const run: ClusterStep["run"] = async (runtime, control) => {
    const revisionOf = (host: SeenHost): Promise<number> =>
      runtime
        .perform(host, { script: "snapshot", args: ["revision"] }, control)
        .then(Number, (error: unknown) =>
          hasCode(error, "unreachable", "command-failed") ? 0 : Promise.reject(error),
        );
    let sources = healthy;
    if (sources.length === 0) {
      const revisions = new Map(
        await Promise.all(members.map(async (host) => [host, await revisionOf(host)] as const)),
      );
      sources = members.toSorted((a, b) => (revisions.get(b) ?? 0) - (revisions.get(a) ?? 0));
      const hint = "the backup comes from the member that has got furthest, and may lack the last writes.";
      session.emit({ type: "warning", problem: { message: "etcd has no quorum", hint } });
    }
    const request = { record, sources, controlPlanes, out, recipients };
    Object.assign(result, await saveBackup(request, runtime, control));
  };
  await session.run([{ ...clusterStep("backup", "back up etcd", run), deadline: BACKUP_DEADLINE }]);
  return result;
}
