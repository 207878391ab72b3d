import type { Addon } from "../../addons/addon.ts";
import { retry } from "../../engine/retry.ts";
import { GarboardError, hasCode, isTransient, messageOf, refuse, toProblem } from "../../errors.ts";
import { gatherFacts } from "../../host/actions.ts";
import type { SshPool } from "../../host/ssh.ts";
import type { SshTarget } from "../../host/ssh-config.ts";
import type { KubeClient } from "../../kube/client.ts";
import { leasePath } from "../../kube/lease.ts";
import { readService } from "../../kube/load-balancer.ts";
import type { KubeObject, NodeObject, PersistentVolume, Pod, Workload } from "../../kube/objects.ts";
import type { Member } from "../../machines/plan.ts";
import { mayNeedDrain } from "../../node/installed.ts";
import { questionsFor } from "../../node/system.ts";
import { VOLUMES_PATH } from "../../node/volumes.ts";
import { dig } from "../../os/data.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { providerOf } from "../../providers/lookup.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { holdsKeys } from "../../spec/roles.ts";
import { minorOf } from "../../spec/versions.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { observeAddons } from "../addons/observe.ts";
import { mayShrinkPool } from "../checks/pool.ts";
import { guardGeneration } from "../checks/state.ts";
import { isMovable } from "../steps/evict.ts";
import { podsOn } from "../steps/remove.ts";
import { listBlocks } from "../steps/removed-hosts.ts";
import { CLUSTER_INFO, COREDNS, OBJECTS, objectsOf, STAMPS, SYSTEM_PODS } from "../system-objects/paths.ts";
import { observeRuntimes } from "../system-objects/runtime-classes.ts";
import { observeFound } from "../take-over/found.ts";
import { identify, recordFinder } from "./identify.ts";
import { hasHealthyEtcd } from "./membership.ts";
import { policyNames, startsEnforcing } from "./network-policy.ts";
import {
  type ApiFacts,
  factsOfOwn,
  formerNode,
  isReachable,
  label,
  type Observation,
  type OwnHosts,
  type SeenHost,
  type SystemObject,
  startsAfresh,
  type World,
} from "./world.ts";

export interface Observer {
  pool: SshPool;
  signal: AbortSignal;
  /** Milliseconds to wait for a host that is not answering yet. */
  patience: number;
  onWaiting(host: string, reason: string): void;
}

/** A host that we own and that does not answer is more likely down than booting. */
const PATIENCE_WITH_OWN = 5000;
const LEADER = leasePath("kube-controller-manager");

