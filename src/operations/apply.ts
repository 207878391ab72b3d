import { readUserContent } from "../bundle/bundle.ts";
import { etcdVersion } from "../bundle/kubeadm.ts";
import { guardFile, guardMembers } from "../cluster/guards.ts";
import { observe } from "../cluster/observe.ts";
import { type ClusterPlan, type Intent, planCluster, refuse, variantFor } from "../cluster/plan.ts";
import type { Change } from "../engine/change.ts";
import { count } from "../errors.ts";
import { type ClusterImage, openImage, verifyImage } from "../image/image.ts";
import { stockImage } from "../image/stock.ts";
import { createKeys } from "../pki/keys.ts";
import type { MachinePlan } from "../providers/provider.ts";
import type { Cluster } from "../spec/cluster.ts";
import { type ClusterFile, invalid } from "../spec/load.ts";
import { type ClusterRecord, newRecord } from "../state/ledger.ts";
import { Session } from "./session.ts";
import type { Plan } from "./types.ts";
import { type FileOptions, readClusterFile } from "./validate.ts";

export interface ApplyOptions extends FileOptions {
  /** Go ahead without asking. */
  yes?: boolean | undefined;
}

export interface ApplyResult {
  cluster: string;
  /** What was done. Empty if the cluster matched the file already. */
  changes: Change[];
  /** Hosts that could not be reached, and were left as they are. */
  unreachable: string[];
}

/** Works out what would change, and changes nothing. */
export async function plan(options: FileOptions): Promise<Plan> {
  const file = await readRunnableFile(options);
  return Session.open(file.cluster.metadata.name, { name: "plan", logged: true }, options, async (session) => {
    const { intent, machines } = await prepare(session, file, false);
    const next = machines.before.length > 0 ? machineStage(machines) : await clusterStage(session, intent, machines);
    return announce(session, file, next);
  });
}

/** Makes the cluster match the file, and resolves when it works. After any interruption, call it again. */
export async function apply(options: ApplyOptions): Promise<ApplyResult> {
  const file = await readRunnableFile(options);
  const { name } = file.cluster.metadata;
  return Session.open(name, { name: "apply", changes: true, logged: true }, options, async (session) => {
    const { intent, machines, isNew } = await prepare(session, file, true);
    const agreed: Change[] = [];
    const execute = async (stage: ClusterPlan): Promise<void> => {
      // Having agreed to a new machine, the user is not asked again about its joining.
      const isCovered = (change: Change): boolean =>
        agreed.length > 0 &&
        (change.action === "add" || agreed.some((c) => c.subject === change.subject && c.action === "remove"));
      const fresh = stage.changes.filter((change) => !isCovered(change));
      announce(session, file, stage);
      if (fresh.length > 0) await session.confirm(`Apply these changes to ${name}?`, options.yes);
      if (isNew && agreed.length === 0) await session.ledger.create(intent.record, intent.keys);
      agreed.push(...fresh);
      await session.run(stage.steps, new Set(stage.unreachable));
    };

    if (machines.before.length > 0) await execute(machineStage(machines));
    const stage = await clusterStage(session, intent, machines);
    await execute(stage);
    await session.run(machines.after);
    return { cluster: name, changes: agreed, unreachable: stage.unreachable };
  });
}

async function readRunnableFile(options: FileOptions): Promise<ClusterFile> {
  const file = await readClusterFile(options);
  const missing = await file.missingFiles();
  if (missing.length > 0) throw invalid(options.file, missing);
  return file;
}

async function prepare(
  session: Session,
  file: ClusterFile,
  verify: boolean,
): Promise<{ intent: Intent; machines: MachinePlan; isNew: boolean }> {
  const { cluster } = file;
  const stored = await session.ledger.record();
  const [image, keys, content] = await Promise.all([
    imageFor(session, cluster, stored, verify),
    stored ? session.ledger.keys() : createKeys(),
    readUserContent(cluster, session.secrets),
  ]);
  const versions = { kubernetes: image.kubernetes, etcd: etcdVersion({ cluster, variant: variantFor(image) }) };
  const record = stored ?? newRecord(cluster, versions.kubernetes, versions.etcd);
  refuse(guardFile(file, record, versions));
  const machines = await session.provider(cluster, record.id).plan();
  if (machines.before.length > 0) refuse(guardMembers(record, machines.members));
  return { intent: { file, image, content, record, keys }, machines, isNew: !stored };
}

async function imageFor(
  session: Session,
  { spec }: Cluster,
  record: ClusterRecord | undefined,
  verify: boolean,
): Promise<ClusterImage> {
  const { signal } = session;
  if (spec.image) {
    const image = await openImage(spec.image);
    if (verify) await verifyImage(image, signal);
    return image;
  }
  // A version without a patch must not move a running cluster when a newer patch comes out.
  const kubernetes = record?.kubernetes.startsWith(`${spec.kubernetes}.`) ? record.kubernetes : (spec.kubernetes ?? "");
  const onStage = (message: string): void => session.emit({ type: "stage", message });
  return stockImage({ kubernetes, cache: session.folders.cache, signal, verify, onStage });
}

/** Machines that do not run cannot be observed, so the rest is planned once they do. */
function machineStage({ changes, before }: MachinePlan): ClusterPlan {
  return { changes, steps: before, warnings: [], unreachable: [] };
}

async function clusterStage(session: Session, intent: Intent, machines: MachinePlan): Promise<ClusterPlan> {
  const { cluster } = intent.file;
  session.emit({ type: "stage", message: `looking at ${count(machines.members.length, "host")}` });
  const world = await observe(cluster, intent.record, machines.members, session.observer(), (hosts) =>
    session.client(session.routes(hosts, cluster), intent.keys),
  );
  const planned = planCluster(intent, world);
  const changes = [...planned.changes];
  for (const removal of machines.changes.filter(({ action }) => action === "remove")) {
    const same = changes.find(({ subject }) => subject === removal.subject);
    if (same) same.reasons.push(...removal.reasons);
    else changes.push(removal);
  }
  return { ...planned, changes };
}

function announce(session: Session, file: ClusterFile, stage: ClusterPlan): Plan {
  const warnings = [...file.warnings, ...stage.warnings];
  const steps = stage.steps.map(({ id, title, host, needs }) => ({ id, title, host, needs }));
  const result = { cluster: session.name, changes: stage.changes, warnings, unreachable: stage.unreachable, steps };
  for (const problem of warnings) session.emit({ type: "warning", problem });
  session.emit({ type: "plan", plan: result });
  return result;
}
