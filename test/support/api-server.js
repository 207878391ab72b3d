import { randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { get } from "node:https";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { kubeconfigFor } from "../../dist/kube/kubeconfig.js";
import { installConda } from "./conda.js";
import { run, start } from "./run.js";
import { freePort, makeTls, startServer } from "./servers.js";
import { HOME, KUBERNETES } from "./setup.js";

const PREFIX = join(HOME, `api-server-${KUBERNETES}`);
let installed;

/** Resolves to the folder with kube-apiserver, etcd and their like. */
export async function installServers() {
  const packages = [`kubernetes-server=${KUBERNETES}`, `kubernetes-client=${KUBERNETES}`, "etcd"];
  installed ??= installConda(PREFIX, ...packages);
  await installed;
  return join(PREFIX, "bin");
}

/** These Go programs are short-lived, and would spend much of their start-up on garbage collection. */
export const GO_ENV = { GOGC: "400" };

/** Makes the data folder of an etcd that counts on from `revision`. */
async function seedEtcd(folder, revision) {
  const [client, peer] = [await freePort(), await freePort()].map((port) => `http://127.0.0.1:${port}`);
  const [bin, snapshot] = [join(PREFIX, "bin"), join(folder, "empty.db")];
  const urls = [`--listen-client-urls=${client}`, `--advertise-client-urls=${client}`, `--listen-peer-urls=${peer}`];
  const stop = await startServer([join(bin, "etcd"), `--data-dir=${folder}/empty`, ...urls], /ready to serve client/);
  const etcdctl = (...args) => run([join(bin, "etcdctl"), `--endpoints=${client}`, ...args]);
  await etcdctl("put", "seed", "")
    .then(() => etcdctl("snapshot", "save", snapshot))
    .finally(stop);
  // This etcd has no --bump-revision. Its database has each write under the key REVISION_INDEX, and the first is 2.
  const keyOf = (main) => Buffer.from(`${main.toString(16).padStart(16, "0")}5f${"0".repeat(16)}`, "hex");
  const database = (await readFile(snapshot, "latin1")).split(keyOf(2).toString("latin1"));
  await writeFile(snapshot, database.join(keyOf(revision).toString("latin1")), "latin1");
  await etcdctl("snapshot", "restore", snapshot, `--data-dir=${folder}/etcd`, "--skip-hash-check");
}

/** kube-apiserver and etcd from conda-forge, on loopback, with no controller and no node. `own` has flags to add, `users` as lines of a token file, `tls`, and etcd's first `revision`. */
export async function startApiServer(folder, own = {}) {
  await installServers();
  if (own.revision) await seedEtcd(folder, own.revision);
  const [tls, token, tokens] = [own.tls ?? (await makeTls(folder)), randomUUID(), join(folder, "tokens.csv")];
  await writeFile(tokens, [`${token},admin,admin,system:masters`, ...(own.users ?? [])].join("\n"));
  const [etcd, peers, api] = [await freePort(), await freePort(), await freePort()];
  const program = (name, flags) => [
    join(PREFIX, "bin", name),
    ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`),
  ];
  const servers = [
    program("etcd", {
      "data-dir": join(folder, "etcd"),
      "listen-client-urls": `http://127.0.0.1:${etcd}`,
      "advertise-client-urls": `http://127.0.0.1:${etcd}`,
      "listen-peer-urls": `http://127.0.0.1:${peers}`,
      "unsafe-no-fsync": true,
    }),
    program("kube-apiserver", {
      "etcd-servers": `http://127.0.0.1:${etcd}`,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "secure-port": api,
      "tls-cert-file": tls.certFile,
      "tls-private-key-file": tls.keyFile,
      "token-auth-file": tokens,
      "authorization-mode": "RBAC",
      "allow-privileged": true,
      "service-cluster-ip-range": "10.96.0.0/24",
      "service-account-issuer": "https://kubernetes.default.svc",
      "service-account-key-file": tls.certFile,
      "service-account-signing-key-file": tls.keyFile,
      ...own.flags,
    }),
  ].map((command) => start(command, { env: GO_ENV }));

  const flags = {
    kubeconfig: "/dev/null",
    server: `https://127.0.0.1:${api}`,
    token,
    "certificate-authority": tls.caFile,
    "cache-dir": join(folder, "cache"),
  };
  const kubectl = (args, input) => start([...program("kubectl", flags), ...args], { input, env: GO_ENV }).done;
  const stop = async () => {
    for (const { child } of servers) child.kill("SIGKILL");
    return (await Promise.all(servers.map(({ done }) => done))).map(({ stderr }) => stderr.slice(-2000)).join("\n");
  };
  const ca = await readFile(tls.caFile);
  const isReady = () =>
    new Promise((resolve) => {
      const options = { ca, agent: false, headers: { authorization: `Bearer ${token}` } };
      get(`${flags.server}/readyz`, options, (response) => resolve(response.resume().statusCode === 200)).on(
        "error",
        () => resolve(false),
      );
    });
  for (let i = 0; !(await isReady()); i++) {
    if (i === 900) throw new Error(`the API server did not start:\n${await stop()}`);
    await sleep(200);
  }
  return { kubectl, stop, program, port: api, etcdPort: etcd, token, caFile: tls.caFile };
}

/** Kubernetes's own controllers, as `--controllers` names them, and the administrator's kubeconfig that they use. */
export async function startControllers(server, folder, names) {
  const ca = await readFile(server.caFile, "utf8");
  const kubeconfig = join(folder, "kubeconfig");
  await writeFile(
    kubeconfig,
    JSON.stringify(kubeconfigFor("a", `https://127.0.0.1:${server.port}`, ca, { token: server.token })),
  );
  const flags = { kubeconfig, controllers: names, "leader-elect": false, "secure-port": 0, "kube-api-qps": 200 };
  return { ca, kubeconfig, controllers: start(server.program("kube-controller-manager", flags), { env: GO_ENV }) };
}
