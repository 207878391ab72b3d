import { z } from "zod";
import { withVolume } from "../cluster/checks/losses.ts";
import { guardReboot } from "../cluster/checks/reboot.ts";
import { guardUnfinished } from "../cluster/checks/state.ts";
import { holdsMember, servesExternalEtcd } from "../cluster/observe/etcd-members.ts";
import { observeOwn } from "../cluster/observe/observe.ts";
import { type NodeReboot, planReboot } from "../cluster/plan/reboot.ts";
import { servingDaemonPods } from "../cluster/steps/endpoints.ts";
import { isMovable } from "../cluster/steps/evict.ts";
import { probedDaemonSets } from "../cluster/steps/readiness.ts";
import { podsOn } from "../cluster/steps/remove.ts";
import { refuse } from "../errors.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { quietly } from "../reconcile/quietly.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { runsApiServer } from "../spec/roles.ts";
import { formatDocument, parseDocument } from "../state/document.ts";
import type { HostRecord } from "../state/state.ts";
import { type Selection, selectHosts } from "./selection.ts";

export interface RebootOptions extends Options, Selection {
  name: string;
  /** Go ahead without asking. */
  yes?: boolean | undefined;
}

export interface RebootResult {
  cluster: string;
  /** The nodes that this run saw back, in order. */
  rebooted: string[];
}

/** An unfinished rolling reboot. */
interface Progress {
  began: string;
  /** All nodes that were chosen, and those of them that are done. */
  nodes: string[];
  done: string[];
  /** The node that is being rebooted. Once it may have been told to reboot, also the boot that is to end. */
  turn?: { node: string; boot?: string | undefined } | undefined;
}

const progressSchema = z.object({
  began: z.string(),
  nodes: z.array(z.string()),
  done: z.array(z.string()),
  turn: z.object({ node: z.string(), boot: z.string().optional() }).optional(),
});

const PROGRESS = "reboot.json";

/** Drains and reboots nodes, one at a time. After any interruption, call it again: it goes on with those that are left. */
export function reboot(options: RebootOptions): Promise<RebootResult> {
  const { name } = options;
  return Session.open(name, { name: "reboot", changes: true, logged: true }, options, async (session) => {
    const { store } = session;
    const record = await session.existingRecord();
    const chosen = selectHosts(record, options).map((host) => host.name);
    refuse(guardUnfinished(record));
    const progress = await readProgress(session, chosen);
    const { turn: current } = progress;
    const isDue = ({ name: node }: HostRecord): boolean =>
      node === current?.node || (chosen.includes(node) && !progress.done.includes(node));
    const hosts = record.hosts.filter(isDue);

    const keys = await session.state.keys();
    const world = await observeOwn(record, session.observer(), (servers) =>
      session.client(session.routes(servers, record.cluster), keys),
    );
    refuse(guardReboot(hosts, current?.boot && current.node, world));
    const controlPlanes = record.hosts.filter(runsApiServer);
    const members = record.hosts.filter(
      (host) => holdsMember(host, record) || servesExternalEtcd(host, record.cluster),
    );
    const provider = await session.provider(record.cluster, record.id);
    const reboots = await mapAtOnce(16, hosts, async (host): Promise<NodeReboot> => {
      const isBegun = host.name === current?.node;
      const isUp = world.hosts.some((seen) => seen.name === host.name);
      const now = isUp ? (await quietly(session, host, { script: "reboot" })).trim() : undefined;
      const boot = (isBegun && current.boot) || (now ?? "");
      const note: NodeReboot["note"] = (stage) => {
        if (stage === "done") progress.done.push(host.name);
        progress.turn = stage === "done" ? undefined : { node: host.name, boot: stage === "told" ? boot : undefined };
        return store.write(name, PROGRESS, formatDocument(progress));
      };
      const pods = world.api ? await podsOn(world.client, host.name) : [];
      const powerOn = async (): Promise<void> => provider.powerOn?.(host.name);
      return {
        host,
        cluster: record.cluster,
        controlPlanes,
        members,
        boot,
        isBegun,
        hasGone: boot !== now,
        pods: pods.filter(isMovable),
        daemonPodsWithData: await servingDaemonPods(world.client, withVolume(pods, "emptyDir")),
        daemonSets: probedDaemonSets(pods, isBegun),
        note,
        powerOn,
      };
    });

    const { problems, ...plan } = planReboot(record, reboots, world);
    refuse(problems);
    if (progress.done.length > 0) {
      const message = `this finishes the reboot that began at ${progress.began}, and leaves out the nodes that are done`;
      plan.warnings.push({ message, hint: "to reboot those again too, run it once more afterwards." });
    }
    session.announce(plan);
    await session.confirm(`Reboot these nodes of ${name}, one at a time?`, options.yes);
    await session.run(plan.steps, plan.servers);
    await store.remove(name, PROGRESS);
    return { cluster: name, rebooted: plan.changes.map(({ subject }) => subject) };
  });
}

/** Another choice of nodes begins afresh, but still finishes the node that was interrupted. */
async function readProgress({ store, name }: Session, nodes: string[]): Promise<Progress> {
  const text = await store.read(name, PROGRESS);
  const earlier = text === undefined ? undefined : parseDocument<Progress>(store, name, PROGRESS, text, progressSchema);
  if (earlier?.nodes.join() === nodes.join()) return earlier;
  return { began: new Date().toISOString(), nodes, done: [], turn: earlier?.turn };
}
