import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Enrolment, findSecrets } from "../support/enrolment.js";
import { checkOneEtcd, readyNodes, running, snapshot } from "../support/hosts.js";
import { writeTree } from "../support/images.js";
import { Lab } from "../support/lab.js";
import { run, succeeded } from "../support/run.js";
import { makeTls, startServer } from "../support/servers.js";
import { CLOUD, imageFile } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

const lab = new Lab();
const enrolment = new Enrolment(lab, "far");
const at = (name) => join(lab.folder, name);
let describe, file, blank, stop, url, worker, brief;

beforeAll(async () => {
  await lab.up(["cp-1", "cp-2", "w-1", "w-2"], { "w-2": CLOUD });
  for (const name of ["cp-2", "w-1", "w-2"]) await lab.sh(name, "systemctl disable --now ssh; ! pgrep sshd");
  blank = await snapshot(lab, "w-1");
  const tls = await makeTls(lab.folder, lab.network.gateway);
  await run(["tar", "-xf", imageFile(), "-C", await writeTree(at("web"), { requests: "" })]);
  const server = fileURLToPath(new URL("../support/web-server.js", import.meta.url));
  stop = await startServer(
    lab.network.inside(process.execPath, server, at("web"), tls.address, "8443", tls.certFile, tls.keyFile),
    /listening/,
  );
  url = `https://${tls.address}:8443`;
  await lab.sh("w-2", 'echo "$1" >>/etc/ssl/certs/ca-certificates.crt', await readFile(tls.caFile, "utf8"));

  const [control, workers] = lab.groups(["cp-1"]);
  const settings = {
    labels: { disk: "ssd", "node-role.kubernetes.io/edge": "" },
    files: [{ path: "/etc/site/note", content: "$(stays) text\n" }],
    scripts: { afterJoin: "echo $GARBOARD_NODE >>/root/joined" },
  };
  describe = (changes) =>
    lab.file("far", {
      ssh: { sudoPassword: "sudo-secret-1" },
      registry: {},
      groups: [control, { ...workers, ...settings, ...changes }],
    });
  file = await describe();
  await lab.apply(file);
  worker = await enrolment.bundle("workers");
  brief = await enrolment.bundle("workers", "--ttl", "1m");
});
afterAll(async () => {
  await stop?.();
  await lab.down();
});

test("a worker's bundle has none of the store's secrets, and the same search finds the CA key in a control plane's", async () => {
  const state = join(lab.home, "state/far");
  const keys = JSON.parse(await readFile(join(state, "keys.json"), "utf8"));
  const secrets = {
    ...Object.fromEntries(["ca", "etcdCa", "frontProxyCa"].map((name) => [name, keys[name].key])),
    ...{
      serviceAccount: keys.serviceAccount.privateKey,
      encryption: keys.encryption,
      registryKey: keys.registry.server.key,
    },
    ...{ registryPassword: keys.registry.password, registryHash: keys.registry.hash },
    ...{ sudo: "sudo-secret-1", ssh: await readFile(lab.network.ssh.identityFile, "utf8") },
  };
  // No key in the store may be missing from the list.
  expect(JSON.stringify(keys).match(/BEGIN[A-Z ]* PRIVATE KEY/g)).toHaveLength(5);
  expect(await findSecrets(worker.file, secrets)).toEqual([]);
  const controlPlane = await enrolment.bundle("control", "--thin", url);
  expect(controlPlane.stderr).toContain("holds the cluster's CA keys");
  const found = await findSecrets(controlPlane.file, secrets);
  expect(found).toEqual(expect.arrayContaining(["ca", "etcdCa", "encryption", "registryPassword"]));
  expect(found).not.toContain("sudo");

  expect((await stat(worker.file)).mode & 0o777).toBe(0o600);
  expect(await run(["tar", "-tvf", worker.file])).toMatch(
    /^-rwxr-xr-x .* bootstrap.sh\n.*\n-rw------- [^\n]* enrolment.json\n/s,
  );
  expect(succeeded(await lab.garboard("bundle", "inspect", worker.file))).toMatch(
    /enrols a worker of far.*\/etc\/site\/note +0644.*kubelet/s,
  );
});

test("a control plane's bundle can be encrypted", async () => {
  const identity = await generateIdentity();
  const { file: sealed } = await enrolment.bundle(
    "control",
    "--thin",
    url,
    "--recipient",
    await identityToRecipient(identity),
  );
  expect(await readFile(sealed, "latin1")).not.toMatch(/PRIVATE KEY|bootstrap/);
  expect((await lab.garboard("bundle", "inspect", sealed)).stderr).toContain("is encrypted");
  await writeTree(lab.folder, { "age.key": identity });
  expect(succeeded(await lab.garboard("bundle", "inspect", sealed, "--identity", at("age.key")))).toContain("CA KEYS");
});

