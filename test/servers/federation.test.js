import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { applyFederation, planFederation } from "../../dist/index.js";
import { deleteObject } from "../../dist/kube/apply/index.js";
import { KubeClient, routeTo } from "../../dist/kube/client.js";
import { pollerOf, soon, useBareClusters } from "../support/federation/bare-federation.js";
import {
  configMap,
  DOMAIN,
  EPOCH,
  greeting,
  leftovers,
  memberRole,
  placement,
  secret,
  tryApply,
  tryList,
  WEB,
  web,
} from "../support/federation/shop.js";
import { problemsOf } from "../support/files.js";
import { CLI, run, start, succeeded } from "../support/run.js";

// One federation on three API servers and BIND. hub is only a controller, eu only a member, and us is both.

const lab = useBareClusters(["www.shop A 192.0.2.80", "web.store.svc.us.shop A 192.0.2.81"]);
const { hub, eu, us, links, site, status } = lab;
const STORE = "/api/v1/namespaces/store";
const DEPLOYMENT = "/apis/apps/v1/namespaces/store/deployments/web";
const PLACEMENTS = "/apis/federation.garboard/v1/namespaces/federation/placements";
const CLAIM = `${STORE}/persistentvolumeclaims/data`;
let folder;
let bind;
let spec;

const garboard = (...args) => start([process.execPath, CLI, ...args], { env: { GARBOARD_HOME: folder } }).done;
const options = (changes, name) => lab.options({ ...spec, ...changes }, name);
const replicas = () => Promise.all([eu, us].map(async ({ api }) => (await api.get(DEPLOYMENT)).spec.replicas));
const stored = (cluster, name) => cluster.api.get(`${STORE}/configmaps/${name}`);
const notes = (...maps) => placement("notes", { namespace: "store", manifests: maps });
const claim = (labels) => ({
  ...{ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: "data", labels } },
  spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } },
});
const addresses = (...clusters) => clusters.map(({ address }) => address).sort();

/** kubectl with the federation's own credential, at the address that DNS gives. */
async function shop(args, input, at) {
  const server = `https://${at?.address ?? (await bind.dig(`api.${DOMAIN}`))[0]}:30443`;
  const flags = { kubeconfig: join(folder, "shop.kubeconfig"), server, "cache-dir": join(folder, "kubectl") };
  return run([...hub.server.program("kubectl", flags), `--tls-server-name=api.${DOMAIN}`, ...args], {
    input: JSON.stringify(input),
  });
}

function setEndpoint({ api }, ready) {
  const metadata = { name: "web", namespace: "store", labels: { "kubernetes.io/service-name": "web" } };
  const endpoints = [{ addresses: ["10.244.0.9"], conditions: { ready } }];
  return api.apply({
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata,
    addressType: "IPv4",
    endpoints,
  });
}

/** From hub, which leads until the partition test. */
async function reportOf(name, member) {
  const { status, metadata } = await hub.api.get(`${PLACEMENTS}/${name}`);
  return status?.observedGeneration === metadata.generation
    ? status.members.find((one) => one.name === member)
    : undefined;
}

beforeAll(() => {
  ({ folder, bind } = lab);
  const divide = { weights: { "eu.example.test": 2 }, failoverSeconds: 2 };
  const key = {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "key", labels: null },
    stringData: { key: "ours", gone: "x" },
  };
  const patches = [greeting(eu.name, "bonjour"), { kind: "Secret", merge: { stringData: { gone: null } } }];
  spec = {
    dnsName: DOMAIN,
    dns: lab.dns,
    controllers: [site(hub), "us"],
    members: [eu, us].map((cluster) => ({ ...site(cluster), labels: { region: cluster.name.slice(0, 2) } })),
    placements: [{ name: "web", namespace: "store", manifests: [...web(6), key], patches, divide }],
  };
});

test("a cluster twice, an address that pods cannot use and a wrong key are refused, with nothing changed", async () => {
  const refusal = async (changes) =>
    (await problemsOf(applyFederation(await options(changes)))).map(({ message }) => message).join();
  expect(await refusal({ members: [...spec.members, { ...site(eu), name: "again" }] })).toBe(
    "again is the same cluster as eu.example.test",
  );
  expect(await refusal({ members: [{ ...spec.members[0], server: undefined }, spec.members[1]] })).toMatch(
    /in a pod is the pod itself/,
  );
  expect(await refusal({ dns: { rfc2136: { ...bind.access, key: btoa("wrong") } } })).toMatch(/the key is wrong/);
  expect(await refusal({ controllerImage: undefined })).toMatch(/no image can be copied/);
  expect(await leftovers(hub.kubectl)).toEqual([]);
  expect((await garboard("federation", "list")).stdout).toBe("no federations\n");
});

