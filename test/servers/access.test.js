import { X509Certificate } from "node:crypto";
import { cp, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { clientFor } from "../../dist/cluster/observe/access.js";
import { applyGrants, endRevokedGrants } from "../../dist/cluster/steps/grants.js";
import { loadCluster } from "../../dist/cluster-file/load.js";
import { KubeClient, routeTo } from "../../dist/kube/client.js";
import { oidcFlags } from "../../dist/node/oidc.js";
import { grantAccess, listAccess, revokeAccess } from "../../dist/operations/access.js";
import { kubeconfig } from "../../dist/operations/kubeconfig.js";
import { issue } from "../../dist/pki/certificates.js";
import { createAuthorities, createKeys } from "../../dist/pki/keys.js";
import { noteEndedGrants } from "../../dist/reconcile/people.js";
import { Session } from "../../dist/reconcile/session.js";
import { FolderStore } from "../../dist/state/folder-store.js";
import { newRecord, State } from "../../dist/state/state.js";
import { GO_ENV, startApiServer } from "../support/api-server.js";
import { HEADER, write } from "../support/files.js";
import { startProvider } from "../support/identity-provider.js";
import { CLI, run, start, succeeded } from "../support/run.js";
import { freePort } from "../support/servers.js";

// A real API server and a real OpenID Connect provider, with a state that has the API server as its one control plane.

const RBAC = "/apis/rbac.authorization.k8s.io/v1";
const [HOUR, DAY] = [3_600_000, 86_400_000];
let folder, server, provider, keys, record, state, api;
let warnings = [];

const prod = (more) => {
  warnings = [];
  const onEvent = ({ type, problem }) => type === "warning" && warnings.push(problem.message);
  return { name: "prod", home: folder, wait: 0, onEvent, ...more };
};
const grant = async (user, role, more) => (await grantAccess(prod({ user, role, ...more }))).config;
const revoke = (user, more) => revokeAccess(prod({ user, ...more }));
const listed = async (name) => (await listAccess(prod())).filter(({ user, group }) => (user ?? group) === name);
const garboard = (...args) => start([process.execPath, CLI, ...args], { env: { GARBOARD_HOME: folder } }).done;
const certificateIn = ({ users }) => new X509Certificate(atob(users[0].user["client-certificate-data"]));
const lifetimeOf = (config) => Date.parse(certificateIn(config).validTo) - Date.now();
const about = (ms) => expect.toSatisfy((value) => Math.abs(value - ms) < 120_000);
const bindings = async () => [
  ...(await api.list(`${RBAC}/clusterrolebindings`)).map((one) => ({ kind: "ClusterRoleBinding", ...one })),
  ...(await api.list(`${RBAC}/rolebindings`)).map((one) => ({ kind: "RoleBinding", ...one })),
];
const bindingsFor = async (name) =>
  (await bindings()).filter(({ subjects }) => subjects?.some((subject) => subject.name.includes(`:${name}:`)));
const put = ({ kind, metadata: { name, namespace, labels, annotations }, roleRef, subjects }) =>
  api.apply({ apiVersion: RBAC.slice(6), kind, metadata: { name, namespace, labels, annotations }, roleRef, subjects });

let files = 0;
async function kubectl(config, ...args) {
  const path = join(folder, `kubeconfig-${files++}`);
  await writeFile(path, typeof config === "string" ? config : JSON.stringify(config));
  const flags = { kubeconfig: path, "cache-dir": join(folder, "cache") };
  return start([...server.program("kubectl", flags), ...args], { env: GO_ENV }).done;
}

const configMapsIn = (namespace) => `/api/v1/namespaces/${namespace}/configmaps`;

/** What kubectl is told about a list of ConfigMaps: "allowed", "Forbidden" or "Unauthorized". */
async function kubectlReads(config, namespace = "shop") {
  const { status, stderr } = await kubectl(config, "get", "--raw", configMapsIn(namespace));
  if (stderr.includes("must be logged in")) return "Unauthorized";
  return status === 0 ? "allowed" : (/Forbidden/.exec(stderr)?.[0] ?? stderr);
}

/** A request with the kubeconfig's certificate, which is quicker than starting kubectl. */
async function send({ users: [{ user }] }, call) {
  const [cert, key] = [atob(user["client-certificate-data"]), atob(user["client-key-data"])];
  const credentials = { ca: keys.ca.cert, cert, key };
  const client = new KubeClient([routeTo(`127.0.0.1:${server.port}`)], credentials, new AbortController().signal);
  const { body } = await client.send(call).finally(() => client.close());
  return JSON.parse(body);
}

async function reads(config, namespace = "shop") {
  const { items, reason } = await send(config, { method: "GET", path: configMapsIn(namespace) });
  return items ? "allowed" : reason;
}

/** For the rest of the test, the state names a port at which nothing listens. */
async function cutOff() {
  const { cluster } = record;
  const spec = { ...cluster.spec, api: { ...cluster.spec.api, port: await freePort() } };
  await state.update(() => ({ ...record, cluster: { ...cluster, spec } }));
  const reconnect = () => state.update(() => record);
  onTestFinished(reconnect);
  return reconnect;
}

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "garboard-access-"));
  const users = { "dev@example.com": ["developers", "system:masters"], "guest@example.com": ["guests"] };
  [provider, keys] = await Promise.all([startProvider(join(folder, "provider"), users), createKeys()]);
  const oidc = { issuer: provider.issuer, clientId: "kubernetes", usernameClaim: "email", groupsClaim: "groups" };
  const spec = {
    kubernetes: "1.34.3",
    access: { oidc: { ...oidc, caFile: provider.caFile } },
    groups: [{ name: "control", role: "control-plane", hosts: ["10.0.0.1"] }],
  };
  const { cluster } = await loadCluster(write(`${HEADER}  ${JSON.stringify(spec)}\n`, "cluster.yaml", folder));
  const names = ["kubernetes", "127.0.0.1"];
  const serving = await issue(keys.ca, { commonName: "kube-apiserver", usage: "server", names, lifetime: DAY });
  const tls = {
    caFile: write(keys.ca.cert, "ca.crt", folder),
    certFile: write(serving.cert, "api.crt", folder),
    keyFile: write(serving.key, "api.key", folder),
  };
  const flags = { ...oidcFlags(cluster), "oidc-ca-file": provider.caFile, "client-ca-file": tls.caFile };
  server = await startApiServer(folder, { tls, flags });

  const target = { address: "127.0.0.1", ssh: { port: await freePort(), configFile: "/dev/null" } };
  const addresses = { nodeAddress: "127.0.0.1", publicAddress: "127.0.0.1" };
  const hosts = [{ name: "cp", role: "control-plane", group: "control", machineId: "m", ...addresses, target }];
  const served = { ...cluster, spec: { ...cluster.spec, api: { ...cluster.spec.api, port: server.port } } };
  record = { ...newRecord(served, "1.34.3", "3.5.16-0"), hosts };
  state = new State(new FolderStore(join(folder, "state")), "prod");
  await state.create(record, keys);

  api = await clientFor([routeTo(`127.0.0.1:${server.port}`)], keys, new AbortController().signal);
  for (const name of ["shop", "blog", "007"])
    await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
  // With no controller manager, `view` and `edit` have no rules.
  const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["list"] }];
  await api.apply({ apiVersion: RBAC.slice(6), kind: "ClusterRole", metadata: { name: "reader" }, rules });
});

