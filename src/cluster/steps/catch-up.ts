import { randomUUID } from "node:crypto";
import type { StepControl } from "../../engine/step.ts";
import { messageOf } from "../../errors.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { isReady, type Metadata, type Pod, podPath } from "../../kube/objects.ts";
import { sha256 } from "../../os/files.ts";
import { formatList } from "../../os/format.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { runsApiServer } from "../../spec/roles.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { holdsMember } from "../observe/etcd-members.ts";
import { KUBE_SYSTEM, SYSTEM_PODS } from "../system-objects/paths.ts";
import type { Runtime } from "./runtime.ts";
import { awaitWatches } from "./watch-lag.ts";

// After an outage of the API, the controller manager waits for its lease, and its watches and kube-proxy's back off.
// Meanwhile Services go on leading to pods that are evicted. So a probe takes the way that an eviction's news would: the
// API servers' pods get a new label, a new Service selects it, and each node dials that.

const SERVICES = `${KUBE_SYSTEM}/services`;
const NAME_LABEL = "app.kubernetes.io/name";
const PROBE = "garboard-probe";

const ABANDONED_AFTER = 5 * 60_000;
const AT_ONCE = 16;

interface Service {
  metadata: Metadata;
  spec: { clusterIP: string; selector: Record<string, string> };
}

/** Whether one host's restart takes the API away. */
function hasNoSpare(record: ClusterRecord): boolean {
  const members =
    record.cluster.spec.etcd?.external?.endpoints ?? record.hosts.filter((host) => holdsMember(host, record));
  return record.hosts.filter(runsApiServer).length < 2 || members.length < 3;
}

/** An adopted host that is still as it was found lacks the program that dials. */
async function proxyHosts(api: KubeClient, { hosts }: ClusterRecord): Promise<HostRecord[]> {
  const pods = await api.list<Pod>(SYSTEM_PODS, { labelSelector: "k8s-app=kube-proxy" });
  const working = new Set(pods.filter(isReady).map(({ spec }) => spec.nodeName));
  return hosts.filter(({ name, asFound }) => working.has(name) && !asFound);
}

async function createService(api: KubeClient, name: string, port: number): Promise<Service> {
  const body = {
    metadata: { name, labels: { [NAME_LABEL]: PROBE } },
    // After a restart, a mirror pod is late to show that it is ready.
    spec: {
      selector: { [name]: randomUUID() },
      ports: [{ port: 443, targetPort: port }],
      publishNotReadyAddresses: true,
    },
  };
  await api.delete(`${SERVICES}/${name}`);
  return parse<Service>(await api.send({ method: "POST", path: SERVICES, body }), SERVICES);
}

async function labelApiServers(api: KubeClient, key: string, value: string | undefined): Promise<void> {
  for (const { metadata } of await api.list<Pod>(SYSTEM_PODS, { labelSelector: "component=kube-apiserver" })) {
    if (metadata.labels?.[key] !== value)
      await api.patch(podPath(metadata), { metadata: { labels: { [key]: value ?? null } } });
  }
}

async function deleteProbe(api: KubeClient, name: string): Promise<void> {
  await labelApiServers(api, name, undefined);
  await api.delete(`${SERVICES}/${name}`);
}

/** Those of runs that were killed. Other drains may have one just now. */
async function deleteAbandoned(api: KubeClient, own: Service): Promise<void> {
  const created = ({ metadata }: Service): number => Date.parse(metadata.creationTimestamp ?? "");
  for (const other of await api.list<Service>(SERVICES, { labelSelector: `${NAME_LABEL}=${PROBE}` })) {
    if (created(own) - created(other) > ABANDONED_AFTER) await deleteProbe(api, other.metadata.name);
  }
}

async function awaitReached(
  runtime: Runtime,
  control: StepControl,
  hosts: HostRecord[],
  { metadata: { name }, spec }: Service,
): Promise<void> {
  let behind = hosts;
  await awaitWatches(control, async () => {
    // The kubelet may have made a mirror pod anew.
    await labelApiServers(await runtime.api(), name, spec.selector[name]);
    // A host that cannot be asked holds up no other's drain.
    const answers = await mapAtOnce(AT_ONCE, behind, (host) =>
      runtime
        .perform(host, { script: "verify", args: ["reaches", spec.clusterIP] }, control)
        .catch(() => control.signal.throwIfAborted()),
    );
    behind = behind.filter((_, i) => answers[i] === "no\n");
    if (behind.length === 0) return undefined;
    return `Services on ${formatList(behind.map((host) => host.name))} to catch up with the API`;
  });
}

/** Call it before pods are evicted from `drained`. It fails only if interrupted, as the cluster's policy may forbid the Service. */
export async function awaitCurrentServices(drained: HostRecord, runtime: Runtime, control: StepControl): Promise<void> {
  const record = await runtime.state.record();
  if (!record || !hasNoSpare(record)) return;
  const api = await runtime.api();
  const hosts = await proxyHosts(api, record);
  if (hosts.length === 0) return;
  const name = `${PROBE}-${sha256(drained.name).slice(0, 10)}`;
  try {
    const service = await createService(api, name, record.cluster.spec.api.port);
    await deleteAbandoned(api, service);
    await awaitReached(runtime, control, hosts, service);
  } catch (error) {
    control.signal.throwIfAborted();
    control.log(`cannot tell whether Services have caught up with the API: ${messageOf(error)}`);
  } finally {
    await deleteProbe(api, name).catch((error: unknown) => {
      control.log(`the Service kube-system/${name} is left for a later drain to delete: ${messageOf(error)}`);
    });
  }
}