test("apply joins the members and places by weight, with a patch on one, and a second plan is empty", async () => {
  const { file } = await options();
  expect(await garboard("plan", "-f", file)).toMatchObject({
    status: 2,
    stdout: expect.stringContaining("+ placement/web"),
  });
  succeeded(await garboard("apply", "-f", file, "--yes"));
  expect(await replicas()).toEqual([4, 2]);
  const greetings = await Promise.all(
    [eu, us].map(async ({ api }) => (await api.get(DEPLOYMENT)).spec.template.spec.containers[0].env[0].value),
  );
  expect(greetings).toEqual(["bonjour", "hello"]);
  expect(await eu.kubectl(["get", "clusterproperties"])).toMatch(
    /cluster.clusterset.k8s.io +eu-example-test.*\nclusterset.k8s.io +shop/,
  );
  expect(await garboard("plan", "-f", file)).toMatchObject({ status: 0, stdout: "shop: no changes\n" });
  expect(succeeded(await garboard("status", "shop"))).toMatch(/^shop: healthy, hub is active/);
  expect(await hub.metrics()).toContain("garboard_federation_active 1\n");
  const secrets = await hub.kubectl([
    "-n",
    "federation",
    "get",
    "secrets",
    "-o",
    "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}",
  ]);
  expect(secrets).not.toContain(eu.server.token);
}, 120_000);

test("the federation's kubeconfig reaches its objects and no others, through either controller", async () => {
  await writeFile(join(folder, "shop.kubeconfig"), succeeded(await garboard("kubeconfig", "shop")));
  expect(await readFile(join(folder, "shop.kubeconfig"), "utf8")).toContain(`server: https://api.${DOMAIN}:30443`);
  expect(await shop(["get", "clusterprofiles"])).toMatch(/eu-example-test +True +v1\.\d+/);
  for (const args of [["secrets"], ["nodes"], ["leases"]])
    await expect(shop(["get", ...args])).rejects.toThrow(/Forbidden/);
  await shop(["apply", "-f", "-"], notes(configMap("first", { text: "1" }), configMap("second", { text: "2" })), us);
  expect(await hub.kubectl(["-n", "federation", "get", "placements", "-o", "name"])).toContain("/notes");
  await soon(() => us.kubectl(["-n", "federation", "get", "placements", "-o", "name"])).toContain("/notes");
});

test("a member's token reaches only the kinds and namespaces that are placed on it, and can take no other's", async () => {
  await soon(() => eu.granted()).toEqual({
    store: ["configmaps", "deployments", "secrets", "serviceexports", "services"],
  });
  const api = await hub.clientFor(eu);
  const lists = ["namespaces/store/secrets", "namespaces/store/pods", "namespaces/store/serviceaccounts"];
  const elsewhere = ["namespaces/kube-system/secrets", "namespaces/default/configmaps", "secrets"];
  const statuses = await Promise.all([...lists, ...elsewhere].map((path) => tryList(api, `/api/v1/${path}`)));
  expect(statuses).toEqual([200, 403, 403, 403, 403, 403]);
  const roles = [
    memberRole("store", "serviceaccounts"),
    memberRole("store", "pods"),
    ...["kube-system", "federation", undefined].map((namespace) => memberRole(namespace, "secrets")),
  ];
  expect(await Promise.all(roles.map((role) => tryApply(api, role)))).toEqual([200, 403, 403, 403, 403]);
});

test("a Secret is stored encrypted in every controller's cluster, and kubectl and the members get it back", async () => {
  const [password, other] = ["correct horse", "battery staple"];
  const patches = [{ members: [us.name], merge: { stringData: { password: other } } }];
  const login = placement("login", { namespace: "vault", manifests: [secret("login", { password })], patches });
  await shop(["apply", "-f", "-"], login);
  const placed = async ({ api }) => (await api.get("/api/v1/namespaces/vault/secrets/login"))?.data.password;
  await soon(() => Promise.all([eu, us].map(placed))).toEqual([btoa(password), btoa(other)]);
  for (const controller of [hub, us]) {
    await soon(() => controller.placementsAtRest()).toContain("placements/federation/login");
    expect(await controller.placementsAtRest()).not.toMatch(/horse|staple|"ours"/);
  }
  expect(JSON.parse(await shop(["get", "placement/login", "-o", "json"])).spec).toEqual(login.spec);
  await shop(["delete", "placement/login"]);
  await soon(async () => Object.keys(await eu.granted())).toEqual(["store"]);
  expect((await eu.api.get("/api/v1/namespaces/vault"))?.status.phase).not.toBe("Active");
});

