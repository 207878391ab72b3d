import { expect, test } from "vitest";
import { planNode } from "../../src/cluster/plan/node/nodes.ts";
import { behind, blankFacts, fileOf, ids, imageOf, keys } from "../support/world.js";

// An enrolling machine runs its own node's plan alone, with none of the rules that order a whole cluster's steps.

async function planAlone(group, { etcdPath, enrolledIn }) {
  const { cluster } = await fileOf([1], [2]);
  const { role, hosts } = cluster.spec.groups[group];
  const facts = blankFacts("10.0.0.9");
  const node = { name: "h9", role, nodeAddress: "10.0.0.9", settings: hosts[0], facts };
  const { kubernetes: version, variants } = imageOf();
  const shared = { cluster, status: {}, keys };
  const input = {
    ...{ ...shared, clusterId: "id", variant: variants[0], content: { files: new Map() }, enrolledIn },
    ...{ node, settings: node.settings, profile: facts, controlPlanes: [] },
  };
  const context = { ...shared, record: shared, version, live: null, pods: [], peers: [], has: {} };
  return planNode(node, input, context, { etcdPath, seeds: [], now: Date.now() });
}

test("an etcd member of the same name is removed before the learner is added, and holds up no copy", async () => {
  const plan = await planAlone(0, { etcdPath: "learner" });
  expect(behind(plan, "h9/admit")).toContain("h9/expel");
  expect(behind(plan, "h9/copy/kubelet")).not.toContain("h9/expel");
});

test("only a worker that enrols goes without a serving certificate from the CA's key", async () => {
  const isIssued = async (group, enrolledIn) =>
    ids(await planAlone(group, { enrolledIn })).includes("h9/serving-certificate");
  expect([await isIssued(1, "workers"), await isIssued(1), await isIssued(0, "control")]).toEqual([false, true, true]);
});
