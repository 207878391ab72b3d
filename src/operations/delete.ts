import { guardGeneration } from "../cluster/checks/state.ts";
import { observeHost, refuseOlderState } from "../cluster/observe/observe.ts";
import { label } from "../cluster/observe/world.ts";
import { reset } from "../cluster/steps/install.ts";
import { forget } from "../cluster/steps/remove.ts";
import { type Change, mergeChanges } from "../engine/change.ts";
import { inOrder } from "../engine/step.ts";
import { GarboardError, type Problem, refuse } from "../errors.ts";
import { providerStatusOf } from "../providers/lookup.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { isStacked } from "../spec/cluster.ts";
import { scheduleOf } from "../spec/snapshots.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

export interface DeleteOptions extends Options {
  name: string;
  /** Go ahead without asking. */
  yes?: boolean | undefined;
  /** Leave hosts that cannot be logged in to as they are, rather than refusing. */
  skipUnreachable?: boolean | undefined;
}

export interface DeleteResult {
  cluster: string;
  /** Hosts that were not reset. */
  skipped: string[];
}

/** Leaves the hosts as they were found, destroys what a provider made, and forgets the cluster. */
export function deleteCluster(options: DeleteOptions): Promise<DeleteResult> {
  const { name } = options;
  return Session.open(name, { name: "delete", changes: true, logged: true }, options, async (session) => {
    const record = await session.existingRecord();
    if (record.cluster.spec.deletionProtection) {
      throw new GarboardError("refused", `${name} has deletionProtection; nothing was changed`, {
        hint: "set `deletionProtection: false` in its file, apply that, and then delete it.",
      });
    }
    const provider = await session.provider(record.cluster, record.id);
    const destroy = await provider.destroy?.({
      record,
      status: providerStatusOf(record),
      keys: await session.state.keys(),
      locate: session.locate,
      machinesOnly: false,
    });
    const lost = destroy ? new Map<HostRecord, Problem>() : await unreachable(session, record);
    // A provider needs no login to destroy its machines, but an outdated copy of the state may lack deletionProtection.
    if (destroy && !record.deleting) await refuseOlderState(record, session.observer(0));
    if (!options.skipUnreachable) refuse([...lost.values()]);

    const reason = destroy ? "destroy the machine and its disk" : "stop its pods, erase their data, and reset the host";
    const kept = isStacked(record.cluster) ? [] : ["its data stays in the external etcd"];
    const schedule = scheduleOf(record);
    if (schedule) kept.push(schedule.to ? `its backups stay in ${schedule.to}` : "its backups go with its hosts");
    if (record.enrols) kept.push("machines that joined from a bundle keep running: run `bootstrap.sh --reset` on each");
    const changes: Change[] = [];
    const removal = (host: HostRecord): Change => {
      const reasons = [lost.has(host) ? "forget it: it keeps its data and keys until you wipe it" : reason];
      return { action: "remove", subject: host.name, reasons };
    };
    mergeChanges(changes, [
      ...(destroy?.changes ?? record.hosts.map(removal)),
      { action: "remove", subject: "cluster", reasons: ["erase its keys and state", ...kept] },
    ]);
    const resets = record.hosts
      .filter((host) => !lost.has(host))
      .flatMap((h) => inOrder(reset(h, record.id), forget(h)));
    const steps = destroy?.steps ?? resets;
    const skipped = [...lost.keys()].map((host) => host.name);
    session.announce({ changes, warnings: destroy?.warnings ?? [], unreachable: skipped, steps });
    await session.confirm(`Delete ${name} and all that it holds?`, options.yes);

    await session.state.update((latest) => ({ ...latest, deleting: true }));
    await session.run(steps);
    await session.state.erase();
    return { cluster: name, skipped };
  });
}

async function unreachable(session: Session, record: ClusterRecord): Promise<Map<HostRecord, Problem>> {
  const observer = session.observer(session.options.wait ?? 10);
  const lost = new Map<HostRecord, Problem>();
  const seen = await Promise.all(
    record.hosts.map(async (host) => {
      const { facts, failure } = await observeHost(host.target, [], observer);
      const hint = `${failure?.hint ?? ""} To leave it as it is, add --skip-unreachable.`.trim();
      if (failure) lost.set(host, { message: `${label(host)}: ${failure.message}`, hint, log: failure.log });
      return facts;
    }),
  );
  refuse(guardGeneration(record, seen), "bad-state");
  return lost;
}