describe.concurrent("while it runs", () => {
  test("a member of one federation is refused by another", async ({ expect }) => {
    const other = await options(
      { controllers: [site(eu)], members: [], placements: [], dns: undefined, dnsName: undefined },
      "other",
    );
    expect(await problemsOf(planFederation(other))).toMatchObject([
      { message: "eu.example.test belongs to another federation, shop" },
    ]);
  });

  test("drift is repaired, what is dropped is pruned, and others' objects are neither taken over nor pruned", async ({
    expect,
  }) => {
    const soon = pollerOf(expect);
    await soon(() => stored(eu, "second")).toBeDefined();
    await eu.api.patch(`${STORE}/configmaps/first`, { data: { text: "edited" } });
    await us.api.delete(`${STORE}/configmaps/first`);
    await eu.kubectl(["-n", "store", "scale", "deployment/web", "--replicas=9"]);
    for (const cluster of [eu, us])
      await soon(async () => (await stored(cluster, "first"))?.data).toEqual({ text: "1" });
    await soon(replicas).toEqual([4, 2]);
    await eu.api.patch(`${STORE}/secrets/key`, { data: { key: btoa("edited") } });
    await soon(async () => (await eu.api.get(`${STORE}/secrets/key`)).data).toEqual({ key: btoa("ours") });
    await eu.kubectl(["-n", "store", "replace", "-f", "-"], configMap("first", { text: "replaced" }));
    await soon(async () => (await stored(eu, "first")).data).toEqual({ text: "1" });

    const { labels, annotations } = (await stored(eu, "second")).metadata;
    await eu.kubectl(["-n", "store", "create", "-f", "-"], {
      ...configMap(),
      metadata: { name: "copy", labels, annotations },
    });
    await eu.kubectl(["-n", "store", "create", "-f", "-"], configMap("theirs", { text: "theirs" }));
    const theirs = await stored(eu, "theirs");
    await shop(["apply", "-f", "-"], notes(configMap("first", { other: "3" }), configMap("theirs", { text: "ours" })));
    await soon(() => reportOf("notes", "eu-example-test")).toMatchObject({
      state: "Failed",
      objects: 1,
      message: expect.stringMatching(/theirs: it exists/),
    });
    await soon(() => reportOf("notes", "us")).toMatchObject({ state: "Applied", objects: 2 });
    await soon(() => stored(eu, "second")).toBeUndefined();
    expect((await stored(eu, "first")).data).toEqual({ other: "3" });

    await shop(["apply", "-f", "-"], notes(configMap("first", { text: "1" })));
    await soon(() => stored(us, "theirs")).toBeUndefined();
    expect(await stored(eu, "theirs")).toEqual(theirs);
    await eu.kubectl(["-n", "store", "delete", "configmap", "copy"]);
  });

  test("a claim that leaves a placement stays, and is taken back when it returns", async ({ expect }) => {
    const soon = pollerOf(expect);
    const metadata = async () => (await us.api.get(CLAIM))?.metadata;
    const place = (...manifests) => shop(["apply", "-f", "-"], placement("data", { namespace: "store", manifests }));
    await place(claim({}));
    await soon(metadata).toBeDefined();
    const { uid } = await metadata();
    await place();
    await soon(async () => (await metadata()).labels).toBeUndefined();
    await place(claim({ again: "yes" }));
    await soon(metadata).toMatchObject({ uid, labels: { again: "yes" } });
    expect(await metadata()).not.toHaveProperty("deletionTimestamp");
    await place();
  });

  test("exported Services are published while they have endpoints, and the last answer stays", async ({ expect }) => {
    const soon = pollerOf(expect);
    await Promise.all([eu, us].map((cluster) => setEndpoint(cluster, true)));
    await soon(() => bind.dig(WEB)).toEqual(addresses(eu, us));
    const { nodePort } = (await eu.api.get(`${STORE}/services/web`)).spec.ports[0];
    await soon(() => bind.dig(`_http._tcp.web.store.svc.eu.${DOMAIN}`, "SRV")).toEqual([
      `0 1 ${nodePort} web.store.svc.eu-example-test.members.${DOMAIN}.`,
    ]);
    expect(await bind.dig(`web.store.svc.us.${DOMAIN}`)).toEqual(["192.0.2.81"]);
    await soon(async () => (await status()).dns.trouble).toContain(`web.store.svc.us.${DOMAIN}`);
    await bind.update(`update delete web.store.svc.us.${DOMAIN}`);
    await soon(() =>
      eu.kubectl(["-n", "store", "get", "serviceexport/web", "-o", "jsonpath={.status.conditions[0].status}"]),
    ).toBe("True");

    await setEndpoint(eu, false);
    await soon(() => bind.dig(`web.store.svc.eu.${DOMAIN}`)).toEqual([us.address]);
    await setEndpoint(us, false);
    await sleep(2000);
    expect(await bind.dig(WEB)).toEqual([us.address]);
    await Promise.all([eu, us].map((cluster) => setEndpoint(cluster, true)));
    await soon(() => bind.dig(WEB)).toEqual(addresses(eu, us));
  });
});

