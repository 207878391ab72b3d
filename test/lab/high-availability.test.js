import { X509Certificate } from "node:crypto";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkScheduledBackups } from "../support/backups.js";
import { checkFirewalls, firewallRules, restartFirewalls, switchOn } from "../support/firewalls.js";
import { checkHardening, expectCleanAudit } from "../support/hardening.js";
import {
  checkOneEtcd,
  etcdctl,
  readyNodes,
  running,
  serveCallerAddress,
  snapshot,
  wipeEtcd,
} from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { checkLoadBalancer } from "../support/load-balancer.js";
import { checkNetworkPolicy } from "../support/network-policy.js";
import {
  addCatchAll,
  checkNewNameServer,
  checkUnmanaged,
  restartNetworkd,
  restartNetworkManager,
  takesPodDevice,
} from "../support/network-services.js";
import { succeeded } from "../support/run.js";
import { BOOKWORM, imageFile, RHEL_LIKE, UBUNTU_LIKE } from "../support/setup.js";
import { checkVolumes } from "../support/volumes/pods.js";
import { BUSYBOX, checkWorkload } from "../support/workload.js";

// One cluster of three control planes and two workers, from bare hosts to bare hosts. The tests run in order.
// cp-2 is like Ubuntu, w-2 like RHEL, and w-1 is Debian 12.

const CONTROL_PLANES = ["cp-1", "cp-2", "cp-3"];
const NODES = [...CONTROL_PLANES, "w-1", "w-2"];
const FIREWALLS = { ufw: "cp-2", firewalld: "w-2" };
const VIRTUAL_IP = "10.77.0.100";
const PLATFORM = { loadBalancer: { addresses: ["10.77.0.200-10.77.0.204"] } };
const PROXY = 'http://user:pr$xy"pw@10.77.0.1:3128';
const USERS_HOSTS = "127.0.0.1 localhost\n10.1.1.1\tmine   # caf\\351, and no newline at the end";

const lab = new Lab();
const found = {};
const rules = {};
let file;
/** What every later file keeps, once it has been rolled through the nodes. */
let rolled = { changes: {}, documents: [] };

const each = (names, look) => Promise.all(names.map((name) => look(lab, name)));
const plan = () => lab.garboard("plan", "-f", file);

function describeCluster(changes = {}, ...documents) {
  const first = { workers: ["w-1", "w-2"], labels: { gpu: "no", zone: "012" }, names: ["api.example.com"] };
  const { workers, labels, names, ...spec } = { ...first, ...rolled.changes, ...changes };
  const groups = [
    { name: "control", role: "control-plane", hosts: CONTROL_PLANES.map((name) => lab.address(name)) },
    {
      name: "workers",
      role: "worker",
      labels,
      sysctls: { "net.core.somaxconn": "1234" },
      files: [{ path: "/etc/my app/it's $(here).conf", content: "a `b` $c\n", mode: "0640" }],
      scripts: {
        beforeJoin: 'echo "before $GARBOARD_NODE $(systemctl is-active kubelet)" >>/root/scripts',
        afterJoin: '#!/bin/bash\necho "after $GARBOARD_NODE $(systemctl is-active kubelet)" >>/root/scripts',
      },
      hosts: workers.map((name) => ({
        address: lab.address(name),
        taints: name === "w-2" ? ["db=yes:NoSchedule"] : [],
      })),
    },
  ];
  return lab.file(
    "prod",
    {
      api: { names, virtualIP: VIRTUAL_IP },
      network: { port: 8555 },
      proxy: { https: PROXY },
      platform: PLATFORM,
      groups,
      ...spec,
    },
    ...rolled.documents,
    ...documents,
  );
}

