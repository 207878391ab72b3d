import { requiredSysctls } from "../bundle/system.ts";
import { retry } from "../engine/retry.ts";
import { GarboardError, hasCode, messageOf, toProblem } from "../errors.ts";
import { gatherFacts } from "../host/actions.ts";
import type { SshPool } from "../host/ssh.ts";
import type { SshTarget } from "../host/ssh-config.ts";
import type { KubeClient } from "../kube/client.ts";
import type { NodeObject } from "../kube/objects.ts";
import type { Member } from "../providers/provider.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../state/ledger.ts";
import { identify, recordFinder } from "./identify.ts";
import { OBJECTS, STAMPS } from "./steps/cluster.ts";
import { movablePods } from "./steps/remove.ts";
import { type ApiFacts, type ClusterPart, label, type Sighting, type World } from "./world.ts";

export interface Observer {
  pool: SshPool;
  signal: AbortSignal;
  /** Milliseconds to wait for a host that is not answering yet. */
  patience: number;
  onWaiting(host: string, reason: string): void;
}

/** A host that we own and that does not answer is more likely down than booting. */
const PATIENCE_WITH_OWN = 5000;

export async function sight(target: SshTarget, sysctls: string[], observer: Observer): Promise<Sighting> {
  const { pool, signal, patience } = observer;
  const connection = pool.to(target);
  const { host, indirect } = await connection.resolve();
  const route = { dialled: host, direct: !indirect && !target.namespace };
  try {
    const facts = await retry(() => gatherFacts(connection, sysctls, signal), {
      signal,
      within: patience,
      firstDelay: 100,
      onRetry: (_, error) => observer.onWaiting(label({ target }), messageOf(error)),
    });
    return { ...route, facts };
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof GarboardError) || hasCode(error, "invalid-file", "missing-tool")) throw error;
    return { ...route, failure: { ...toProblem(error), unreachable: error.code === "unreachable" } };
  }
}

/** Looks at every host side by side, and then at the API. `connect` makes a client for these control planes. */
export async function observe(
  cluster: Cluster,
  record: ClusterRecord,
  members: Member[],
  observer: Observer,
  connect: (controlPlanes: HostRecord[]) => Promise<KubeClient>,
): Promise<World> {
  const find = recordFinder(record);
  const brief = { ...observer, patience: Math.min(observer.patience, PATIENCE_WITH_OWN) };
  const seen = await Promise.all(
    members.map(async (member) => {
      const sysctls = Object.keys({ ...requiredSysctls(cluster), ...member.host.sysctls });
      // A machine that a provider has just powered on is booting.
      const isPatient = !find(member) || cluster.spec.provider !== "ssh";
      return { ...member, ...(await sight(member.target, sysctls, isPatient ? observer : brief)) };
    }),
  );

  const { nodes, leaving } = identify(cluster, record, seen);
  const serving = nodes.filter((node) => node.facts?.traces.includes("/etc/kubernetes/manifests/kube-apiserver.yaml"));
  const [others, api] = await Promise.all([
    Promise.all(leaving.map(async (host) => [host.name, await sight(host.target, [], brief)] as const)),
    serving.some((node) => node.known) ? connect(serving).then((client) => readApi(client, leaving)) : undefined,
  ]);
  return { members: seen, others: Object.fromEntries(others), api };
}

async function readApi(api: KubeClient, leaving: HostRecord[]): Promise<ApiFacts | undefined> {
  try {
    const [nodes, stamps] = await Promise.all([
      api.list<NodeObject>("/api/v1/nodes"),
      api.get<{ data?: Record<string, string> }>(STAMPS),
    ]);
    const facts: ApiFacts = { nodes, parts: {}, podsOn: {} };
    for (const [part, paths] of Object.entries(OBJECTS) as [ClusterPart, string[]][]) {
      const digest = stamps?.data?.[part];
      if (digest && (await Promise.all(paths.map((path) => api.get(path)))).every(Boolean)) facts.parts[part] = digest;
    }
    for (const { name } of leaving) facts.podsOn[name] = await movablePods(api, name);
    return facts;
  } catch (error) {
    if (error instanceof GarboardError && error.transient) return undefined;
    throw error;
  }
}