test("a cut-off and a revoked bundle, a thin one without curl, and a name that is taken fail clearly and change nothing", async () => {
  await run(["sh", "-c", 'head -c 30000000 "$1" >"$2"', "sh", worker.file, at("cut.tar")]);
  expect((await enrolment.run("w-1", at("cut.tar"))).stderr).toContain("this bundle is cut off or damaged");
  expect((await lab.garboard("bundle", "inspect", at("cut.tar"))).stderr).toContain("cut off");

  const thin = await enrolment.bundle("workers", "--thin", url);
  expect((await enrolment.run("w-1", thin.file)).stderr).toContain("needs curl or wget; nothing was changed");

  const revoked = await enrolment.bundle("workers");
  expect((await enrolment.run("w-1", revoked.file, "--name", "cp-1")).stderr).toContain(
    "the cluster has a node cp-1 already",
  );
  expect(succeeded(await lab.garboard("bundle", "list", "far"))).toContain(revoked.id);
  succeeded(await lab.garboard("bundle", "revoke", "far", revoked.id));
  expect(succeeded(await lab.garboard("bundle", "list", "far"))).not.toContain(revoked.id);
  expect((await enrolment.run("w-1", revoked.file)).stderr).toContain(
    "it has expired or was revoked; nothing was changed",
  );
  expect(await snapshot(lab, "w-1")).toEqual(blank);
});

test("a worker, a control plane and a machine under cloud-init enrol with no sshd, also after an interruption, and all carry a workload", async () => {
  const userData = await enrolment.bundle("workers", "--thin", url, "--cloud-init");
  expect(gzipSync(await readFile(userData.file)).length).toBeLessThan(49_000);
  const boot = async () => {
    await lab.sh(
      "w-2",
      "mkdir -p /var/lib/cloud/seed/nocloud; echo 'instance-id: one' >/var/lib/cloud/seed/nocloud/meta-data",
    );
    await lab.sh(
      "w-2",
      "printf '%s\\n' 'datasource_list: [NoCloud]' 'network: {config: disabled}' 'preserve_hostname: true' >/etc/cloud/cloud.cfg.d/99.cfg",
    );
    await enrolment.copy("w-2", userData.file, "/var/lib/cloud/seed/nocloud/user-data");
    await lab.sh("w-2", "systemctl mask ssh ssh.socket sshd-unix-local.socket");
    await lab.powerOff("w-2");
    await lab.machines.get("w-2").powerOn();
    const hasFinished = async () => (await lab.attempt("w-2", "test -f /run/cloud-init/result.json")).status === 0;
    await expect.poll(hasFinished, { timeout: 300_000 }).toBe(true);
    expect(await lab.sh("w-2", "cat /var/log/cloud-init-output.log; ls /run")).toMatch(
      /^(?!.*garboard-bundle).*w-2 is a worker of far/s,
    );
  };
  const controlPlane = await enrolment.bundle("control");
  // The second run needs no flag: the machine remembers its name.
  const enrolInTwoRuns = async (name, condition, bundle, ...flags) => {
    expect((await enrolment.interrupt(name, condition, bundle.file, ...flags)).status).toBe(130);
    expect((await enrolment.run(name)).stderr).toMatch(/finish joining.* is a [\w-]+ of far/s);
  };
  await Promise.all([
    enrolInTwoRuns("w-1", "[ -f /etc/kubernetes/kubelet.conf ]", worker, "--name", "1001"),
    enrolInTwoRuns("cp-2", "[ -f /etc/kubernetes/manifests/etcd.yaml ]", controlPlane),
    boot(),
  ]);

  expect(await checkWorkload(lab.kubectl)).toEqual(["1001", "cp-1", "cp-2", "w-2"]);
  await checkOneEtcd(lab, ["cp-1", "cp-2"]);
  expect(await lab.sh("w-1", "cat /etc/site/note /root/joined")).toBe("$(stays) text\n1001\n");
  expect(await lab.sh("w-1", "cat /var/lib/garboard/backends.cfg")).toContain(`${lab.address("cp-2")}:6443`);
  expect(await readFile(at("web/requests"), "utf8")).toContain("/blobs/sha256/");
  expect(succeeded(await lab.garboard("status", "far"))).toMatch(
    /far: healthy.*1001 +worker \(enrolled\).*control-plane \(enrolled\).*2 of 2 members/s,
  );
});