function kubeadm(settings) {
  return { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", ...settings };
}

beforeAll(async () => {
  await lab.up([...NODES, "outside"], { "cp-2": UBUNTU_LIKE, "w-1": BOOKWORM, "w-2": RHEL_LIKE });
  await addCatchAll(lab, "cp-2");
  await Promise.all(
    Object.entries(FIREWALLS).map(async ([firewall, name]) => {
      await switchOn(lab, name, firewall);
      rules[name] = await firewallRules(lab, name);
    }),
  );
  await serveCallerAddress(lab, "outside");
  await lab.sh("w-2", 'printf "$1" >/etc/hosts', USERS_HOSTS);
  await lab.sh("w-1", `echo 'disabled_plugins = ["cri"]' >/etc/containerd/config.toml; systemctl restart containerd`);
  await lab.sh("w-1", "ctr namespaces create mine; iptables -A INPUT -p tcp --dport 9 -j DROP");
  for (const name of NODES) found[name] = await snapshot(lab, name);
  file = await describeCluster();
});
afterAll(() => lab.down());

test("plan shows five hosts to add and a containerd to take over, and changes nothing", async () => {
  const { status, stdout } = await plan();
  expect(status).toBe(2);
  expect(stdout.match(/join as a/g)).toHaveLength(5);
  expect(stdout).toMatch(/take over its containerd \(1\.6.*CRI off/);
  expect(await each(NODES, snapshot)).toEqual(NODES.map((name) => found[name]));
  expect((await lab.garboard("list")).stdout).toBe("no clusters\n");
});

test("the cluster carries a workload as soon as apply returns, and pods reach a host outside it", async () => {
  await lab.apply(file);
  // The hosts passed the image on among themselves.
  expect(await lab.bytesSent()).toBeLessThan(1.2 * (await stat(imageFile())).size);
  expect(await lab.sh("cp-1", "ls /home/ops/.ssh")).toBe("authorized_keys\n");
  expect(await readyNodes(lab)).toEqual(NODES);
  const more = async (pods) => {
    for (const pod of pods) {
      expect(await pod.sh(`timeout 10 wget -qO- http://${lab.address("outside")}:8080`)).toBe(lab.address(pod.node));
      expect(await pod.sh("cat /sys/class/net/eth0/mtu")).toBe("1450");
    }
    await each(["cp-2", "w-2"], checkUnmanaged);
  };
  expect(await checkWorkload(lab.kubectl, { more })).toEqual(NODES);
  await checkFirewalls(lab, { ...FIREWALLS, outside: "outside" });
});

test("audit finds nothing, and then each of ten settings that are loosened by hand", () =>
  checkHardening(lab, "prod", CONTROL_PLANES, "w-1"));

test("restarting the firewalls and network services costs no route, address or name, and no workload", async () => {
  const holds = async (_, name) => (await lab.sh(name, "ip -o address")).includes(` ${VIRTUAL_IP}/`);
  const keepalived = (verb) =>
    each(["cp-1", "cp-3"], (_, name) => lab.sh(name, `systemctl ${verb} garboard-virtual-ip`));
  await keepalived("stop");
  await expect.poll(() => holds(lab, "cp-2"), { interval: 200 }).toBe(true);
  await keepalived("start");

  const [networkd, networkManager] = await Promise.all([
    restartNetworkd(lab, "cp-2"),
    restartNetworkManager(lab, "w-2"),
  ]);
  expect.soft({ networkd, networkManager }).toEqual({ networkd: [], networkManager: [] });
  await restartFirewalls(lab, FIREWALLS);
  const more = () => each(["cp-2", "w-2"], checkUnmanaged);
  expect(await checkWorkload(lab.kubectl, { more })).toEqual(NODES);
  expect(await each(CONTROL_PLANES, holds)).toEqual([false, true, false]);
  expect(await each(NODES, (_, name) => lab.sh(name, "hostname"))).toEqual(NODES.map((name) => `${name}\n`));
});

test("a Service answers at an address of the pool, and a claim gets a volume that goes with it", () =>
  Promise.all([checkLoadBalancer(lab), checkVolumes(lab)]));

test("CoreDNS follows systemd-resolved to another name server, without a restart", () =>
  checkNewNameServer(lab, "cp-2", "outside"));

test("pods and the API proxy work without the agent, which repairs routes and follows the control planes", async () => {
  const [peer] = (await lab.get("pods", "-n", "kube-system", "-l", "k8s-app=kube-dns")).items;
  const name = peer.spec.nodeName === "w-1" ? "w-2" : "w-1";
  const lookUp = () =>
    lab.sh(
      name,
      'timeout 2 /opt/garboard/bin/busybox nslookup kubernetes.default.svc.cluster.local. "$1"',
      peer.status.podIP,
    );
  await lab.sh(name, "systemctl stop garboard-watcher; systemctl restart garboard-proxy");
  expect(await lookUp()).toContain("10.96.0.1");
  expect(await lab.sh(name, "kubectl --kubeconfig /etc/kubernetes/kubelet.conf get --raw /readyz")).toBe("ok");
  await lab.sh(name, "systemctl start garboard-watcher");

  const servers = async () => (await lab.sh(name, "cat /var/lib/garboard/backends.cfg")).match(/\S+(?=:6443)/g);
  const addresses = CONTROL_PLANES.map((host) => lab.address(host));
  const metadata = { name: "unlisted", labels: { "node-role.kubernetes.io/control-plane": "" } };
  const status = { addresses: [{ type: "InternalIP", address: "10.77.0.99" }] };
  await lab.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "Node", metadata, status }));
  await expect.poll(servers).toEqual([...addresses, "10.77.0.99"]);
  const admitted = async () =>
    (await each(Object.values(FIREWALLS), firewallRules)).map((text) => text.includes("10.77.0.99"));
  await expect.poll(admitted).toEqual([true, true]);
  await lab.kubectl(["delete", "node", "unlisted"]);
  await expect.poll(servers).toEqual(addresses);
  await expect.poll(admitted).toEqual([false, false]);

  await lab.sh(name, "ip route flush dev garboard0");
  await expect.poll(lookUp).toContain("10.96.0.1");
});