afterAll(async () => {
  api?.close();
  await Promise.all([server?.stop(), provider?.stop()]);
  await rm(folder, { recursive: true, force: true });
});

test("a grant gives its role in its namespaces, is listed, and is refused as soon as revoke returns", async () => {
  const flags = ["--user", "ann", "--role", "reader", "--namespace", "007", "--namespace", "shop"];
  const printed = succeeded(await garboard("access", "grant", "prod", ...flags));
  const ann = parse(printed);
  const anna = await grant("anna", "reader");
  expect(await Promise.all([kubectlReads(printed), reads(ann, "007"), reads(ann, "blog")])).toEqual([
    "allowed",
    "allowed",
    "Forbidden",
  ]);
  expect(ann.contexts[0].context.namespace).toBe("007");
  expect(lifetimeOf(ann)).toEqual(about(8 * HOUR));
  expect(succeeded(await garboard("access", "list", "prod"))).toMatch(/^ann +user +reader +007, shop +\d{4}-.* UTC$/m);

  expect(succeeded(await garboard("access", "revoke", "prod", "--user", "ann"))).toBe("ann: 1 grant revoked\n");
  expect(await Promise.all([kubectlReads(printed), reads(ann, "007"), reads(anna)])).toEqual([
    "Forbidden",
    "Forbidden",
    "allowed",
  ]);
  expect(await bindingsFor("ann")).toEqual([]);
  expect((await revoke("ann")).revoked).toEqual([]);

  const again = await grant("ann", "reader", { namespaces: ["007", "shop"] });
  expect(await Promise.all([reads(ann), reads(again)])).toEqual(["Forbidden", "allowed"]);
});

