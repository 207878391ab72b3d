import { join } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { KeyWitness } from "../support/key-rotation.js";
import { Lab } from "../support/lab.js";
import { run, succeeded } from "../support/run.js";

// "The state has leaked" in docs/runbooks.md, command by command, with one credential of each kind from before it.

const PKI = "/etc/kubernetes/pki";
const lab = new Lab();
const witness = new KeyWitness(lab, ["cp-1"]);
const [oldState, oldBackup, newBackup] = ["old-state", "old.tar", "new.tar"].map((name) => join(lab.folder, name));
const old = {};
let file;

const read = (path) => lab.sh("cp-1", 'cat "$1"', path);
const registryLogin = () => read("/etc/kubernetes/bootstrap/registry/htpasswd");

async function garboard(...args) {
  const result = await lab.garboard(...args);
  console.log(`garboard ${args.join(" ")}\n${result.stderr}${result.stdout}`);
  return succeeded(result) + result.stderr;
}

/** Whether the control plane serves this path to the holder of a client certificate. */
async function serves(port, path, options) {
  const script = `
    const options = JSON.parse(require("node:fs").readFileSync(0));
    require("node:https").get(options, ({ statusCode }) => { console.log(statusCode); process.exit(); })
      .on("error", ({ code }) => console.log(code));`;
  const input = JSON.stringify({ host: lab.address("cp-1"), port, path, rejectUnauthorized: false, ...options });
  const answer = (await run(lab.network.inside(process.execPath, "-e", script), { input })).trim();
  expect(answer).not.toBe("ECONNREFUSED");
  return answer === "200";
}

/** The kinds of old credential that still work. */
async function working() {
  const isKnown = async (token) => (await witness.usersOf(token))[0] !== "refused";
  const headers = { "x-remote-user": "someone" };
  const { data } = await lab.get("--namespace=kube-system", "configmap", "extension-apiserver-authentication");
  const works = {
    "API certificate": await serves(6443, "/api", old.client),
    "kubelet certificate": await serves(10250, "/pods", old.client),
    "etcd certificate": await serves(2379, "/version", old.etcd),
    "front-proxy certificate": await serves(6443, "/api", { ...old.proxy, headers }),
    "CA of extension API servers": data["requestheader-client-ca-file"].includes(old.proxyCa),
    "service-account token": await isKnown(old.token),
    "bootstrap token": await isKnown(old.bootstrap),
    "registry login": (await registryLogin()) === old.registry,
  };
  return Object.keys(works).filter((kind) => works[kind]);
}

beforeAll(async () => {
  await lab.up(["cp-1"]);
  file = await lab.file("prod", { registry: {}, groups: lab.groups(["cp-1"]) });
  await lab.apply(file);
  await witness.deploy();
  const pair = async (name) => ({ cert: await read(`${PKI}/${name}.crt`), key: await read(`${PKI}/${name}.key`) });
  Object.assign(old, {
    client: await pair("apiserver-kubelet-client"),
    etcd: await pair("etcd/healthcheck-client"),
    proxy: await pair("front-proxy-client"),
    proxyCa: (await read(`${PKI}/front-proxy-ca.crt`)).split("\n")[3],
    token: witness.token,
    bootstrap: (await lab.sh("cp-1", "kubeadm token create --kubeconfig /etc/kubernetes/super-admin.conf")).trim(),
    registry: await registryLogin(),
  });
  await garboard("etcd", "backup", "prod", "--out", oldBackup);
  await garboard("state", "copy", "--to", oldState);
  expect(await working()).toHaveLength(8);
});
afterAll(() => lab.down());

test("after the runbook no old credential works, and the old state is refused", async () => {
  const newState = join(lab.folder, "new-state");
  await garboard("state", "copy", "prod", "--to", newState, "--move");
  vi.stubEnv("GARBOARD_STATE", newState);
  await lab.kubectl("-n kube-system delete secrets --field-selector type=bootstrap.kubernetes.io/token".split(" "));
  await garboard("keys", "rotate", "prod", "--registry", "--yes");
  await witness.checkRotated();
  await garboard("certs", "rotate-ca", "prod", "--yes");
  const withOldKubeconfig = lab.kubectl(["get", "nodes", "--insecure-skip-tls-verify"]).catch(String);
  expect.soft(await withOldKubeconfig).toMatch(/logged in|credentials/);
  await lab.apply(file);
  await garboard("etcd", "backup", "prod", "--out", newBackup);

  expect.soft(await working()).toEqual([]);
  await witness.checkSecrets();
  expect.soft((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
  const stale = await lab.garboard("apply", "-f", file, "--yes", "--state", oldState);
  expect.soft(stale.stderr).toContain("is older than the cluster");
  const restore = await lab.garboard("etcd", "restore", "-f", file, "--from", newBackup, "--yes", "--state", oldState);
  expect.soft(restore.stderr).toContain("would be valid again");
});

test("the backup from before it restores, and brings no old credential back", async () => {
  const said = await garboard("etcd", "restore", "-f", file, "--from", oldBackup, "--yes");
  expect(said).toContain("an old key for Secrets comes back, only to read");
  await lab.connect("prod");
  await witness.checkSecrets();
  expect.soft(await working()).toEqual([]);
  expect.soft((await lab.garboard("plan", "-f", file)).stderr).toContain("a rotation of the keys is unfinished");
});

test("the next rotation drops that key again, and renews the restored tokens", async () => {
  await witness.kubectl("delete", "pod", "lone");
  await witness.deploy();
  await garboard("keys", "rotate", "prod", "--keep-pods", "--yes");
  await witness.checkRotated({ keptPods: true });
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
});
