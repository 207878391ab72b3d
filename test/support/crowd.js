import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { KubeClient } from "../../dist/kube/client.js";
import { mapAtOnce } from "../../dist/os/parallel.js";
import { PublishedApi } from "../../dist/providers/local/published-api.js";
import { renewLeases, runPods } from "../../dist/rehearsal/controller/left-out.js";
import { View } from "../../dist/rehearsal/controller/view.js";
import { application, budget, PULLED, SHOP } from "./rehearsal.js";
import { PREVIOUS_KUBERNETES } from "./setup.js";

const APPLICATIONS = 200;
const REPLICAS = 5;

function node(name, i) {
  const capacity = { cpu: "16", memory: "64Gi", pods: "110" };
  const now = new Date().toISOString().replace(/\.\d+/, "");
  const status = {
    capacity,
    allocatable: capacity,
    addresses: [{ type: "InternalIP", address: `10.77.${1 + (i >> 7)}.${1 + (i & 127)}` }],
    conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: now, lastTransitionTime: now }],
    nodeInfo: { kubeletVersion: `v${PREVIOUS_KUBERNETES}`, machineID: randomBytes(16).toString("hex") },
  };
  const labels = { pool: "crowd", "kubernetes.io/os": "linux", "kubernetes.io/hostname": name };
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, labels },
    spec: { taints: [{ key: "crowd", effect: "NoSchedule" }] },
    status,
  };
}

/**
 * Gives a lab cluster Nodes that have no host, a thousand pods on them, and ConfigMaps and Secrets of 1 KiB up to `objects`.
 * It plays those Nodes' kubelets until the function that it resolves to is called, which deletes them.
 */
export async function crowd(lab, { nodes, objects }) {
  const { clusters, users } = parse(await readFile(lab.kubeconfig, "utf8"));
  const { hostname: host, port } = new URL(clusters[0].cluster.server);
  const forward = new PublishedApi(lab.network, "crowd");
  await forward.publish([{ host, port: Number(port) }]);
  const published = await forward.port();
  const { "client-certificate-data": cert, "client-key-data": key } = users[0].user;
  const credentials = { ca: atob(clusters[0].cluster["certificate-authority-data"]), cert: atob(cert), key: atob(key) };
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const api = new KubeClient(
    [{ name: "the lab", open: async () => connect(published, "127.0.0.1") }],
    credentials,
    stop.signal,
    { sockets: 32, timeout: 60_000 },
  );
  const make = (items) => mapAtOnce(16, items, (object) => api.apply(object));

  const names = Array.from({ length: nodes }, (_, i) => `crowd-${i + 1}`);
  await mapAtOnce(8, names.map(node), (body) => api.send({ method: "POST", path: "/api/v1/nodes", body }));
  const view = new View(api, stop.signal, () => {});
  const every = async (ms, work) => {
    for (; !stop.signal.aborted; await sleep(ms)) await work().catch(() => {});
  };
  const kubelets = [
    every(15_000, () => renewLeases(api, names)),
    every(1000, () => runPods(api, view.pods.values(), names)),
  ];

  for (const object of SHOP) await api.apply(object);
  const pod = { nodeSelector: { pool: "crowd" }, tolerations: [{ key: "crowd" }] };
  const apps = Array.from({ length: APPLICATIONS }, (_, i) => `app-${i}`);
  await make(
    apps.flatMap((name) => [
      ...application(name, { replicas: REPLICAS, image: PULLED, pod }),
      budget(name, REPLICAS - 1),
    ]),
  );
  // A Node has a Lease and a kube-proxy. An application has its pods, and six other objects.
  const rest = objects - 3 * nodes - (6 + REPLICAS) * APPLICATIONS;
  const filler = (_, i) => ({
    apiVersion: "v1",
    kind: i % 4 ? "ConfigMap" : "Secret",
    metadata: { name: `data-${i}`, namespace: "shop" },
    data: { value: randomBytes(768).toString("base64") },
  });
  await make(Array.from({ length: rest }, filler));
  const isUp = async () =>
    (await api.list("/apis/apps/v1/deployments")).every(
      ({ spec, status }) => status.availableReplicas === spec.replicas,
    );
  while (!(await isUp())) await sleep(3000);

  return async () => {
    await api.delete("/apis/apps/v1/namespaces/shop/deployments");
    await api.delete("/api/v1/nodes?labelSelector=pool%3Dcrowd");
    await api.delete("/api/v1/namespaces/shop/pods?gracePeriodSeconds=0");
    stop.abort();
    await Promise.all(kubelets);
    api.close();
  };
}
