import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { withdrawEndpoints } from "../../src/cluster/steps/endpoints.ts";
import { drain, podsOn } from "../../src/cluster/steps/remove.ts";
import { KubeClient, routeTo } from "../../src/kube/client.ts";
import { startApiServer } from "../support/api-server.js";
import { writeTree } from "../support/images.js";
import { start, succeeded } from "../support/run.js";

// A real API server and controllers. With no grace period, a pod is gone without a kubelet.

const folder = mkdtempSync(join(tmpdir(), "garboard-drain-"));
const runtimeOf = (client) => ({ api: async () => client, state: { record: async () => undefined } });
let server, controllers, api;

beforeAll(async () => {
  server = await startApiServer(folder);
  const cluster = { server: `https://127.0.0.1:${server.port}`, "certificate-authority": server.caFile };
  await writeTree(folder, {
    kubeconfig: {
      clusters: [{ name: "a", cluster }],
      users: [{ name: "a", user: { token: server.token } }],
      contexts: [{ name: "a", context: { cluster: "a", user: "a" } }],
      "current-context": "a",
    },
  });
  const flags = { kubeconfig: join(folder, "kubeconfig"), "leader-elect": false, "secure-port": 0 };
  controllers = start(
    server.program("kube-controller-manager", { ...flags, controllers: "replicaset,serviceaccount,endpointslice" }),
  );
  const credentials = { ca: readFileSync(server.caFile, "utf8"), token: () => server.token, serverName: "127.0.0.1" };
  api = new KubeClient([routeTo(`127.0.0.1:${server.port}`)], credentials, new AbortController().signal);
});
afterAll(async () => {
  api?.close();
  controllers?.child.kill("SIGKILL");
  await server?.stop();
  rmSync(folder, { recursive: true });
});

test("a drain ends although a pod's replacement comes back to the cordoned node", async () => {
  const labels = { app: "operator" };
  const pod = { nodeName: "w-1", terminationGracePeriodSeconds: 0, containers: [{ name: "a", image: "a" }] };
  const items = [
    {
      apiVersion: "v1",
      kind: "Node",
      metadata: { name: "w-1" },
      status: { conditions: [{ type: "Ready", status: "True" }] },
    },
    {
      ...{ apiVersion: "apps/v1", kind: "ReplicaSet", metadata: { name: "operator" } },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } },
    },
  ];
  succeeded(await server.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items })));
  const uids = async () => (await podsOn(api, "w-1")).map(({ metadata }) => metadata.uid);
  const patiently = { timeout: 60_000, interval: 100 };
  await expect.poll(uids, patiently).toHaveLength(1);
  const before = await uids();

  // Each look waits for the replacement, so a drain cannot end by slipping in between two pods.
  const slow = Object.create(api);
  slow.list = async (...args) => {
    await expect.poll(uids, patiently).toHaveLength(1);
    return api.list(...args);
  };
  const waits = [];
  const waiting = (reason) => expect(waits.push(reason), "evictions").toBeLessThan(4);
  await drain({ name: "w-1" }, true).run(runtimeOf(slow), { signal: new AbortController().signal, waiting });

  expect(waits).toEqual([expect.stringMatching(/^default\/operator-\w+ to stop$/)]);
  expect(await uids()).not.toEqual(before);
  expect((await api.get("/api/v1/nodes/w-1")).spec.unschedulable).toBe(true);
});

