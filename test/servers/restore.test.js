import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { blockHost } from "../../src/cluster/steps/removed-hosts.ts";
import { dropLeaders } from "../../src/cluster/steps/restore.ts";
import { endExemption, exemptSystem } from "../../src/cluster/steps/webhooks.ts";
import { KubeClient, pathOf, routeTo } from "../../src/kube/client.ts";
import { takeLease } from "../../src/kube/lease.ts";
import { MUTATING, VALIDATING } from "../../src/kube/webhooks.ts";
import { startApiServer } from "../support/api-server.js";

// What a restore does in the restored API: a real API server, with webhooks that judge everything and have no pod.

const folder = mkdtempSync(join(tmpdir(), "garboard-restore-"));
const USERS = {
  administrator: ["garboard", "system:masters"],
  apiServer: ["system:apiserver", "system:masters"],
  controller: ["system:serviceaccount:kube-system:daemon-set-controller", "system:serviceaccounts:kube-system"],
  node: ["system:node:w", "system:nodes"],
  person: ["someone", "developers"],
  gate: ["system:serviceaccount:policy:gate", "system:serviceaccounts:policy"],
  neighbour: ["system:serviceaccount:policy:default", "system:serviceaccounts:policy"],
  workload: ["system:serviceaccount:shop:default", "system:serviceaccounts:shop"],
};
const NAMESPACES = ["kube-system", "policy", "network", "shop"];
const clients = {};
let server, api, before;

const pod = (namespace, name = "new", labels) => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name, namespace, labels },
  spec: { containers: [{ name: "a", image: "a" }] },
});
const podOf = (app, namespace) => pod(namespace, "new", { app });
const inPolicy = (kind) => ({ apiVersion: "v1", kind, metadata: { name: "new", namespace: "policy" } });
const workload = (kind, app, namespace, spec) => ({
  apiVersion: "apps/v1",
  kind,
  metadata: { name: app, namespace },
  spec: {
    selector: { matchLabels: { app } },
    template: { metadata: { labels: { app } }, spec: { ...pod().spec, ...spec } },
  },
});
const node = (machineID) => ({
  apiVersion: "v1",
  kind: "Node",
  metadata: { name: "w" },
  status: { nodeInfo: { machineID } },
});
const configurations = async () =>
  (await Promise.all([MUTATING, VALIDATING].map((path) => api.list(path)))).flat().map(({ webhooks }) => webhooks);

/** Whether the request gets through. Only a webhook may be what stops it. */
async function isAdmitted(user, object, method = "POST") {
  const path = method === "POST" ? pathOf(object).replace(/\/[^/]+$/, "") : pathOf(object);
  const body = method === "POST" ? object : undefined;
  const reply = await clients[user].send({ method, path: `${path}?dryRun=All`, body });
  if (reply.status >= 300) expect(reply.body).toContain("failed calling webhook");
  return reply.status < 300;
}