test("running it again restarts nothing, and the next apply only adds the label that a kubelet may not", async () => {
  for (const name of ["w-1", "cp-2"]) {
    const before = await running(lab, name);
    expect((await enrolment.run(name)).stderr).toMatch(/^\S+ is up to date\n$/);
    expect(await running(lab, name)).toBe(before);
  }
  const { stderr } = await lab.apply(file);
  expect(stderr).toMatch(/far: 2 to change\n\n {2}~ 1001 +label \+ node-role.kubernetes.io\/edge=\n/);
  expect(stderr).not.toContain("bundle");
  expect(await readyNodes(lab)).toEqual(["1001", "cp-1", "cp-2", "w-2"]);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("far: no changes\n");
});

test("two machines drain and take a new bundle one at a time, and one that cannot work is rolled back", async () => {
  const withWorkers = async (settings) => {
    await lab.apply(await describe(settings));
    return (await enrolment.bundle("workers", "--thin", url)).file;
  };
  const bad = await withWorkers({ overrides: { kubelet: { flags: { "no-such-flag": "1" } } } });
  expect((await enrolment.run("w-1", bad)).stderr).toMatch(/the kubelet did not start.*earlier settings/s);

  const good = await withWorkers({
    kubelet: { maxPods: 77, cpuManagerPolicy: "static", kubeReserved: { cpu: "100m" } },
  });
  const results = await Promise.all(["w-1", "w-2"].map((name) => enrolment.run(name, good)));
  results.forEach(succeeded);
  for (const { stderr } of results) expect(stderr).toContain("drain the node: done");
  expect((await lab.get("nodes")).items.filter(({ spec }) => spec.unschedulable)).toEqual([]);
  expect(results.filter(({ stderr }) => stderr.includes("to finish its update"))).toHaveLength(1);
  for (const name of ["1001", "w-2"]) expect((await lab.get("node", name)).status.capacity.pods).toBe("77");
  expect((await lab.garboard("plan", "-f", file)).stderr).not.toContain("bundle");
});

test("enrolled nodes are expelled, and then leave their machines as they were found", async () => {
  expect((await enrolment.run("cp-2", undefined, "--reset")).stderr).toContain("it is still a member of etcd");
  for (const name of ["cp-2", "1001"]) succeeded(await lab.garboard("bundle", "expel", "far", name, "--yes"));
  await checkOneEtcd(lab, ["cp-1"]);
  expect((await enrolment.run("w-1")).stderr).toContain("the node 1001 has been removed from the cluster");
  for (const name of ["cp-2", "w-1"]) succeeded(await enrolment.run(name, undefined, "--reset"));
  expect(await snapshot(lab, "w-1")).toEqual(blank);
});

test("an expired bundle fails clearly and changes nothing, and the cluster has forgotten it", async () => {
  const outcome = async () =>
    Date.now() > Date.parse(brief.expires) ? (await enrolment.run("w-1", brief.file)).stderr : "";
  await expect.poll(outcome).toMatch(/this bundle expired on .*nothing was changed/);
  expect(await snapshot(lab, "w-1")).toEqual(blank);
  await expect.poll(() => lab.kubectl(["get", "secrets,roles", "-n", "kube-system"])).not.toContain(brief.id);
});

test("history has the files that were applied", async () => {
  const revisions = JSON.parse(succeeded(await lab.garboard("history", "far", "-o", "json")));
  expect(revisions.map(({ revision }) => revision).sort()).toEqual([1, 2, 3]);
  expect(succeeded(await lab.garboard("history", "far", "1"))).toMatch(/sudoPassword: "?\*{8}/);
});

test("with the state lost, adopt rebuilds it", async () => {
  const [state, before] = [join(lab.home, "state"), await running(lab, "cp-1")];
  const read = async (store, name) => JSON.parse(await readFile(join(store, "far", name), "utf8"));
  const flags = ["-f", file, "--state", at("rebuilt")];
  expect((await lab.garboard("plan", ...flags)).stderr).toContain("run `garboard adopt`");
  succeeded(await lab.garboard("adopt", "--yes", ...flags));
  const { checksum: _, revision: __, ...keys } = await read(state, "keys.json");
  expect(await read(at("rebuilt"), "keys.json")).toMatchObject(keys);
  expect((await read(at("rebuilt"), "cluster.json")).id).toBe((await read(state, "cluster.json")).id);
  expect((await lab.garboard("plan", ...flags)).stdout).toBe("far: no changes\n");
  expect(await running(lab, "cp-1")).toBe(before);
});
