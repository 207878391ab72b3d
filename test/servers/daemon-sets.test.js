import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { deleteNodeForGood } from "../../src/cluster/steps/remove.ts";
import { KubeClient, routeTo } from "../../src/kube/client.ts";
import { awaitedNode } from "../../src/kube/objects.ts";
import { startApiServer } from "../support/api-server.js";
import { start } from "../support/run.js";

// A real API server and DaemonSet controller, with a proxy between them that can hold back the watch of Nodes.

const PODS = "/api/v1/namespaces/default/pods";
const folder = mkdtempSync(join(tmpdir(), "garboard-daemon-sets-"));
const nodeWatches = [];
let server, proxy, controllers, api;

beforeAll(async () => {
  server = await startApiServer(folder);
  const ca = readFileSync(server.caFile, "utf8");
  proxy = createServer((incoming, outgoing) => {
    const { method, url: path } = incoming;
    const headers = { ...incoming.headers, authorization: `Bearer ${server.token}` };
    const forwarded = request({ host: "127.0.0.1", port: server.port, ca, method, path, headers }, (reply) => {
      outgoing.writeHead(reply.statusCode, reply.headers).flushHeaders();
      reply.pipe(outgoing);
      if (/^\/api\/v1\/nodes\?.*watch=true/.test(path)) nodeWatches.push(reply);
    });
    incoming.pipe(forwarded).on("error", () => outgoing.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const flags = { master: `http://127.0.0.1:${proxy.address().port}`, "leader-elect": false, "secure-port": 0 };
  controllers = start(server.program("kube-controller-manager", { ...flags, controllers: "daemonset,serviceaccount" }));
  const credentials = { ca, token: () => server.token, serverName: "127.0.0.1" };
  api = new KubeClient([routeTo(`127.0.0.1:${server.port}`)], credentials, new AbortController().signal);
});
afterAll(async () => {
  api?.close();
  controllers?.child.kill("SIGKILL");
  await server?.stop();
  proxy?.close();
  rmSync(folder, { recursive: true });
});

test("a removal leaves no DaemonSet's pod waiting for the Node, although the controller hears of it late", async () => {
  for (const name of ["w-1", "w-2"]) {
    await api.apply({ apiVersion: "v1", kind: "Node", metadata: { name } });
  }
  const labels = { app: "agent" };
  const spec = { tolerations: [{ operator: "Exists" }], containers: [{ name: "a", image: "a" }] };
  await api.apply({
    ...{ apiVersion: "apps/v1", kind: "DaemonSet", metadata: { name: "agent", namespace: "default" } },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  });
  const awaited = async () => (await api.list(PODS)).map(awaitedNode).sort();
  const wanted = async () =>
    (await api.get("/apis/apps/v1/namespaces/default/daemonsets/agent")).status.desiredNumberScheduled;
  await expect.poll(awaited, { timeout: 60_000 }).toEqual(["w-1", "w-2"]);
  await expect.poll(wanted, { timeout: 60_000 }).toBe(2);
  const { name } = (await api.list(PODS)).find((pod) => awaitedNode(pod) === "w-1").metadata;
  const binding = { metadata: { name }, target: { name: "w-1" } };
  await api.send({ method: "POST", path: `${PODS}/${name}/binding`, body: binding });

  for (const watch of nodeWatches) watch.pause();
  let hasComeBack = false;
  // The controller hears of the Node only once it has made a new pod for it.
  const slow = Object.create(api);
  slow.list = async (path, query) => {
    if (path.endsWith("/daemonsets") && !hasComeBack) {
      await expect.poll(awaited, { timeout: 60_000 }).toEqual(["w-1", "w-2"]);
      hasComeBack = true;
    }
    return api.list(path, query);
  };
  const waits = new Set();
  const waiting = (reason) => {
    waits.add(reason);
    for (const watch of nodeWatches) watch.resume();
  };
  const control = { signal: new AbortController().signal, waiting, log: expect.unreachable };
  await deleteNodeForGood({ name: "w-1" }).run({ api: async () => slow }, control);

  expect([...waits]).toEqual(["default/agent to notice that the Node is gone"]);
  expect([await awaited(), await wanted()]).toEqual([["w-2"], 1]);
});