test("a delete does not land on an object that has changed since it was read", async () => {
  const { metadata } = await stored(eu, "theirs");
  await eu.api.patch(`${STORE}/configmaps/theirs`, { data: { text: "changed" } });
  await expect(deleteObject(eu.api, `${STORE}/configmaps/theirs`, metadata)).rejects.toThrow(/\(409\)/);
  await deleteObject(eu.api, `${STORE}/configmaps/theirs`, (await stored(eu, "theirs")).metadata);
  expect(await stored(eu, "theirs")).toBeUndefined();
});

test("a probe is not held up by a cluster's dead API servers, and later calls go to the live one", async () => {
  links.get(eu).cut("127.0.0.1");
  const routes = [links.get(eu).port, links.get(eu).port, eu.server.port].map((port) => routeTo(`127.0.0.1:${port}`));
  const credentials = {
    ca: await readFile(eu.server.caFile, "utf8"),
    token: () => eu.server.token,
    serverName: "127.0.0.1",
  };
  const api = new KubeClient(routes, credentials, new AbortController().signal, { timeout: 3_600_000 });
  expect(await api.race({ method: "GET", path: "/readyz" })).toEqual({ status: 200, body: "ok" });
  expect(await api.get(STORE)).toMatchObject({ kind: "Namespace" });
  api.close();
});

test("an unreachable member loses its address and replicas, delays no other, and is pruned only when it is back", async () => {
  for (const { address } of [hub, us]) links.get(eu).cut(address);
  await soon(() => bind.dig(WEB)).toEqual([us.address]);
  await shop(["apply", "-f", "-"], notes(configMap("third", { text: "3" })));
  await soon(() => stored(us, "first")).toBeUndefined();
  await soon(replicas).toEqual([4, 6]);
  await soon(() => reportOf("notes", "eu-example-test")).toMatchObject({ state: "Unreachable" });
  expect(await stored(eu, "first")).toBeDefined();
  links.get(eu).mend();
  await soon(replicas).toEqual([4, 2]);
  await soon(() => bind.dig(WEB)).toEqual(addresses(eu, us));
  await soon(() => stored(eu, "first")).toBeUndefined();
});

test("writes that a partition has delayed do not land once the standby has taken over", async () => {
  const conflicts = () => eu.requests(({ code, resource }) => code === "409" && resource === "configmaps");
  await soon(async () => (await stored(eu, "third"))?.data).toEqual({ text: "3" });
  for (const target of [eu, us]) links.get(target).cut(hub.address);
  // Queries still pass. If a periodic one hung, the leader would never send the update that is to arrive late.
  const isUpdate = (message) => message[4] >> 3 === 5;
  links.get(bind).cutIf(hub.address, isUpdate);
  links.get(hub).cut(us.address);
  await hub.setNode("127.0.0.66");
  await hub.api.patch(`${PLACEMENTS}/notes`, notes(configMap("third", { text: "stale" })));
  await soon(() => bind.dig(`api.${DOMAIN}`)).toEqual([us.address]);
  await soon(async () => (await stored(eu, "third")).metadata.annotations[EPOCH]).toBe(String((await status()).epoch));
  await expect(shop(["delete", "placement", "notes", "-v=4"], undefined, hub)).rejects.toThrow(
    /Got a Retry-After.*Error from server: no controller is active/s,
  );

  const before = {
    object: await stored(eu, "third"),
    conflicts: await conflicts(),
  };
  for (const link of links.values()) link.mend();
  await soon(conflicts).toBeGreaterThan(before.conflicts);
  await soon(bind.log).toMatch(/prerequisite not satisfied \(NXRRSET\)/);
  await hub.setNode();
  await soon(status).toMatchObject({ active: "us", clusters: [{ trouble: [] }, { trouble: [] }, { trouble: [] }] });
  expect(await stored(eu, "third")).toEqual(before.object);
  expect(before.object.data).toEqual({ text: "3" });
  expect(await bind.dig(`api.${DOMAIN}`)).toEqual([us.address]);
  await soon(() => hub.kubectl(["-n", "federation", "get", "placement/notes", "-o", "json"])).not.toContain("stale");
});