test("kubeconfig is a year's grant of cluster-admin, which asking again prolongs and which can be revoked", async () => {
  const short = (await kubeconfig(prod({ user: "ops", days: 2 }))).config;
  const { config, merged } = await kubeconfig(prod({ user: "ops", merge: join(folder, "merged") }));
  expect([lifetimeOf(short), lifetimeOf(config)]).toEqual([about(2 * DAY), about(365 * DAY)]);
  expect(config.clusters[0].cluster.server).toBe(`https://127.0.0.1:${server.port}`);
  expect(succeeded(await kubectl(await readFile(merged.file, "utf8"), "auth", "can-i", "*", "*", "-A"))).toBe("yes\n");
  expect(await listed("ops")).toMatchObject([{ role: "cluster-admin", expires: expect.any(String) }]);
  expect(Date.parse((await listed("ops"))[0].expires) - Date.now()).toEqual(about(365 * DAY));

  // Neither a binding of their own nor a finalizer keeps an administrator in.
  const [own] = await bindingsFor("ops");
  await put({ ...own, metadata: { name: "spare-key" } });
  await api.patch(`${RBAC}/clusterrolebindings/${own.metadata.name}`, { metadata: { finalizers: ["a.test/keep"] } });
  await revoke("ops");
  expect(warnings).toEqual(["ops was also taken out of ClusterRoleBinding spare-key"]);
  expect(await Promise.all([reads(short), reads(config)])).toEqual(["Forbidden", "Forbidden"]);
});

test("a name is only text, whatever it holds", async () => {
  const names = ["007", "system:admin", 'a,O=system:masters+"\\', "#0c01", "Zoë O'Brien/李@example.com", "__proto__"];
  for (const name of names) {
    const config = await grant(name, "reader", { namespaces: ["shop"] });
    const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    const { userInfo } = (await send(config, { method: "POST", path, body: {} })).status;
    const [{ id }] = await listed(name);
    expect(userInfo).toMatchObject({ username: `garboard:${name}:${id}`, groups: ["system:authenticated"] });
    expect((await revoke(name.normalize("NFD"))).revoked).toMatchObject([{ user: name }]);
  }
});

test("a wrong role, namespace or user is refused with the likely one, and nothing is made", async () => {
  await expect(grant("bob", "raeder", { namespaces: ["shop", "shpo", "../x"] })).rejects.toMatchObject({
    problems: [{ hint: 'did you mean "reader"?' }, { hint: 'did you mean "shop"?' }, { message: /no namespace/ }],
  });
  expect(await bindingsFor("bob")).toEqual([]);
  await expect(revoke("bob")).rejects.toMatchObject({ code: "not-found", hint: expect.stringContaining("anna") });
});

test("a kubeconfig expires, and its bindings are then cleared away", async () => {
  const config = await grant("brief", "reader", { ttl: "1s" });
  await expect.poll(() => reads(config), { timeout: 20_000, interval: 300 }).toBe("Unauthorized");
  expect(await listed("brief")).toEqual([]);
  expect(await bindingsFor("brief")).toEqual([]);
});

test("with no API server, an earlier grant or an emergency gives a kubeconfig, and a revocation is kept", async () => {
  await kubeconfig(prod({ user: "known", days: 3 }));
  const leaver = await grant("leaver", "reader");
  const reconnect = await cutOff();
  await expect(kubeconfig(prod({ user: "new" }))).rejects.toMatchObject({
    hint: expect.stringContaining("--emergency"),
  });
  const known = (await kubeconfig(prod({ user: "known" }))).config;
  const emergency = (await kubeconfig(prod({ user: "new", emergency: true }))).config;
  await expect(revoke("leaver")).rejects.toThrow("the cluster still has the bindings");
  await reconnect();

  expect([lifetimeOf(known), lifetimeOf(emergency)]).toEqual([about(3 * DAY), about(HOUR)]);
  expect(await listed("new")).toMatchObject([{ isEmergency: true }]);
  await revoke("new");
  expect(warnings).toEqual([expect.stringContaining("cannot be revoked")]);
  expect(await Promise.all([known, emergency, leaver].map((config) => reads(config)))).toEqual([
    "allowed",
    "allowed",
    "Forbidden",
  ]);
});

test("grants are made side by side while the cluster is locked, and with a damaged list", async () => {
  const lock = await new FolderStore(join(folder, "state")).lock("prod", "apply");
  onTestFinished(() => lock.release());
  await Promise.all(["one", "two", "three"].map((user) => grant(user, "reader")));
  expect((await state.grants(record.id)).map(({ user }) => user)).toEqual(
    expect.arrayContaining(["one", "two", "three"]),
  );

  const copy = join(folder, "damaged");
  await cp(join(folder, "state"), copy, { recursive: true });
  await writeFile(join(copy, ".access.prod/grants.json"), "{");
  const config = await grant("four", "reader", { state: copy });
  expect(warnings).toEqual([expect.stringContaining("is damaged")]);
  expect(await reads(config)).toBe("allowed");
  await expect(revoke("four", { state: copy })).rejects.toThrow("a restore could bring it back");
  expect(await reads(config)).toBe("Forbidden");
});