test("a workload's last ready pod stays while another waits for the node that was drained before", async () => {
  const labels = { app: "web" };
  const pod = { terminationGracePeriodSeconds: 0, containers: [{ name: "a", image: "a" }] };
  const spec = { replicas: 2, selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  await api.apply({ apiVersion: "apps/v1", kind: "ReplicaSet", metadata: { name: "web", namespace: "default" }, spec });
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  await addNodes("w-2");
  const PODS = "/api/v1/namespaces/default/pods";
  const names = async () => (await api.list(PODS, { labelSelector: "app=web" })).map(({ metadata }) => metadata.name);
  await expect.poll(names, { timeout: 60_000 }).toHaveLength(2);
  const [serving, pending] = await names();
  const run = async (name, node) => {
    await api.send({
      method: "POST",
      path: `${PODS}/${name}/binding`,
      body: { metadata: { name }, target: { name: node } },
    });
    await api.patch(`${PODS}/${name}/status`, { status });
  };
  await run(serving, "w-2");
  await api.patch(`${PODS}/${pending}/status`, { status: { conditions: [{ type: "PodScheduled", status: "False" }] } });

  let looks = 0;
  const control = { signal: new AbortController().signal, waiting: () => looks++ };
  const draining = drain({ name: "w-2" }, true).run(runtimeOf(api), control);
  await expect.poll(() => looks, { timeout: 20_000 }).toBeGreaterThan(0);
  expect(await names()).toContain(serving);
  await run(pending, "w-1");
  await draining;
  expect(await names()).not.toContain(serving);
});

/** A ready pod, with a Service of the same name if there is a `service`. */
async function addPod(name, nodeName, { owner = "DaemonSet", service, spec, annotations }) {
  const labels = { app: name };
  const ownerReferences = [{ apiVersion: "v1", kind: owner, name: nodeName, uid: name, controller: true }];
  await api.apply({
    ...{ apiVersion: "v1", kind: "Pod" },
    metadata: { name, namespace: "default", labels, annotations, ownerReferences },
    spec: { nodeName, terminationGracePeriodSeconds: 0, containers: [{ name: "a", image: "a" }], ...spec },
  });
  const status = { podIP: "10.244.0.2", conditions: [{ type: "Ready", status: "True" }] };
  await api.patch(`/api/v1/namespaces/default/pods/${name}/status`, { status });
  if (!service) return;
  await api.apply({
    ...{ apiVersion: "v1", kind: "Service", metadata: { name, namespace: "default" } },
    spec: { selector: labels, ports: [{ port: 80 }], ...service },
  });
  const slices = () =>
    api.list("/apis/discovery.k8s.io/v1/endpointslices", { labelSelector: `kubernetes.io/service-name=${name}` });
  await expect.poll(slices, { timeout: 60_000 }).toMatchObject([{ endpoints: [{ conditions: { ready: true } }] }]);
}

async function addNodes(...names) {
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  for (const name of names) {
    const body = { metadata: { name }, status };
    await api.send({ method: "POST", path: "/api/v1/nodes", body });
  }
}

const namesOn = async (node) => (await podsOn(api, node)).map(({ metadata }) => metadata.name);

test("a drain leaves a static pod, and evicts another that its Node owns", async () => {
  await addNodes("w-3");
  await addPod("static", "w-3", { owner: "Node", annotations: { "kubernetes.io/config.mirror": "a" } });
  await addPod("helper", "w-3", { owner: "Node" });
  await drain({ name: "w-3" }, true).run(runtimeOf(api), { signal: new AbortController().signal, waiting() {} });
  expect(await namesOn("w-3")).toEqual(["static"]);
});

test("before a node stops, only the DaemonSets' pods that a Service balances over go, and they are waited for", async () => {
  await addNodes("w-4", "w-5");
  await addPod("entry", "w-4", { service: {}, spec: { terminationGracePeriodSeconds: 300 } });
  await addPod("elsewhere", "w-5", { service: {} });
  await addPod("exporter", "w-4", { service: { clusterIP: "None" } });
  await addPod("logs", "w-4", {});
  await addPod("network", "w-4", { service: {}, spec: { priorityClassName: "system-node-critical" } });

  const waits = [];
  const control = { signal: new AbortController().signal, waiting: (reason) => waits.push(reason) };
  const withdrawing = withdrawEndpoints({ name: "w-4" }, true).run(runtimeOf(api), control);
  await expect.poll(() => waits, { timeout: 20_000 }).toContain("default/entry to stop");
  await api.delete("/api/v1/namespaces/default/pods/entry?gracePeriodSeconds=0");
  await withdrawing;
  expect([await namesOn("w-4"), await namesOn("w-5")]).toEqual([["exporter", "logs", "network"], ["elsewhere"]]);
});
