import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes, snapshot } from "../support/hosts.js";
import { installPacked, UsersLab } from "../support/installs.js";
import { run, succeeded } from "../support/run.js";
import { KUBERNETES } from "../support/setup.js";
import { BUSYBOX } from "../support/workload.js";

// Saved plans, `reboot` and `diagnose` when things go wrong, with the packed package. The tests run in order.

const lab = new UsersLab();
const inLab = (name) => join(lab.folder, name);
let folder;
let found;

/** `more` answers what a person at a terminal would be asked, or names the lab's key. */
function type(command, more = "") {
  return lab.startHere(["sh", "-c", `exec garboard ${command.replace("192.0.2.11", lab.address("cp-1"))} ${more}`]);
}

const follow = async (command, more) => succeeded(await type(command, more).done);

async function edit(from, to) {
  const text = await readFile(inLab("cluster.yaml"), "utf8");
  expect(text).toContain(from);
  await writeFile(inLab("cluster.yaml"), text.replace(from, to));
}

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "garboard-packed-"));
  lab.program = await installPacked(folder);
  await lab.up(["cp-1", "w-1"]);
  lab.env = { PATH: `${dirname(lab.program)}:${process.env.PATH}` };
  found = await snapshot(lab, "w-1");
});
afterAll(async () => {
  await lab.down();
  await rm(folder, { recursive: true, force: true });
});

test("init and apply make a cluster", async () => {
  const { identityFile, knownHostsFile } = lab.network.ssh;
  // The lab has no route to the default source's downloads.
  const offline = `--source packages --kubernetes ${KUBERNETES}`;
  await follow(
    "init --name prod --user ops --control-planes 192.0.2.11",
    `${offline} --identity-file '${identityFile}'`,
  );
  await edit("# sudoPassword: { env: SUDO_PASSWORD }", `sudoPassword: unused-s3cret`);
  await edit("    user: ops", `    knownHostsFile: ${knownHostsFile}\n    configFile: /dev/null\n    user: ops`);
  await follow("apply -f cluster.yaml", "--yes");
  await follow("kubeconfig prod --merge");
  expect(await readyNodes(lab)).toEqual(["cp-1"]);
});

test("a saved plan adds a worker, unless a host has changed since", async () => {
  await edit("hosts: []", `hosts: [${lab.address("w-1")}]`);
  expect((await type("plan -f cluster.yaml --out change.plan").done).status).toBe(2);
  expect(await readFile(inLab("change.plan"), "utf8")).not.toContain("s3cret");

  await lab.sh("cp-1", "cp -a /etc/containerd/config.toml /root; echo '# mine' >>/etc/containerd/config.toml");
  const refused = await type("apply --plan change.plan").done;
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining("a host or a Node differs") });
  expect(await snapshot(lab, "w-1")).toEqual(found);

  await lab.sh("cp-1", "cp -a /root/config.toml /etc/containerd");
  await follow("apply --plan change.plan --report run.html");
  expect(await readyNodes(lab)).toEqual(["cp-1", "w-1"]);
  expect(await readFile(inLab("run.html"), "utf8")).toMatch(/class="row critical" data-step="w-1\/join"/);
});