test("a restore keeps the grants of today, and brings back none that was revoked or deleted by hand", async () => {
  const [stays, revoked, deleted, narrowed] = [
    await grant("stays", "reader"),
    await grant("revoked", "reader", { namespaces: ["shop"] }),
    await grant("deleted", "reader"),
    await grant("narrowed", "reader", { namespaces: ["shop", "blog"] }),
  ];
  await put({ ...(await bindingsFor("revoked"))[0], metadata: { name: "self-made", namespace: "blog" } });
  const backup = (await Promise.all(["revoked", "deleted", "narrowed"].map(bindingsFor))).flat();
  await revoke("revoked");
  await api.delete(`${RBAC}/clusterrolebindings/${(await bindingsFor("deleted"))[0].metadata.name}`);
  await api.delete(`${RBAC}/namespaces/blog/rolebindings/${(await bindingsFor("narrowed"))[0].metadata.name}`);
  await Session.open("prod", { name: "restore" }, prod(), (session) => noteEndedGrants(session, record));
  const later = await grant("later", "reader");

  await api.delete(`${RBAC}/clusterrolebindings/${(await bindingsFor("later"))[0].metadata.name}`);
  for (const binding of backup) await put(binding);
  const expectAccess = (...cases) =>
    expect
      .poll(() => Promise.all(cases.map(([config, namespace]) => reads(config, namespace))), { timeout: 20_000 })
      .toEqual(cases.map((one) => one[2]));
  await expectAccess([revoked, "shop", "allowed"], [later, "shop", "Forbidden"]);

  const [etcdctl] = server.program("etcdctl", {});
  const script = `etcd_client() { "$0" --endpoints 127.0.0.1:${server.etcdPort} "$@"; }; . assets/steps/end-grants.sh`;
  const runtime = {
    state,
    api: async () => api,
    perform: (_, { args }) => run(["sh", "-euc", script, etcdctl, ...args]),
  };
  const control = { signal: new AbortController().signal, waiting() {} };
  await endRevokedGrants(record.hosts[0], record).run(runtime, control);
  await expectAccess([revoked, "shop", "Forbidden"], [deleted, "shop", "Forbidden"], [stays, "shop", "allowed"]);
  await applyGrants(record).run(runtime, control);
  await expectAccess(
    [revoked, "blog", "Forbidden"],
    [narrowed, "blog", "Forbidden"],
    [narrowed, "shop", "allowed"],
    [later, "shop", "allowed"],
  );
});

test("tokens of an OpenID Connect provider work in kubectl, with the roles of their groups and no others", async () => {
  const { config } = await grantAccess(prod({ group: "developers", role: "reader", namespaces: ["shop"] }));
  expect(config.users[0].user.exec.args).toEqual(expect.arrayContaining([`--oidc-issuer-url=${provider.issuer}`]));
  expect(await listed("developers")).toMatchObject([{ group: "developers", expires: undefined }]);
  const bearing = async (...login) => ({
    ...config,
    users: [{ name: "prod", user: { token: await provider.token(...login) } }],
  });
  const dev = await bearing("dev@example.com");
  const guest = await bearing("guest@example.com");
  const otherClient = await bearing("dev@example.com", "other");
  await expect.poll(() => kubectlReads(dev), { timeout: 30_000 }).toBe("allowed");
  const { userInfo } = JSON.parse(succeeded(await kubectl(dev, "auth", "whoami", "-o", "json"))).status;
  expect(userInfo.username).toBe("oidc:dev@example.com");
  expect(userInfo.groups.toSorted()).toEqual(["oidc:developers", "oidc:system:masters", "system:authenticated"]);
  expect(await Promise.all([kubectlReads(dev, "blog"), kubectlReads(guest), kubectlReads(otherClient)])).toEqual([
    "Forbidden",
    "Forbidden",
    "Unauthorized",
  ]);

  await revokeAccess(prod({ group: "developers" }));
  await expect.poll(() => kubectlReads(dev), { timeout: 20_000 }).toBe("Forbidden");
});

test("during a rotation a grant comes from the new CA, and those of the old one end with it", async () => {
  const others = await createAuthorities();
  await grant("early", "reader");
  await state.writeKeys({ ...keys, rotation: { stage: "clients", others } });
  const config = await grant("early", "reader");
  expect(certificateIn(config).verify(new X509Certificate(others.ca.cert).publicKey)).toBe(true);
  expect(await listed("early")).toHaveLength(2);

  // The API server here has only the first CA, so it is the second that is dropped.
  await state.writeKeys(keys);
  expect(await listed("early")).toHaveLength(1);
  expect(await bindingsFor("early")).toHaveLength(1);
});