beforeAll(async () => {
  const users = Object.entries(USERS).map(([token, [name, group]]) => `${token},${name},${token},${group}`);
  const flags = { "authorization-mode": "AlwaysAllow", "disable-admission-plugins": "ServiceAccount" };
  server = await startApiServer(folder, { users, flags });
  for (const token of Object.keys(USERS)) {
    const credentials = { ca: readFileSync(server.caFile, "utf8"), token: () => token, serverName: "127.0.0.1" };
    clients[token] = new KubeClient([routeTo(`127.0.0.1:${server.port}`)], credentials, new AbortController().signal);
  }
  api = clients.administrator;
  for (const name of NAMESPACES) await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
  await api.apply(pod("shop", "old"));
  await api.apply(pod("policy", "old"));
  await api.apply(workload("DaemonSet", "agent", "network", { hostNetwork: true }));
  await api.apply(workload("Deployment", "typha", "network", { hostNetwork: true }));
  await api.apply(workload("Deployment", "dashboard", "network"));
  await api.apply(workload("Deployment", "gate", "policy", { serviceAccountName: "gate" }));
  await api.apply(workload("Deployment", "web", "policy"));
  // It lacks the webhooks' port, so the API server fails without dialling.
  const spec = { selector: { app: "gate" }, ports: [{ port: 80 }] };
  await api.apply({ apiVersion: "v1", kind: "Service", metadata: { name: "gate", namespace: "policy" }, spec });

  const webhook = {
    name: "gate.example.com",
    clientConfig: { service: { namespace: "policy", name: "gate" } },
    rules: [{ apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: ["*/*"] }],
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
  const lenient = { ...webhook, name: "lenient.example.com", failurePolicy: "Ignore" };
  const picky = { ...webhook, matchConditions: [{ name: "own", expression: "true" }] };
  const common = { apiVersion: "admissionregistration.k8s.io/v1", metadata: { name: "gate" } };
  await api.apply({ ...common, kind: "MutatingWebhookConfiguration", webhooks: [webhook, lenient] });
  await api.apply({ ...common, kind: "ValidatingWebhookConfiguration", webhooks: [picky] });
  await blockHost(api, { name: "w", machineId: "removed" });
  before = await configurations();
});
afterAll(async () => {
  for (const client of Object.values(clients)) client.close();
  await server?.stop();
  rmSync(folder, { recursive: true });
});

const eventually = (check) => expect.poll(check, { timeout: 30_000 });

test("webhooks with no pod stop nothing that brings the nodes up, and still stop all else", async () => {
  await eventually(() => isAdmitted("controller", pod("kube-system"))).toBe(false);
  await exemptSystem(api, { spec: { network: { plugin: "vxlan" } } });
  await eventually(() => isAdmitted("controller", pod("kube-system"))).toBe(true);

  const binding = { ...inPolicy("Binding"), metadata: { name: "old" }, target: { name: "w" } };
  const path = "/api/v1/namespaces/policy/pods/old/binding?dryRun=All";
  const exempt = {
    "the webhook's own pod": await isAdmitted("controller", podOf("gate", "policy")),
    "the binding of a pod there": (await api.send({ method: "POST", path, body: binding })).status < 300,
    "the Secret that it stores": await isAdmitted("gate", inPolicy("Secret")),
    "a new Node": await isAdmitted("node", node("new")),
    "the deletion of a dead node's pod": await isAdmitted("administrator", pod("shop", "old"), "DELETE"),
    "the API server's own write": await isAdmitted("apiServer", pod("default")),
  };
  expect(Object.keys(exempt).filter((what) => !exempt[what])).toEqual([]);
  const judged = {
    "a user's pod": await isAdmitted("controller", pod("shop")),
    "a user's pod, by an administrator": await isAdmitted("administrator", pod("shop")),
    "a user's pod beside the webhook": await isAdmitted("controller", podOf("web", "policy")),
    "one with no labels": await isAdmitted("controller", pod("policy")),
    "one with the webhook's labels, elsewhere": await isAdmitted("controller", podOf("gate", "shop")),
    "a pod by the webhook's account": await isAdmitted("gate", podOf("web", "policy")),
    "a Secret by another account there": await isAdmitted("neighbour", inPolicy("Secret")),
    "a Secret there, by an administrator": await isAdmitted("administrator", inPolicy("Secret")),
    "a DaemonSet that is not the pod network": await isAdmitted("controller", podOf("agent", "network")),
    "a person's pod in kube-system": await isAdmitted("person", pod("kube-system")),
    "a person's deletion": await isAdmitted("person", pod("shop", "old"), "DELETE"),
    "a workload's Node": await isAdmitted("workload", node("new")),
    "a removed host's Node": await isAdmitted("node", node("removed")),
  };
  expect(Object.keys(judged).filter((what) => judged[what])).toEqual([]);

  await exemptSystem(api, { spec: { network: { plugin: "none" } } });
  await eventually(() => isAdmitted("controller", podOf("agent", "network"))).toBe(true);
  expect(await isAdmitted("controller", podOf("typha", "network"))).toBe(true);
  expect(await isAdmitted("controller", podOf("dashboard", "network"))).toBe(false);
});

test("once a webhook has a ready pod, every configuration is as the backup had it", async () => {
  const reasons = [];
  const control = { signal: new AbortController().signal, waiting: (reason) => reasons.push(reason) };
  const ending = endExemption().run({ api: async () => api }, control);
  await eventually(() => reasons[0]).toBe("a ready pod behind the webhook's Service policy/gate");
  expect(await configurations()).not.toEqual(before);
  await api.apply({
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: "gate", namespace: "policy", labels: { "kubernetes.io/service-name": "gate" } },
    addressType: "IPv4",
    endpoints: [{ addresses: ["192.0.2.1"], conditions: { ready: true } }],
  });
  await ending;
  expect(await configurations()).toEqual(before);
});

test("the backup's leaders lose their leases, and one that was elected since keeps its own", async () => {
  const path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
  await takeLease(api, { name: "kube-scheduler", holder: "old", seconds: 15 });
  const restored = Number((await api.get(`${path}/kube-scheduler`)).metadata.resourceVersion);
  await takeLease(api, { name: "kube-controller-manager", holder: "new", seconds: 15 });
  await dropLeaders(api, restored);
  const names = (await api.list(path)).map(({ metadata }) => metadata.name);
  expect(names.filter((name) => name.startsWith("kube-"))).toEqual(["kube-controller-manager"]);
});
