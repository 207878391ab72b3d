import { CORDONED, liftCordon } from "../cluster/steps/remove.ts";
import { listTokenSecrets } from "../cluster/steps/tokens.ts";
import { type KubeClient, parse } from "../kube/client.ts";
import {
  controllerOf,
  isLive,
  type KubeObject,
  type Metadata,
  type NodeObject,
  nodePath,
  type PersistentVolume,
} from "../kube/objects.ts";
import { pendingOf } from "../kube/readiness.ts";
import { VOLUMES_PATH } from "../node/volumes.ts";
import { dig, groupBy } from "../os/data.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { type DrainObjects, readDrainObjects, vitalWorkloads } from "./objects.ts";
import { imagesOf, isBroken, isOwnedBy, type WholePod, workloadOf } from "./pods.ts";
import { forTwin, LEFT_OUT, type PodRules, whyStandIn } from "./stand-ins.ts";
import { listWorkloads } from "./workloads.ts";

// Fits the restored objects to the twin. It runs once the API answers, and before any controller has seen them.

const AT_ONCE = 8;

/** What the backup holds of production, read before any of it is changed. */
export interface Restored extends DrainObjects {
  /** When it was taken, going by the last heartbeat in it. */
  taken: number;
  nodes: NodeObject[];
  vital: string[];
  claims: PodRules["claims"];
  /** The workloads that had all their pods. */
  ready: string[];
}

export async function readRestored(api: KubeClient): Promise<Restored> {
  const [objects, nodes, claims, volumes, leases, workloads] = await Promise.all([
    readDrainObjects(api),
    api.list<NodeObject>("/api/v1/nodes"),
    api.list<{ metadata: Metadata; spec: { volumeName?: string } }>("/api/v1/persistentvolumeclaims"),
    api.list<PersistentVolume>(VOLUMES_PATH),
    api.list<{ spec: { renewTime?: string } }>("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", {
      fieldSelector: "metadata.name=kube-controller-manager",
    }),
    listWorkloads(api),
  ]);
  const terms = new Map(
    volumes.map(({ metadata, spec }) => [metadata.name, spec.nodeAffinity?.required?.nodeSelectorTerms]),
  );
  const bound = claims.flatMap(({ metadata, spec }) =>
    spec.volumeName ? [[`${metadata.namespace}/${metadata.name}`, terms.get(spec.volumeName) ?? []] as const] : [],
  );
  return {
    ...objects,
    nodes,
    taken: Date.parse(leases[0]?.spec.renewTime ?? "") || Date.now(),
    vital: await vitalWorkloads(api, objects),
    claims: Object.fromEntries(bound),
    ready: [...workloads].filter(([, object]) => !pendingOf(object, 0)).map(([name]) => name),
  };
}

export function rulesFrom({ pods, claims, taken }: Restored): Pick<PodRules, "claims" | "inUse" | "unready"> {
  const byController = groupBy(pods.filter(isLive), (pod) => controllerOf(pod)?.uid);
  const unready = [...byController].flatMap(([uid, own]) =>
    uid && own.every((pod) => isBroken(pod, taken)) ? uid : [],
  );
  return { claims, unready, inUse: [...new Set(pods.flatMap(imagesOf))] };
}

/** `workers` have a machine, and are about to join under their Nodes, which kubeadm allows only if those are not Ready. */
export async function prepareNodes(
  api: KubeClient,
  nodes: NodeObject[],
  withMachine: ReadonlySet<string>,
  workers: ReadonlySet<string>,
): Promise<void> {
  await mapAtOnce(AT_ONCE, nodes, async ({ metadata: { name, annotations } }) => {
    if (annotations?.[CORDONED] !== undefined) await liftCordon(api, name);
    if (!withMachine.has(name)) await api.patch(nodePath(name), { metadata: { labels: { [LEFT_OUT]: "" } } });
    if (!workers.has(name)) return;
    const conditions = [
      { type: "Ready", status: "False", reason: "KubeletNotReady", message: "a report from the kubelet" },
    ];
    await api.patch(`${nodePath(name)}/status`, { status: { conditions } }, "strategic-merge");
  });
}