test("a controller that was paused writes nothing when it resumes", async ({ onTestFailed }) => {
  us.pod.child.kill("SIGSTOP");
  onTestFailed(() => us.pod.child.kill("SIGCONT"));
  await us.api.patch(`${PLACEMENTS}/notes`, notes(configMap("stale", {})));
  await soon(() => bind.dig(`api.${DOMAIN}`)).toEqual([hub.address]);
  await shop(["apply", "-f", "-"], notes(configMap("third", { text: "newer" })));
  await soon(async () => (await stored(eu, "third")).data).toEqual({ text: "newer" });
  const writes = () =>
    eu.requests(
      ({ verb, resource }) => !/GET|LIST|WATCH/.test(verb) && /configmaps|deployments|^services$/.test(resource),
    );
  const counts = () => Promise.all([writes(), bind.serial()]);
  // The new controller stamps every object and record with its epoch, which must be over first.
  let before;
  await soon(async () => {
    before = await counts();
    await sleep(2000);
    return isDeepStrictEqual(await counts(), before);
  }).toBe(true);
  us.pod.child.kill("SIGCONT");
  await soon(() => us.log).toContain("no longer active");
  await sleep(2000);
  expect(await counts()).toEqual(before);
});

describe("one apply that restarts the controllers", () => {
  const SECRETS = "/api/v1/namespaces/federation/secrets";
  const tokenIn = async ({ api }, name) => atob((await api.get(`${SECRETS}/token-${name}`)).data.token);
  const daysLeft = async () => {
    const [, claims] = (await tokenIn(hub, "us")).split(".");
    return Math.round((JSON.parse(Buffer.from(claims, "base64url")).exp - Date.now() / 1000) / 86_400);
  };
  let smaller;
  let nodes;
  let changes;

  beforeAll(async () => {
    const token = await tokenIn(hub, "eu-example-test");
    nodes = async () => (await eu.as(token).send({ method: "GET", path: "/api/v1/nodes" })).status;
    const short = await us.kubectl(["-n", "federation", "create", "token", "controller-hub", "--duration=10m"]);
    await hub.api.patch(`${SECRETS}/token-us`, { data: { token: btoa(short.trim()) } });
    await us.api.patch(`${SECRETS}/token-hub`, { data: { token: btoa("broken") } });
    expect([await nodes(), await daysLeft()]).toEqual([200, 0]);
    smaller = await options({
      members: [spec.members[1]],
      placements: [{ name: "web", namespace: "store", manifests: web(6), divide: {} }],
      resources: ["limitranges"],
      onLeave: "keep",
    });
    ({ changes } = await applyFederation(smaller));
  });

  test("replaces a token that no longer works, and one that is near its end is renewed", async () => {
    expect(changes.find(({ subject }) => subject === "us").reasons).toContain("give its controller a token for hub");
    await soon(daysLeft).toBe(7);
  });

  test("lets a leaving member keep its workloads if asked to, and nothing else", async () => {
    expect(await replicas()).toEqual([4, 6]);
    expect([401, 403]).toContain(await nodes());
    expect(await leftovers(eu.kubectl)).toEqual(["CustomResourceDefinition/serviceexports.multicluster.x-k8s.io"]);
    expect(await bind.dig(WEB)).toEqual([us.address]);
    expect((await planFederation(smaller)).changes).toEqual([]);
  });
});

test("delete leaves no object or record of ours, and spares volumes and a namespace that others use", async () => {
  await us.kubectl(["-n", "store", "create", "-f", "-"], configMap("theirs", {}));
  await shop(["apply", "-f", "-"], placement("data", { namespace: "store", manifests: [claim({ last: "yes" })] }));
  await soon(async () => (await us.api.get(CLAIM))?.metadata.labels?.last).toBe("yes");
  succeeded(await garboard("delete", "shop", "--yes", "--workloads", "remove"));
  expect((await us.api.get(CLAIM)).metadata).not.toHaveProperty("deletionTimestamp");
  for (const cluster of [hub, us]) expect(await leftovers(cluster.kubectl)).toEqual([]);
  expect(await us.kubectl(["-n", "store", "get", "configmaps,deployments,services", "-o", "name"])).toBe(
    "configmap/theirs\n",
  );
  expect((await bind.all()).filter((record) => record.includes(DOMAIN))).toEqual([`www.${DOMAIN} A 192.0.2.80`]);
  await expect(shop(["get", "placements"], undefined, hub)).rejects.toThrow(/refused/);
  expect((await garboard("status", "shop")).status).toBe(1);
}, 120_000);