export async function observeHost(target: SshTarget, questions: string[], observer: Observer): Promise<Observation> {
  const { pool, signal, patience } = observer;
  const connection = pool.to(target);
  const { host, indirect } = await connection.resolve();
  const route = { dialled: host, direct: !indirect && !target.namespace };
  try {
    const facts = await retry(() => gatherFacts(connection, questions, signal), {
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

/** Makes a client for these control planes. */
export type Connect = (controlPlanes: HostRecord[]) => Promise<KubeClient>;

function briefly(observer: Observer): Observer {
  return { ...observer, patience: Math.min(observer.patience, PATIENCE_WITH_OWN) };
}

/** Those whose API server is worth asking. One whose etcd is down would only keep us waiting. */
export function serving(hosts: SeenHost[]): SeenHost[] {
  const all = hosts.filter(({ facts }) => facts.traces.includes("/etc/kubernetes/manifests/kube-apiserver.yaml"));
  const healthy = all.filter(({ facts }) => hasHealthyEtcd(facts));
  return healthy.length > 0 ? healthy : all;
}

/** Looks at every host side by side, and then at the API. `version` is the Kubernetes that the nodes are to run. */
export async function observe(
  { cluster, record, version, addons }: { cluster: Cluster; record: ClusterRecord; version: string; addons: Addon[] },
  members: Member[],
  observer: Observer,
  connect: Connect,
): Promise<World> {
  const find = recordFinder(record);
  const looks = members.map(async (member) => {
    const questions = questionsFor(cluster, member.host);
    // A machine that its provider has just powered on may be booting.
    const isPatient = !find(member) || providerOf(cluster).leavesMachinesBooting;
    return { ...member, ...(await observeHost(member.target, questions, isPatient ? observer : briefly(observer))) };
  });
  // The first client takes a while to make, which is done while the hosts gather their facts.
  const logins = members.map(({ target }) => observer.pool.to(target).open());
  const prepared = Promise.allSettled(logins).then(() => connect([]));
  const [seen] = await Promise.all([Promise.all(looks), prepared]);
  refuse(
    guardGeneration(
      record,
      seen.map(({ facts }) => facts),
    ),
    "bad-state",
  );

  const { nodes, leaving } = identify(cluster, record, seen);
  const { others, hosts: outgoing } = await observeOwnHosts(record, leaving, observer);
  const servers = serving([...nodes.filter(isReachable).filter(({ known }) => known), ...outgoing]);
  const isStopping = record.restore?.stopped === false;
  const leaves = new Set(leaving.map(({ name }) => name));
  const afresh = nodes.filter(startsAfresh);
  const reconfigured = new Set(
    nodes
      .filter(isReachable)
      .flatMap((node) => (mayNeedDrain({ cluster, status: record.status }, node) ? node.name : [])),
  );
  const mayDrain = (live: NodeObject): boolean =>
    leaves.has(live.metadata.name) ||
    reconfigured.has(live.metadata.name) ||
    minorOf(live.status.nodeInfo?.kubeletVersion ?? version) !== minorOf(version) ||
    afresh.some((node) => formerNode(node, [live]));
  const client = servers.length > 0 && !isStopping ? await connect(servers) : undefined;
  const api = client && (await observeApi(client, addons, mayDrain, objectsOf(cluster)));
  if (api) api.runtimes = await unlessDown(observeRuntimes(client, cluster, nodes, api.nodes));
  if (api && seen.some(({ facts }) => startsEnforcing(cluster, facts))) {
    api.policies = await unlessDown(policyNames(client));
  }
  if (api && leaving.length > 0) api.volumes = await unlessDown(client.list<PersistentVolume>(VOLUMES_PATH));
  if (api && mayShrinkPool(cluster, record.cluster)) {
    const services = await unlessDown(client.list<KubeObject>("/api/v1/services"));
    api.balanced = services?.flatMap((service) => readService(service) ?? []);
  }
  if (api && minorOf(version) > minorOf(record.kubernetes)) {
    api.deprecated = (await Promise.all(servers.map(async (host) => deprecatedApis(await connect([host]))))).flat();
  }
  return { members: seen, others, api, servers, found: await observeFound(seen, observer) };
}

export interface OwnWorld extends OwnHosts {
  client: KubeClient;
}

/** Looks at hosts in the state, for commands that have no file. */
export async function observeOwnHosts(
  record: ClusterRecord,
  hosts: HostRecord[],
  observer: Observer,
): Promise<Pick<OwnWorld, "hosts" | "others">> {
  const look = async ({ name, target }: HostRecord): Promise<[string, Observation]> => [
    name,
    await observeHost(target, [], briefly(observer)),
  ];
  const others = Object.fromEntries(await Promise.all(hosts.map(look)));
  refuse(
    guardGeneration(
      record,
      Object.values(others).map(({ facts }) => facts),
    ),
    "bad-state",
  );
  const withFacts = (host: HostRecord): SeenHost[] => {
    const facts = factsOfOwn(host, record, { others });
    return facts ? [{ ...host, facts }] : [];
  };
  return { others, hosts: hosts.flatMap(withFacts) };
}

/** Runs before a provider acts. Its machines, and the SSH files that it keeps for them, may be gone, which is not an error. */
export async function refuseOlderState(
  record: ClusterRecord,
  observer: Observer,
  hosts = record.hosts.filter(holdsKeys),
): Promise<SeenHost[]> {
  const seen = await observeOwnHosts(record, hosts, observer).catch((error: unknown) => {
    if (!hasCode(error, "invalid-file")) throw error;
  });
  return seen?.hosts ?? [];
}

export async function observeOwn(record: ClusterRecord, observer: Observer, connect: Connect): Promise<OwnWorld> {
  const seen = await observeOwnHosts(record, record.hosts, observer);
  const client = await connect(serving(seen.hosts));
  return { ...seen, client, api: await readApi(client, () => false) };
}

export async function unlessDown<T>(reading: Promise<T>): Promise<T | undefined> {
  return reading.catch((error: unknown) => (isTransient(error) ? undefined : Promise.reject(error)));
}

/** All that a plan or a judgement of health needs of the API. Undefined if it does not answer. */
export async function observeApi(
  client: KubeClient,
  wanted: Addon[] = [],
  mayDrain: (node: NodeObject) => boolean = () => false,
  objects = OBJECTS,
): Promise<ApiFacts | undefined> {
  const pods = (labelSelector: string): Promise<Pod[] | undefined> =>
    unlessDown(client.list<Pod>(SYSTEM_PODS, { labelSelector }));
  const [api, addons, blocks, dns, lease, ...lists] = await Promise.all([
    readApi(client, mayDrain, objects),
    unlessDown(observeAddons(client, wanted)),
    unlessDown(listBlocks(client)),
    unlessDown(client.get<Workload>(COREDNS)),
    unlessDown(client.get<{ spec: { renewTime?: string } }>(LEADER)),
    pods("tier=control-plane"),
    pods("k8s-app=kube-proxy"),
  ]);
  const dnsReplicas = dns && api?.systemObjects.coredns ? (dns.status.availableReplicas ?? 0) : undefined;
  const containers = (dig(dns, "spec", "template", "spec", "containers") ?? []) as { name: string; image: string }[];
  const dnsImage = containers.find(({ name }) => name === "coredns")?.image;
  const systemPods = lists.flatMap((list) => list ?? []);
  return api && { ...api, ...addons, blocks, dnsReplicas, dnsImage, leaderRenewed: lease?.spec.renewTime, systemPods };
}

function readApi(
  api: KubeClient,
  mayDrain: (node: NodeObject) => boolean,
  objects = OBJECTS,
): Promise<ApiFacts | undefined> {
  const read = async (): Promise<ApiFacts> => {
    const [nodes, stamps, info] = await Promise.all([
      api.list<NodeObject>("/api/v1/nodes"),
      api.get<{ data?: Record<string, string> }>(STAMPS),
      api.get<{ data?: Record<string, string> }>(CLUSTER_INFO),
    ]);
    const authority = /certificate-authority-data: (\S+)/.exec(info?.data?.kubeconfig ?? "")?.[1] ?? "";
    const facts: ApiFacts = {
      nodes,
      systemObjects: {},
      podsOn: {},
      joiningTrust: Buffer.from(authority, "base64").toString(),
    };
    const look = (path: string): unknown => (path === CLUSTER_INFO ? info : api.get(path));
    await Promise.all(
      (Object.entries(objects) as [SystemObject, string[]][]).map(async ([object, paths]) => {
        const digest = stamps?.data?.[object];
        if (digest && (await Promise.all(paths.map(look))).every(Boolean)) facts.systemObjects[object] = digest;
      }),
    );
    const drained = nodes.filter(mayDrain).map(({ metadata }) => metadata.name);
    const lists = await mapAtOnce(
      4,
      drained,
      async (name) => [name, (await podsOn(api, name)).filter(isMovable)] as const,
    );
    facts.podsOn = Object.fromEntries(lists);
    return facts;
  };
  return unlessDown(read());
}

/** Each API server counts only the requests that it has had since it started. */
async function deprecatedApis(api: KubeClient): Promise<NonNullable<ApiFacts["deprecated"]>> {
  const metrics = (await unlessDown(api.send({ method: "GET", path: "/metrics" })))?.body ?? "";
  return [...metrics.matchAll(/^apiserver_requested_deprecated_apis\{(.*)\} 1$/gm)].flatMap(([, text = ""]) => {
    const labels = Object.fromEntries([...text.matchAll(/(\w+)="([^"]*)"/g)].map((match) => match.slice(1)));
    const name = [labels.resource, labels.version, labels.group].filter(Boolean).join(".");
    return labels.removed_release ? [{ name, removedIn: labels.removed_release }] : [];
  });
}
