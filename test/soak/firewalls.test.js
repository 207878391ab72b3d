import { afterAll, beforeAll, expect, test } from "vitest";
import { Enrolment } from "../support/enrolment.js";
import { firewallRules, switchOn } from "../support/firewalls.js";
import { running } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { RHEL_LIKE, UBUNTU_LIKE } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

// Firewalls that come late, and nodes that `apply` cannot visit: enrolled ones, and one that is off. The tests run in order.

const TOOLS = { "cp-1": "firewalld", "w-1": "ufw", "enrolled-w": "ufw", "enrolled-cp": "firewalld" };

const lab = new Lab();
const enrolment = new Enrolment(lab, "walls");
const describeCluster = (planes = ["cp-1"]) => lab.file("walls", { groups: lab.groups(planes, ["w-1"]) });
const enrol = async (host, group) => succeeded(await enrolment.run(host, (await enrolment.bundle(group)).file));
const plan = async (planes) => lab.garboard("plan", "-f", await describeCluster(planes));
const admits = async (name, other) => (await firewallRules(lab, name)).includes(lab.address(other));
let found;

beforeAll(async () => {
  const bases = Object.entries(TOOLS).map(([name, tool]) => [name, tool === "ufw" ? UBUNTU_LIKE : RHEL_LIKE]);
  await lab.up([...Object.keys(TOOLS), "cp-2"], Object.fromEntries(bases));
  await Promise.all(["w-1", "enrolled-w", "enrolled-cp"].map((name) => switchOn(lab, name, TOOLS[name])));
  found = await firewallRules(lab, "enrolled-w");
  await lab.apply(await describeCluster());
});
afterAll(() => lab.down());

test("a firewall that is turned on later is drift, and its rules restart nothing", async () => {
  const before = await running(lab, "cp-1");
  await switchOn(lab, "cp-1", "firewalld");
  expect((await plan()).stdout).toContain("firewalld (public): allow 8472/udp, 10250/tcp from w-1");
  await lab.apply(await describeCluster());
  expect(await running(lab, "cp-1")).toBe(before);
});

test("a worker and a control plane enrol through the firewalls, and the plan agrees with the agents", async () => {
  await enrol("enrolled-w", "workers");
  await enrol("enrolled-cp", "control");
  for (const [name, other] of [
    ["w-1", "enrolled-w"],
    ["enrolled-w", "enrolled-cp"],
    ["enrolled-cp", "enrolled-w"],
  ])
    await expect.poll(() => admits(name, other)).toBe(true);
  expect((await plan()).stdout).not.toMatch(/ufw|firewall/);
  expect((await enrolment.run("enrolled-w")).stderr).toContain("up to date");
});

test("a control plane joins an enrolled one, and a node that was off lets it in by itself", async () => {
  await lab.powerOff("w-1");
  await lab.apply(await describeCluster(["cp-1", "cp-2"]));
  expect(JSON.stringify(await lab.get("nodes"))).not.toContain("garboard/joining-");
  await lab.powerOn("w-1");
  await expect.poll(() => admits("w-1", "cp-2")).toBe(true);
});

test("Services come back after ufw has flushed iptables, and every node carries the workload", async () => {
  const lookUp = "timeout 2 /opt/garboard/bin/busybox nslookup kubernetes.default.svc.cluster.local. 10.96.0.10";
  await expect.poll(() => lab.sh("enrolled-w", lookUp)).toContain("10.96.0.1");
  await lab.sh("enrolled-w", "sed -i s/^MANAGE_BUILTINS=no/MANAGE_BUILTINS=yes/ /etc/default/ufw; ufw reload");
  expect((await lab.attempt("enrolled-w", lookUp)).status).not.toBe(0);
  for (const name of ["enrolled-w", "w-1"]) await expect.poll(() => lab.sh(name, lookUp)).toContain("10.96.0.1");
  expect(await checkWorkload(lab.kubectl)).toHaveLength(5);
});

test("an expelled node's address goes, and its reset takes back its own rules", async () => {
  succeeded(await lab.garboard("bundle", "expel", "walls", "enrolled-w", "--yes"));
  for (const name of ["cp-1", "w-1", "enrolled-cp"]) await expect.poll(() => admits(name, "enrolled-w")).toBe(false);
  succeeded(await enrolment.run("enrolled-w", undefined, "--reset"));
  expect(await firewallRules(lab, "enrolled-w")).toBe(found);
});
