import { identify } from "../cluster/observe/identify.ts";
import { appliedStamps } from "../cluster/plan/stamps.ts";
import type { Change } from "../engine/change.ts";
import type { ClusterRecord } from "../state/state.ts";
import type { Finding } from "../support/evidence.ts";
import { clearRestoring, tendBackups } from "./backups.ts";
import type { DesiredState } from "./desired-state.ts";
import { awaitHealth } from "./health.ts";
import { withProviderSettings } from "./machines.ts";
import type { Pass } from "./passes.ts";
import type { Session } from "./session.ts";

// How a cluster stands once every step has run.

export interface ApplyResult {
  cluster: string;
  /** What was done. Empty if there was nothing to do. */
  changes: Change[];
  /** Hosts that could not be reached, and were left as they are. */
  unreachable: string[];
  /** Those of them that may lack something which the file asks for. */
  pending: string[];
  /** What is still wrong, as `status` and `diagnose` judge it. */
  faults: Finding[];
  /** No host is pending, and no fault is left but those that are outside the file's reach. */
  converged: boolean;
}

/** A host that is off, a node that the file does not list, and a pod network that the file leaves to the user. */
export function isOutsideFile({ hosts, cluster }: ClusterRecord, { cause, host, message }: Finding): boolean {
  if (cause === "unreachable" || (host !== undefined && !hosts.some(({ name }) => name === host))) return true;
  return cluster.spec.network.plugin === "none" && /NetworkReady=false|no pod of CoreDNS/.test(message);
}

/** Notes what each host has been given. Resolves to those that were not reached, and have been given something else. */
async function noteApplied(session: Session, desired: DesiredState, { world }: Pass): Promise<string[]> {
  const { file, content, images, record } = desired;
  const { status } = await session.existingRecord();
  const stampOf = appliedStamps(file.cluster, content, images.at(-1)?.variants ?? [], status);
  const { nodes } = identify(file.cluster, record, world?.members ?? []);
  const behind = nodes
    .map((node) => ({ ...node, wanted: stampOf(node, node.settings) }))
    .filter(({ applied, wanted }) => applied !== wanted);
  const reached = new Map(behind.filter(({ facts }) => facts).map(({ name, wanted }) => [name, wanted]));
  if (reached.size > 0) {
    await session.state.update((latest) => ({
      ...latest,
      hosts: latest.hosts.map((host) => ({ ...host, applied: reached.get(host.name) ?? host.applied })),
    }));
  }
  return behind.filter(({ facts }) => !facts).map(({ name }) => name);
}

export async function concludeMachinesOnly(
  session: Session,
  { file, machines }: DesiredState,
  changes: Change[],
): Promise<ApplyResult> {
  await session.state.update((latest) => withProviderSettings(latest, file.cluster, machines));
  return { cluster: session.name, changes, unreachable: [], pending: [], faults: [], converged: true };
}

export async function conclude(
  session: Session,
  desired: DesiredState,
  last: Pass,
  changes: Change[],
): Promise<ApplyResult> {
  const pending = await noteApplied(session, desired, last);
  if (desired.record.movingFrom) await session.state.update((latest) => ({ ...latest, movingFrom: undefined }));
  await clearRestoring(session);
  const hasTended = await tendBackups(session, desired.file.cluster, last.world, changes.length > 0);
  const isExpected = (fault: Finding): boolean => isOutsideFile(desired.record, fault);
  const faults = await awaitHealth(session, isExpected, changes.length === 0 && !hasTended ? last.faults : undefined);
  const converged = pending.length === 0 && faults.every(isExpected);
  return { cluster: session.name, changes, unreachable: last.unreachable, pending, faults, converged };
}
