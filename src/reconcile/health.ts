import { guardGeneration, guardKeys } from "../cluster/checks/state.ts";
import { directRouteTo } from "../cluster/observe/access.ts";
import { recordFinder } from "../cluster/observe/identify.ts";
import { observeApi, observeHost, serving } from "../cluster/observe/observe.ts";
import type { ApiFacts, Observation, World } from "../cluster/observe/world.ts";
import { componentsDown } from "../cluster/steps/reboot.ts";
import { pause } from "../engine/retry.ts";
import { GarboardError, messageOf } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { SERVICES } from "../node/components/index.ts";
import { mapAtOnce } from "../os/parallel.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { runsApiServer, runsStaticPods } from "../spec/roles.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";
import { findCauses } from "../support/causes.ts";
import { type Cause, type Evidence, type Finding, type HostEvidence, parseSections } from "../support/evidence.ts";
import { ownExpiries } from "../support/expiry.ts";
import { quietly } from "./quietly.ts";
import type { Session } from "./session.ts";

// status, diagnose, plan and apply all gather their evidence here, and all have `findCauses` judge it.

const HOSTS_AT_ONCE = 64;

function evidenceOf(
  record: ClusterRecord,
  keys: ClusterKeys,
  hosts: HostEvidence[],
  api: ApiFacts | undefined,
): Evidence {
  const seen = hosts.map(({ host, facts }) => ({ ...host, facts }));
  const stale = guardGeneration(
    record,
    seen.map(({ facts }) => facts),
  );
  return {
    record,
    now: Date.now(),
    hosts,
    down: {},
    certificates: ownExpiries(record, keys, hosts),
    rotation: keys.rotation?.stage,
    keyRotation: keys.keyRotation?.stage,
    state: stale.length > 0 ? stale : guardKeys(record, keys, seen),
    api: api && { ...api, pods: api.systemPods ?? [], events: [] },
  };
}

/** The findings that make a cluster unhealthy. */
export function faultsIn(session: Session, evidence: Evidence): Finding[] {
  const redact = (text: string): string => session.secrets.redact(text);
  return findCauses(evidence)
    .filter(({ level }) => level === "error")
    .map((fault) => ({ ...fault, message: redact(fault.message), log: fault.log && redact(fault.log) }));
}

/** For a plan, which has looked at everything already. */
export function faultsOfWorld(session: Session, record: ClusterRecord, keys: ClusterKeys, world: World): Finding[] {
  if (record.initialMembers.length === 0) return [];
  const find = recordFinder(record);
  const seen = new Map<string | undefined, Observation>(Object.entries(world.others));
  for (const member of world.members) seen.set(find(member, member.facts)?.name, member);
  const hosts = record.hosts.map((host) => {
    const { facts, failure } = seen.get(host.name) ?? {};
    return { host, facts, failure, sections: {} };
  });
  return faultsIn(session, evidenceOf(record, keys, hosts, world.api));
}

/** What cannot be had is left out with a warning: a judgement is wanted most when much is broken. */
export function orWithout<T>(session: Session, what: string, getting: Promise<T>): Promise<T | undefined> {
  return getting.catch((error: unknown) => {
    session.signal.throwIfAborted();
    if (!(error instanceof GarboardError)) throw error;
    session.emit({ type: "warning", problem: { message: `cannot read ${what}: ${messageOf(error)}` } });
    return undefined;
  });
}

/** Beyond the hosts' facts and the API's objects. */
interface Depth {
  /** Asks each control plane's components directly, which is quicker to notice a change than their pods' status. */
  components?: boolean;
  logs?: boolean;
}

/** Needs no particular host to be up. */
export async function examine(session: Session, depth: Depth = {}): Promise<Evidence & { client: KubeClient }> {
  const record = await session.existingRecord();
  const keys = await session.state.keys();
  const { cluster } = record;
  const down: Evidence["down"] = {};
  const look = async (host: HostRecord): Promise<HostEvidence> => {
    const seen = await observeHost(host.target, [], session.observer(session.options.wait ?? 0));
    if (seen.facts?.installation?.clusterId !== record.id) return { ...seen, host, sections: {} };
    const logs = depth.logs && quietly(session, host, { script: "diagnose", args: SERVICES.map(({ unit }) => unit) });
    const output = logs ? await orWithout(session, `the logs of ${host.name}`, logs) : undefined;
    if (depth.components && runsStaticPods(host)) {
      const asking = componentsDown(host, cluster, (action) => quietly(session, host, action));
      const names = await orWithout(session, `the health of ${host.name}`, asking);
      if (names) down[host.name] = names;
    }
    return { ...seen, host, sections: parseSections(output ?? "") };
  };
  const hosts = await mapAtOnce(HOSTS_AT_ONCE, record.hosts, look);

  const controlPlanes = hosts.filter(({ host }) => runsApiServer(host));
  const up = serving(controlPlanes.flatMap(({ host, facts }) => (facts ? [{ ...host, facts }] : [])));
  // A host that refuses our login is up, and its API server may still answer.
  const closed = controlPlanes.filter(({ failure }) => failure && !failure.unreachable);
  const routes = [
    ...session.routes(
      up.filter(({ name }) => !down[name]?.includes("kube-apiserver")),
      cluster,
    ),
    ...closed.flatMap(({ host }) => directRouteTo(host, cluster.spec.api.port)),
  ];
  const client = await session.client(routes, keys);
  const api = await orWithout(session, "from the API", observeApi(client));
  return { ...evidenceOf(record, keys, hosts, api), down, client };
}

/** These follow a restart or a drain for a while, and then pass. */
const PASSING: Cause[] = ["node", "pod", "component", "api", "etcd-majority", "addon"];
const LOOKS = 30;

/** The faults that are left once those that may pass have had a minute. `found` saves the first look. */
export async function awaitHealth(
  session: Session,
  isExpected: (fault: Finding) => boolean,
  found?: Finding[],
): Promise<Finding[]> {
  let faults = found ?? faultsIn(session, await examine(session));
  const end = performance.now() + LOOKS * 2000;
  for (let look = 0, said = ""; look < LOOKS && performance.now() < end; look++) {
    const passing = faults.find((fault) => PASSING.includes(fault.cause) && !isExpected(fault));
    if (!passing) break;
    if (passing.message !== said) session.emit({ type: "stage", message: `waiting for health: ${passing.message}` });
    said = passing.message;
    await pause(look < 5 ? 500 : 2000, session.signal);
    faults = faultsIn(session, await examine(session));
  }
  return faults;
}