/** Takes out what would open production's API: its service-account tokens, which the twin then issues anew, and its bootstrap tokens. */
export async function dropCredentials(api: KubeClient): Promise<void> {
  const bootstrap = await api.list<KubeObject>("/api/v1/namespaces/kube-system/secrets", {
    fieldSelector: "type=bootstrap.kubernetes.io/token",
  });
  for (const { metadata } of bootstrap) await api.delete(`/api/v1/namespaces/kube-system/secrets/${metadata.name}`);
  await mapAtOnce(AT_ONCE, await listTokenSecrets(api), async ({ metadata: { name, namespace }, immutable }) => {
    const path = `/api/v1/namespaces/${namespace}/secrets/${name}`;
    await (immutable ? api.delete(path) : api.patch(path, { data: { token: null } }));
  });
}

/** The pods that must be made again: those on the twin's machines, and the vital ones that must move there. */
export function podsToReplace({ pods }: Restored, rules: PodRules, withMachine: ReadonlySet<string>): WholePod[] {
  const mustMove = (pod: WholePod): boolean => rules.vital.includes(workloadOf(pod)) && !whyStandIn(pod, rules);
  return pods.filter(
    (pod) =>
      (isLive(pod) || pod.metadata.deletionTimestamp) &&
      (!pod.spec.nodeName || withMachine.has(pod.spec.nodeName) || mustMove(pod)),
  );
}

/** Has their namespaces trust the twin's CA, and lets their quotas take the pods back before those are counted again. */
export async function prepareNamespaces(api: KubeClient, pods: WholePod[], ca: string): Promise<void> {
  await mapAtOnce(AT_ONCE, new Set(pods.map(({ metadata }) => metadata.namespace)), async (namespace) => {
    const base = `/api/v1/namespaces/${namespace}`;
    if (await api.get(`${base}/configmaps/kube-root-ca.crt`))
      await api.patch(`${base}/configmaps/kube-root-ca.crt`, { data: { "ca.crt": ca } });
    for (const quota of await api.list<KubeObject>(`${base}/resourcequotas`)) {
      const used = Object.fromEntries(Object.keys(dig(quota, "status", "used") ?? {}).map((key) => [key, "0"]));
      await api.patch(`${base}/resourcequotas/${quota.metadata.name}/status`, { status: { used } });
    }
  });
}

/**
 * Deletes a pod, and makes it again for the twin, with its name, labels, owner and node. A DaemonSet or a Job makes its
 * own, as does any controller whose pod `moves`.
 */
export async function replacePod(
  api: KubeClient,
  pod: WholePod,
  rules: PodRules,
  { moves = false, broken = false },
): Promise<void> {
  const { name, namespace, uid, finalizers } = pod.metadata;
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const live = await api.get<WholePod>(`${pods}/${name}`);
  if (live && live.metadata.uid !== uid) return;
  if (live && finalizers) await api.patch(`${pods}/${name}`, { metadata: { finalizers: null } });
  await api.delete(`${pods}/${name}?gracePeriodSeconds=0`);
  if (moves || !isLive(pod) || isOwnedBy(pod, "DaemonSet") || isOwnedBy(pod, "Job")) return;
  const { metadata, spec } = forTwin(pod, rules, broken);
  const { labels, annotations, ownerReferences } = metadata;
  const body = {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, labels, annotations, ownerReferences },
    spec: asSubmitted(spec),
  };
  const reply = await api.send({ method: "POST", path: pods, body });
  // A pod that is older than a rule which forbids it would not come back in production either. One that has a controller
  // need not be taken back at all, since that makes another.
  const isTolerated = [403, 409].includes(reply.status) || (reply.status === 422 && controllerOf(pod));
  if (!isTolerated) parse(reply, pods);
}

/** Without what a new pod may not have. The API server has merged the label keys into their selectors, and refuses both together. */
export function asSubmitted({ ephemeralContainers: _, ...spec }: WholePod["spec"]): object {
  const isMerged = (key: string): boolean => key === "matchLabelKeys" || key === "mismatchLabelKeys";
  return JSON.parse(JSON.stringify(spec, (key, value) => (isMerged(key) && Array.isArray(value) ? undefined : value)));
}