test("it has taken a backup unasked, for root alone", () => checkScheduledBackups(lab, "prod", "cp-2"));

test("a second plan is empty, and a second apply restarts nothing", async () => {
  const before = await each(NODES, running);
  expect(await plan()).toMatchObject({ status: 0, stdout: "prod: no changes\n" });
  expect((await lab.apply(file)).stdout).toBe("prod: no changes\n");
  expect(await each(NODES, running)).toEqual(before);
});

test("labels, taints, sysctls, files, scripts and proxy settings arrive as they were typed", async () => {
  const nodes = Object.fromEntries((await lab.get("nodes")).items.map((node) => [node.metadata.name, node]));
  expect(nodes["w-1"].metadata.labels).toMatchObject({ gpu: "no", zone: "012" });
  expect(nodes["w-1"].spec.taints).toBeUndefined();
  expect(nodes["w-2"].spec.taints).toEqual([{ key: "db", value: "yes", effect: "NoSchedule" }]);
  expect(nodes["cp-2"].spec.taints).toEqual([{ key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" }]);
  expect(await lab.sh("w-2", "cat /etc/my\\ app/*; stat -c %a /etc/my\\ app/*")).toBe("a `b` $c\n640\n");
  expect(await lab.sh("w-2", "cat /root/scripts")).toBe("before w-2 inactive\nafter w-2 active\n");
  const environment = await lab.sh("w-2", "tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ");
  expect(environment).toContain(`HTTPS_PROXY=${PROXY}\n`);
  expect(environment).toMatch(/NO_PROXY=.*\.cluster\.local,10\.244\.0\.0\/16,10\.96\.0\.0\/12,.*10\.77\.0\.13/);
});

test("certificates have every name, and a kubelet's is signed by the cluster CA", async () => {
  const read = async (name, path) => new X509Certificate(await lab.sh(name, 'cat "$1"', path));
  const api = await read("cp-3", "/etc/kubernetes/pki/apiserver.crt");
  for (const address of ["127.0.0.1", "10.96.0.1", ...CONTROL_PLANES.map((name) => lab.address(name))]) {
    expect(api.checkIP(address)).toBe(address);
  }
  for (const name of ["api.example.com", ...CONTROL_PLANES]) expect(api.checkHost(name)).toBe(name);
  // A 401 is the kubelet's own answer, given after kubectl has verified it as metrics-server would.
  const ask = "kubectl --token x --certificate-authority /etc/kubernetes/pki/ca.crt --server $1 get --raw /pods";
  const { stderr } = await lab.attempt("cp-1", ask, `https://${lab.address("w-1")}:10250`);
  expect(stderr).toContain("You must be logged in");
});

test("no secret lies where it should not", async () => {
  await lab.kubectl(["create", "secret", "generic", "probe", "--from-literal=word=in-the-clear"]);
  const stored = await etcdctl(lab, "cp-2", "get", "/registry/secrets/default/probe");
  expect(stored).toContain("k8s:enc:secretbox:v1:");
  expect(stored).not.toContain("in-the-clear");

  const state = join(lab.home, "state", "prod");
  const keys = JSON.parse(await readFile(join(state, "keys.json"), "utf8"));
  const secrets = [keys.ca.key, keys.etcdCa.key, keys.frontProxyCa.key, keys.serviceAccount.privateKey]
    .map((pem) => pem.split("\n")[2])
    .concat(keys.encryption);
  const search =
    'for s; do grep -rlsF -D skip -e "$s" /etc /var/lib/garboard /var/lib/kubelet /root /run/garboard* || true; done';
  expect(await lab.sh("cp-1", search, ...secrets)).toContain("/etc/kubernetes/pki/ca.key");
  expect(await lab.sh("w-2", search, ...secrets)).toBe("");
  const readable = `find /etc /var/lib/kubelet/pki -type f -perm -o=r -exec grep -lE 'PRIVATE KEY|key-data|pr.?.xy.?"pw' {} + || true`;
  expect(await lab.sh("cp-1", readable)).toBe("");

  for (const name of await readdir(state)) expect((await stat(join(state, name))).mode & 0o777).toBe(0o600);
  for (const name of await readdir(join(lab.home, "logs", "prod"))) {
    const log = await readFile(join(lab.home, "logs", "prod", name), "utf8");
    for (const secret of [...secrets, "pr$xy"]) expect(log).not.toContain(secret);
  }
  const tokens = () => lab.get("secrets", "-A", "--field-selector=type=bootstrap.kubernetes.io/token");
  await expect.poll(async () => (await tokens()).items).toEqual([]);
});

test("it is a stock kubeadm cluster, whose settings cannot bootstrap a second etcd", async () => {
  const { ClusterConfiguration } = (await lab.get("-n", "kube-system", "configmap", "kubeadm-config")).data;
  expect(ClusterConfiguration).not.toMatch(/name: initial-cluster\n/);
  for (const name of CONTROL_PLANES) {
    expect(await lab.sh(name, "pgrep -ax etcd")).toContain("--initial-cluster-state=existing");
    expect(await lab.sh(name, "grep server: /etc/kubernetes/admin.conf")).toContain(lab.address(name));
  }
  const { members } = JSON.parse(await etcdctl(lab, "cp-1", "member", "list", "-w", "json"));
  expect(members.map(({ name }) => name).sort()).toEqual(CONTROL_PLANES);
  expect(await lab.sh("cp-2", "kubeadm certs check-expiration")).toMatch(/^apiserver .* 364d/m);
  expect(await lab.sh("cp-2", "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes")).toContain("w-2");
  expect(await lab.sh("w-2", "ctr -n k8s.io images list -q; ls /usr/local/bin")).not.toMatch(/etcd|apiserver/);
});

// The soak run powers off each, one at a time.
const VICTIMS = process.env.GARBOARD_SOAK ? CONTROL_PLANES : CONTROL_PLANES.slice(0, 1);

test.each(VICTIMS)(
  "with %s powered off, the rest stay Ready, a new pod starts, NetworkPolicy holds, and the commands work",
  async (dead) => {
    const others = NODES.filter((name) => name !== dead);
    const lastChange = async () =>
      (await lab.get("nodes", ...others)).items.map(({ status }) => status.conditions.at(-1).lastTransitionTime);
    const before = await lastChange();
    await lab.powerOff(dead);
    await sleep(5000);
    await lab.connect("prod");
    expect(await readFile(lab.kubeconfig, "utf8")).not.toContain(`${lab.address(dead)}:`);

    await lab.kubectl(["create", "deployment", `without-${dead}`, `--image=${BUSYBOX}`, "--", "sleep", "1000"]);
    await lab.kubectl(["rollout", "status", `deployment/without-${dead}`, "--timeout=90s"]);
    if (dead === VICTIMS[0]) await checkNetworkPolicy(lab);
    // Once the dead node has been noticed, any other that had lost the API would have been too.
    await expect.poll(() => readyNodes(lab)).toEqual(others);
    expect(await lastChange()).toEqual(before);

    const report = JSON.parse(succeeded(await lab.garboard("status", "prod", "-o", "json")));
    expect(report).toMatchObject({ healthy: false, api: true, etcd: { members: 3, healthy: 2 } });
    expect(report.nodes.filter(({ state }) => state !== "Ready").map(({ name }) => name)).toEqual([dead]);
    expect(await plan()).toMatchObject({
      status: 2,
      stdout: expect.stringMatching(`^prod: not healthy.*not looked at: ${dead}`),
    });

    await lab.kubectl(["delete", "deployment", `without-${dead}`, "--wait=false"]);
    await lab.powerOn(dead);
    await expect
      .poll(async () => JSON.parse((await lab.garboard("status", "prod", "-o", "json")).stdout).healthy)
      .toBe(true);
  },
);

test("after all hosts lose power at once, the cluster comes back by itself with every setting", async () => {
  await Promise.all(NODES.map((name) => lab.powerOff(name)));
  await Promise.all(NODES.map((name) => lab.powerOn(name)));
  const since = Date.now();
  // The Nodes still say Ready from before; only a fresh heartbeat counts.
  const beating = async () =>
    (await lab.get("leases", "-n", "kube-node-lease", "--request-timeout=5s")).items.filter(
      ({ spec }) => Date.parse(spec.renewTime) > since,
    );
  await expect.poll(beating, { timeout: 240_000 }).toHaveLength(5);
  const lookUp = (_, name) =>
    lab.sh(name, "timeout 2 /opt/garboard/bin/busybox nslookup kubernetes.default.svc.cluster.local. 10.96.0.10");
  await expect.poll(() => each(NODES, lookUp), { timeout: 180_000 }).toHaveLength(5);
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
  expect(await lab.sh("w-2", "sysctl -n net.core.somaxconn; wc -l </root/scripts")).toBe("1234\n2\n");
  await expect.poll(plan).toMatchObject({ status: 0 });
});

test("edits, stopped services and deleted binaries show in plan, and apply repairs them", async () => {
  // The workload check's pods are on their way out, and must not be counted below.
  await expect.poll(async () => (await lab.get("pods", "-A", "-l", "app=web")).items).toEqual([]);
  await lab.sh(
    "w-2",
    "echo '# mine' >>/etc/containerd/config.toml; systemctl stop garboard-watcher; rm /usr/local/bin/kubectl",
  );
  await lab.sh("w-2", "sysctl -qw net.core.somaxconn=99");
  await lab.sh(
    "cp-2",
    "rm /etc/kubernetes/scheduler.conf /etc/kubernetes/manifests/kube-scheduler.yaml; echo '# the same' >>/var/lib/kubelet/config.yaml",
  );
  await lab.kubectl(["label", "node", "w-1", "gpu-", "theirs=1"]);
  const { stdout } = await plan();
  for (const reason of [
    "/etc/containerd/config.toml was edited on the host",
    "garboard-watcher is not running",
    "restore kubectl",
    "somaxconn is 99 instead of 1234",
    "kube-scheduler.yaml was deleted on the host",
    "label + gpu=no",
    "-# mine",
    "issue certificates (missing): scheduler.conf",
  ]) {
    expect(stdout).toContain(reason);
  }
  expect(stdout).not.toMatch(/kubelet\/config.yaml|theirs/);
  // Restarting containerd must cost no pod.
  const before = await lab.sh("w-2", "systemctl daemon-reload; pgrep -x 'catatonit|kube-proxy'");
  await lab.apply(file);
  expect(await lab.sh("w-2", "pgrep -x 'catatonit|kube-proxy'")).toBe(before);
  expect((await plan()).stdout).toBe("prod: no changes\n");
  expect((await lab.get("node", "w-1")).metadata.labels).toMatchObject({ gpu: "no", theirs: "1" });
});

// In CI, upkeep.test.js has the rollback of a failed upgrade.
if (process.env.GARBOARD_SOAK) {
  test("a bad API server flag is quoted and rolled back, and the other control planes are not touched", async () => {
    const before = await each(["cp-2", "cp-3"], running);
    file = await describeCluster({}, kubeadm({ apiServer: { extraArgs: { "audit-log-pth": "-" } } }));
    const { status, stderr } = await lab.garboard("apply", "-f", file, "--yes");
    expect(status).toBe(1);
    expect(stderr).toMatch(
      /error: cp-1: kube-apiserver keeps stopping\n {2}its log ends:\n.*unknown flag: --audit-log-pth/,
    );
    expect(await lab.sh("cp-1", "kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz")).toBe("ok");
    expect(await each(["cp-2", "cp-3"], running)).toEqual(before);
    expect(stderr).toContain("it is back on its earlier settings");
    expect(await lab.sh("cp-1", "grep -rl audit-log-pth /etc/kubernetes || true")).toBe("");
    file = await describeCluster();
    expect((await lab.apply(file)).stderr).not.toContain("restarts");
    expect((await plan()).status).toBe(0);
  });
}

test("new flags, kubelet settings, names and labels roll through the nodes", async () => {
  const kubelet = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", maxPods: 77 };
  const changes = { names: ["new.example.com"], labels: { gpu: "yes" } };
  rolled = { changes, documents: [kubeadm({ scheduler: { extraArgs: { v: "1" } } }), kubelet] };
  file = await describeCluster();
  expect((await plan()).stdout).toContain("kube-apiserver certificate: + new.example.com, - api.example.com");
  await lab.apply(file);
  for (const name of CONTROL_PLANES) {
    const server = [`--server=https://${lab.address(name)}:6443`, "--tls-server-name=new.example.com"];
    expect(await lab.kubectl([...server, "get", "--raw", "/readyz"])).toBe("ok");
    expect(await lab.sh(name, "pgrep -ax kube-scheduler")).toContain("--v=1");
  }
  const capacities = async () => (await lab.get("nodes")).items.map(({ status }) => status.capacity.pods);
  await expect.poll(capacities).toEqual(NODES.map(() => "77"));
  expect((await lab.get("node", "w-1")).metadata.labels).not.toHaveProperty("zone");
  expect((await plan()).status).toBe(0);
});

test("a worker is drained within its disruption budget, reset, and added again without touching the others", async () => {
  const others = [...CONTROL_PLANES, "w-1"];
  const before = await each(others, running);
  const onW2 = { spec: { nodeName: "w-2", terminationGracePeriodSeconds: 1 } };
  await lab.kubectl([
    "run",
    "held",
    `--image=${BUSYBOX}`,
    `--overrides=${JSON.stringify(onW2)}`,
    "--",
    "sleep",
    "1000",
  ]);
  await lab.kubectl(["wait", "pod/held", "--for=condition=Ready"]);
  await lab.kubectl(["create", "poddisruptionbudget", "held", "--selector=run=held", "--min-available=1"]);
  const removal = lab.start(["apply", "--yes", "--verbose", "-f", await describeCluster({ workers: ["w-1"] })]);
  await removal.until(/waiting for the disruption budget of default\/held/);
  await lab.kubectl(["delete", "poddisruptionbudget", "held"]);
  succeeded(await removal.done);
  expect(await readyNodes(lab)).toEqual(others);
  expect.soft(await snapshot(lab, "w-2")).toEqual(found["w-2"]);
  expect.soft(await firewallRules(lab, "w-2")).toEqual(rules["w-2"]);

  await lab.apply(await describeCluster());
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
  expect(await each(others, running)).toEqual(before);
});

test("a change of role, a lost state store and a second run at once are refused", async () => {
  const promoted = join(lab.folder, "promoted.yaml");
  await writeFile(promoted, (await readFile(file, "utf8")).replace("role: worker", "role: control-plane"));
  expect((await lab.garboard("apply", "-f", promoted, "--yes")).stderr).toContain(
    "its role is worker, and cannot become",
  );

  const withoutState = await lab.garboard("apply", "-f", file, "--yes", "--state", join(lab.folder, "empty"));
  expect(withoutState.stderr).toContain("it belongs to a cluster named prod that is not in this state store");

  const first = lab.start(["apply", "-f", file, "--yes"]);
  await first.until(/looking at/);
  first.child.kill("SIGSTOP");
  expect((await lab.garboard("delete", "prod", "--yes")).stderr).toMatch(/prod is locked: .* has run apply since/);
  first.child.kill("SIGCONT");
  succeeded(await first.done);
});

test("a control plane whose etcd data is wiped bootstraps no cluster of its own, and joins again", async () => {
  const before = await checkOneEtcd(lab, CONTROL_PLANES);
  await wipeEtcd(lab, "cp-3");
  file = await describeCluster({ deletionProtection: true });
  expect((await lab.apply(file)).stderr).toContain("its etcd data is gone");
  const after = await checkOneEtcd(lab, CONTROL_PLANES);
  expect(after.cluster).toBe(before.cluster);
  expect(after.members[2].id).not.toBe(before.members[2].id);
  await expectCleanAudit(lab, "prod");
  expect((await plan()).status).toBe(0);
});

test("deletionProtection makes delete refuse", async () => {
  await lab.powerOffLongAgo("cp-3");
  const refused = await lab.garboard("delete", "prod", "--yes");
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining("deletionProtection") });
  await lab.apply(await describeCluster(), "--wait", "0");
});

test("delete waits for every host, and leaves each as it was found", async () => {
  expect((await lab.garboard("delete", "prod", "--yes", "--wait", "0")).stderr).toMatch(/cp-3 .*--skip-unreachable/s);
  await lab.powerOn("cp-3");
  await lab.sh("w-1", "iptables -C INPUT -p tcp --dport 9 -j DROP || iptables -A INPUT -p tcp --dport 9 -j DROP");
  succeeded(await lab.garboard("delete", "prod", "--yes"));
  for (const name of NODES) expect.soft(await snapshot(lab, name)).toEqual(found[name]);
  for (const name of Object.values(FIREWALLS)) expect.soft(await firewallRules(lab, name)).toEqual(rules[name]);
  expect.soft(await lab.sh("cp-1", "stat -c '%a %U' /var/log/garboard/audit.log")).toBe("600 root\n");
  // After the rules, because firewalld goes on listing a device that NetworkManager has taken.
  expect(await each(["cp-2", "w-2"], takesPodDevice)).toEqual([true, true]);
  expect(await lab.sh("w-1", "ctr namespaces list -q")).toBe("mine\n");
  expect(await lab.sh("w-1", "iptables-save | grep -E '^-A|KUBE|CNI|GARBOARD'")).toBe(
    "-A INPUT -p tcp -m tcp --dport 9 -j DROP\n",
  );
  expect(await readdir(join(lab.home, "state"))).toEqual([".locks"]);
});
