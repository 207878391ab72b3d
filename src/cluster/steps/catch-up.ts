import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { messageOf } from "../../errors.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { isReady, type Metadata, type Pod } from "../../kube/objects.ts";
import { sha256 } from "../../os/files.ts";
import { formatList } from "../../os/format.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { runsApiServer } from "../../spec/roles.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { holdsMember } from "../observe/etcd-members.ts";
import { KUBE_SYSTEM } from "../system-objects/paths.ts";
import type { Runtime } from "./runtime.ts";

// After an outage of the API, kube-proxy backs off, and meanwhile goes on sending to pods that are evicted. A node that
// reaches a Service which was made just now shows that its kube-proxy has caught up.

const SERVICES = `${KUBE_SYSTEM}/services`;
const SLICES = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
const API_SLICE = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const NAME_LABEL = "app.kubernetes.io/name";
const PROBE = "garboard-probe";

/** It backs off for up to a minute, and once more on finding that its watch is too old. */
const CATCH_UP_WITHIN = 130_000;
const ABANDONED_AFTER = 5 * 60_000;
const AT_ONCE = 16;

interface Service {
  metadata: Metadata;
  spec: { clusterIP: string };
}

/** Whether one host's restart takes the API away. */
function hasNoSpare(record: ClusterRecord): boolean {
  const members =
    record.cluster.spec.etcd?.external?.endpoints ?? record.hosts.filter((host) => holdsMember(host, record));
  return record.hosts.filter(runsApiServer).length < 2 || members.length < 3;
}

/** An adopted host that is still as it was found lacks the program that dials. */
async function proxyHosts(api: KubeClient, { hosts }: ClusterRecord): Promise<HostRecord[]> {
  const pods = await api.list<Pod>(`${KUBE_SYSTEM}/pods`, { labelSelector: "k8s-app=kube-proxy" });
  const working = new Set(pods.filter(isReady).map(({ spec }) => spec.nodeName));
  return hosts.filter(({ name, asFound }) => working.has(name) && !asFound);
}

/** A Service that leads to the API servers. Its EndpointSlice goes when it does. */
async function createProbe(api: KubeClient, name: string): Promise<Service> {
  const create = async <T>(path: string, body: unknown): Promise<T> =>
    parse<T>(await api.send({ method: "POST", path, body }), path);
  await api.delete(`${SERVICES}/${name}`);
  const service = await create<Service>(SERVICES, {
    metadata: { name, labels: { [NAME_LABEL]: PROBE } },
    spec: { ports: [{ name: "https", port: 443 }] },
  });
  await create(SLICES, {
    ...(await api.get<object>(API_SLICE)),
    metadata: {
      generateName: `${name}-`,
      labels: { "kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "garboard" },
      ownerReferences: [{ apiVersion: "v1", kind: "Service", name, uid: service.metadata.uid }],
    },
  });
  return service;
}

/** Those of runs that were killed. Other drains may have one just now. */
async function deleteAbandoned(api: KubeClient, own: Service): Promise<void> {
  const created = ({ metadata }: Service): number => Date.parse(metadata.creationTimestamp ?? "");
  for (const other of await api.list<Service>(SERVICES, { labelSelector: `${NAME_LABEL}=${PROBE}` })) {
    if (created(own) - created(other) > ABANDONED_AFTER) await api.delete(`${SERVICES}/${other.metadata.name}`);
  }
}

async function awaitReached(runtime: Runtime, control: StepControl, hosts: HostRecord[], ip: string): Promise<void> {
  const end = performance.now() + CATCH_UP_WITHIN;
  let behind = hosts;
  const pending = async (): Promise<string | undefined> => {
    // A host that cannot be asked holds up no other's drain.
    const answers = await mapAtOnce(AT_ONCE, behind, (host) =>
      runtime
        .perform(host, { script: "verify", args: ["reaches", ip] }, control)
        .catch(() => control.signal.throwIfAborted()),
    );
    behind = behind.filter((_, i) => answers[i] === "no\n");
    if (behind.length === 0) return undefined;
    const reason = `kube-proxy on ${formatList(behind.map(({ name }) => name))} to catch up with the API`;
    if (performance.now() < end) return reason;
    control.log(`no longer waiting for ${reason}`);
    return undefined;
  };
  await waitUntil(control, pending, 500);
}

/** Call it before pods are evicted from `drained`. It fails only if interrupted, as the cluster's policy may forbid the Service. */
export async function awaitKubeProxies(drained: HostRecord, runtime: Runtime, control: StepControl): Promise<void> {
  const record = await runtime.state.record();
  if (!record || !hasNoSpare(record)) return;
  const api = await runtime.api();
  const hosts = await proxyHosts(api, record);
  if (hosts.length === 0) return;
  const name = `${PROBE}-${sha256(drained.name).slice(0, 10)}`;
  try {
    const service = await createProbe(api, name);
    await deleteAbandoned(api, service);
    await awaitReached(runtime, control, hosts, service.spec.clusterIP);
  } catch (error) {
    control.signal.throwIfAborted();
    control.log(`cannot tell whether kube-proxy has caught up with the API: ${messageOf(error)}`);
  } finally {
    await api.delete(`${SERVICES}/${name}`).catch((error: unknown) => {
      control.log(`the Service kube-system/${name} is left for a later drain to delete: ${messageOf(error)}`);
    });
  }
}
