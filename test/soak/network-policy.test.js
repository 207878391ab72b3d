import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { checkFirstPackets, checkNetworkPolicy, hostActors, startActors } from "../support/network-policy.js";
import { compareWithReference } from "../support/policy/compare.js";
import { Draw } from "../support/policy/draw.js";
import { run, succeeded } from "../support/run.js";

const nodes = ["a", "b", "c"];
const namespaces = ["one", "two", "three"];
const draw = new Draw(process.env.GARBOARD_POLICY_SEED ?? 1);
const lab = new Lab();
let found;
let pods = [];
let hosts = [];

beforeAll(async () => {
  await lab.up(nodes);
  for (const [i, name] of nodes.entries()) await lab.sh(name, `ip address add 2001:db8::${i + 1}/64 dev eth0 nodad`);
  found = await snapshot(lab, "b");
  const network = { pods: ["10.244.0.0/16", "fd00:1::/56"], services: ["10.96.0.0/12", "fd00:2::/112"] };
  await lab.apply(await lab.file("policy", { network, groups: lab.groups(["a"], ["b", "c"]) }));
});
afterAll(() => {
  for (const { prober } of [...pods, ...hosts]) prober.stop();
  return lab.down();
});

test("the short form passes", () => checkNetworkPolicy(lab));

test("a node may read policies, and no pod of another node", async () => {
  const asNode = (...args) => lab.kubectl(["--as=system:node:b", "--as-group=system:nodes", ...args]);
  await asNode("get", "networkpolicies", "--all-namespaces");
  await expect(asNode("get", "pods", "--all-namespaces")).rejects.toThrow(/forbidden/);
  await expect(asNode("-n", "garboard-network", "delete", "configmap", "a")).rejects.toThrow(/forbidden/);
});

test("6,000 probes agree with the reference", async () => {
  await lab.kubectl([
    "wait",
    "--for=delete",
    "namespace/policy-a",
    "namespace/policy-b",
    "namespace/policy-first",
    "--timeout=2m",
  ]);
  pods = await startActors(lab, draw, { nodes, namespaces, count: 9 });
  hosts = await hostActors(lab);
  const actors = [...pods, ...hosts];
  console.log((await compareWithReference({ kubectl: lab.kubectl, draw, actors, rounds: 12, probes: 500 })).counts);
});

test("no pod that dials out in its first instruction gets through a deny-all policy, in 100 starts", async () => {
  await lab.kubectl(["delete", "networkpolicies", "--all", "--all-namespaces"]);
  await checkFirstPackets(lab, { nodes, targets: [pods[0], pods[3], pods[6]], starts: 100 });
});

test("a delete leaves the hosts as they were", async () => {
  for (const name of nodes) console.log(await lab.sh(name, "journalctl -u garboard-watcher -o cat | tail -n 15"));
  for (const { prober } of [...pods, ...hosts]) prober.stop();
  succeeded(await lab.garboard("delete", "policy", "--yes"));
  expect(await snapshot(lab, "b")).toEqual(found);
  const pid = (await readFile(join(lab.machines.get("b").folder, "pid"), "utf8")).trim();
  expect(await run(["nsenter", "--target", pid, "--net", "nft", "list", "ruleset"])).not.toContain("garboard");
});
