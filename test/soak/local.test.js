import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { LocalMachine } from "../../dist/providers/local/machine.js";
import { LocalNetwork } from "../../dist/providers/local/network.js";
import { readyNodes, serveCallerAddress } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { run, succeeded } from "../support/run.js";
import { KUBERNETES } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

// garboard runs in the lab's closed network, which stands in for the user's machine, and its one host for the world.

const lab = new Lab();
const OUTSIDE = "http://10.77.0.11:8080";
let found;

async function describeCluster(name, { workers = 0, outbound = false } = {}) {
  const path = join(lab.folder, `${name}.yaml`);
  const groups = `[{name: control, role: control-plane, size: 1}, {name: worker, role: worker, size: ${workers}}]`;
  const spec = `{provider: local, kubernetes: ${KUBERNETES}, local: {outbound: ${outbound}}, groups: ${groups}}`;
  await writeFile(path, `apiVersion: garboard/v1\nkind: Cluster\nmetadata:\n  name: ${name}\nspec: ${spec}\n`);
  return path;
}

function settings() {
  const script = `
    ip -o link | cut -d' ' -f2; ip route; iptables-save | grep -v '^#'; ss -Hltn
    sysctl net.ipv4.ip_forward net.netfilter.nf_conntrack_max vm.overcommit_memory kernel.panic kernel.panic_on_oops \\
      kernel.keys.root_maxkeys kernel.core_pattern kernel.pid_max fs.file-max`;
  return run(lab.network.inside("sh", "-c", script));
}

async function leftovers() {
  const script = `
    ls /run/netns; ls -d /run/runc-garboard-*; find /sys/fs/cgroup -name 'garboard-*' -prune | sort
    grep -c . /proc/mounts; grep -ls GARBOARD_DAEMON= /proc/[0-9]*/environ | wc -l`;
  return run(["sh", "-c", script]);
}

beforeAll(async () => {
  await lab.up(["outside"]);
  await serveCallerAddress(lab, "outside");
  found = { settings: await settings(), leftovers: await leftovers() };
});
afterAll(async () => {
  for (const name of ["one", "two"]) await lab.garboard("delete", name, "--yes");
  await lab.down();
});

test("two clusters come up at once, each with its API on 127.0.0.1", async () => {
  const files = [await describeCluster("one"), await describeCluster("two", { workers: 1, outbound: true })];
  const results = await Promise.all(files.map((file) => lab.garboard("apply", "-f", file, "--yes")));
  for (const result of results) succeeded(result);
  const listed = JSON.parse(succeeded(await lab.garboard("list", "-o", "json")));
  expect(listed).toMatchObject([
    { name: "one", workers: 0 },
    { name: "two", workers: 1 },
  ]);
  for (const file of files) succeeded(await lab.garboard("plan", "-f", file));
  // Besides those ports, each has a link, with a route to each machine for its Services.
  const now = await settings();
  expect(now.match(/^172\.29\.0\.\d+ via .* dev gb-/gm)).toHaveLength(3);
  expect(now.replace(/^(LISTEN.*127\.0\.0\.1:|(.* dev )?gb-).*\n/gm, "")).toBe(found.settings);
});

test("one host alone runs workloads, and has no route out", async () => {
  await lab.connect("one");
  expect(await readFile(lab.kubeconfig, "utf8")).toContain("server: https://127.0.0.1:");
  expect((await lab.get("node", "control-1")).spec.taints).toBeUndefined();
  const more = ([pod]) => expect(pod.sh(`timeout 3 wget -qO- ${OUTSIDE}`)).rejects.toThrow();
  expect(await checkWorkload(lab.kubectl, { more })).toEqual(["control-1"]);
});

test("with outbound, pods reach what this machine reaches, until it is turned off", async () => {
  await lab.connect("two");
  const more = async (pods) => {
    for (const pod of pods) expect(await pod.sh(`timeout 10 wget -qO- ${OUTSIDE}`)).toBe(lab.network.gateway);
    await lab.apply(await describeCluster("two", { workers: 1 }));
    await expect(pods[0].sh(`timeout 3 wget -qO- ${OUTSIDE}`)).rejects.toThrow();
  };
  expect(await checkWorkload(lab.kubectl, { more })).toEqual(["control-1", "worker-1"]);
});

test("a size goes down, and another goes up", async () => {
  await lab.apply(await describeCluster("two"));
  expect(await readyNodes(lab)).toEqual(["control-1"]);
  succeeded(await lab.garboard("delete", "two", "--yes"));
  await lab.apply(await describeCluster("one", { workers: 1 }));
  expect(await readyNodes(lab)).toEqual(["control-1", "worker-1"]);
});

test("after this machine restarts, apply brings the cluster back at the same port", async () => {
  const [id] = await readdir(join(lab.home, "machines"));
  const server = async () => /server: .*/.exec(await readFile(lab.kubeconfig, "utf8"))[0];
  const before = await server();
  const network = new LocalNetwork(id, join(lab.home, "machines", id), "172.29.0.0/16");
  for (const name of await network.machineNames()) await new LocalMachine(network, name).powerOff();
  await network.daemon("api").stop();
  await run(["ip", "netns", "delete", network.name]);

  await lab.apply(await describeCluster("one", { workers: 1 }));
  expect(await server()).toBe(before);
  expect(await checkWorkload(lab.kubectl)).toEqual(["control-1", "worker-1"]);
});

test("delete leaves nothing behind", async () => {
  succeeded(await lab.garboard("delete", "one", "--yes"));
  expect({ settings: await settings(), leftovers: await leftovers() }).toEqual(found);
  expect(await readdir(join(lab.home, "machines"))).toEqual([]);
});