test("a reboot waits for a disruption budget, and after a kill reboots no node twice", async () => {
  await lab.kubectl([
    "create",
    "deployment",
    "web",
    `--image=${BUSYBOX}`,
    "--",
    "sh",
    "-c",
    "trap exit TERM; sleep 9999 & wait",
  ]);
  await lab.kubectl(["rollout", "status", "deployment/web", "--timeout=2m"]);
  await lab.kubectl(["create", "pdb", "web", "--selector=app=web", "--min-available=1"]);
  const boots = await lab.withFirmware(async (boots) => {
    const first = type("reboot prod", "--yes --verbose");
    await first.until(/w-1: drain the node: waiting for the disruption budget of default\/web/);
    expect(boots).toEqual(["cp-1"]);
    await lab.kubectl(["delete", "pdb", "web"]);
    await first.until(/w-1: reboot: waiting/);
    first.child.kill("SIGKILL");
    await expect.poll(() => boots).toEqual(["cp-1", "w-1"]);
    await follow("reboot prod", "--yes");
  });
  expect(boots).toEqual(["cp-1", "w-1"]);
  // The replica on cp-1 was serving before the one on w-1 was evicted.
  const onControlPlane = ["--selector=app.kubernetes.io/name=traefik", "--field-selector=spec.nodeName=cp-1"];
  expect(await lab.kubectl(["-n", "kube-system", "get", "pods", ...onControlPlane])).toMatch(/ 1\/1 /);
  expect(await readyNodes(lab)).toEqual(["cp-1", "w-1"]);
  expect((await lab.get("nodes")).items.map(({ spec }) => spec.unschedulable)).toEqual([undefined, undefined]);
  await lab.kubectl(["delete", "deployment", "web"]);
});

test("diagnose names a stopped kubelet, and its archive has none of the cluster's secrets", async () => {
  await expect.poll(async () => (await type("diagnose prod").done).status).toBe(0);
  const stored = await readFile(join(lab.home, "state/prod/keys.json"), "utf8");
  const keys = JSON.parse(stored);
  const token = (await lab.kubectl(["create", "token", "default"])).trim();
  const joining = (await lab.sh("cp-1", "kubeadm token create --kubeconfig /etc/kubernetes/admin.conf")).trim();
  const onHosts = `
    find /etc/kubernetes /var/lib/kubelet/pki -type f ! -name '*.json' -exec sed -n '/BEGIN.*PRIVATE KEY/,/END/p' {} +
    cat /etc/kubernetes/*.conf | sed -n 's/.*client-key-data: //p'
    find /var/lib/kubelet/pods -name token -type f -exec awk 1 {} +`;
  const leaked = [keys.ca.key, keys.encryption, token, joining, "unused-s3cret"];
  const secrets = [
    ...[...leaked, keys.etcdCa.key, keys.frontProxyCa.key, keys.serviceAccount.privateKey],
    ...[
      await lab.sh("cp-1", onHosts),
      await lab.sh("w-1", onHosts),
      await readFile(lab.network.ssh.identityFile, "utf8"),
    ],
  ]
    .flatMap((text) => text.split("\n"))
    .filter((line) => line.length > 10 && !line.startsWith("-----"));
  expect(secrets.length).toBeGreaterThan(60);
  // As if a component had logged them.
  const leak = `for log in /var/log/pods/kube-system_kube-proxy-*/kube-proxy/*.log; do printf 'said %s\\n' "$@" >>"$log"; done`;
  await lab.sh("w-1", `${leak}; systemctl stop kubelet`, ...leaked);

  const { status, stdout } = await type("diagnose prod", "--out support.tar.gz").done;
  expect([status, stdout]).toEqual([
    2,
    expect.stringMatching(/^prod: .*\n\nerror: w-1 \(.*\): kubelet is not running/),
  ]);
  const names = await run(["tar", "-tzf", inLab("support.tar.gz")]);
  for (const name of ["api/pods.json", "hosts/cp-1/pods/etcd.txt", "hosts/w-1/journal/kubelet.txt"]) {
    expect(names).toContain(`prod-support/${name}\n`);
  }
  const all = await run(["tar", "-xzOf", inLab("support.tar.gz")]);
  expect(all).toContain("said ********");
  expect(secrets.filter((secret) => all.includes(secret))).toEqual([]);
  await lab.sh("w-1", "systemctl start kubelet");
});

test("delete leaves no cluster", async () => {
  await follow("delete prod", "--yes");
  expect(succeeded(await lab.garboard("list"))).toBe("no clusters\n");
  for (const name of ["cp-1", "w-1"]) {
    expect(
      await lab.sh(name, "ls -d /etc/kubernetes /var/lib/garboard 2>/dev/null || pgrep -l 'kube|etcd' || true"),
    ).toBe("");
  }
});
