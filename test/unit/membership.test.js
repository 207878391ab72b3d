import { expect, test } from "vitest";
import { withMembersLock } from "../../src/cluster/steps/members-lock.ts";
import { problemsOf } from "../support/files.js";
import { behind, blankFacts, DOWN, fileOf, ids, planFor, runningCluster } from "../support/world.js";

test("a dead member goes first, new ones come one at a time, and a live one goes last", async () => {
  const world = await runningCluster();
  const others = { h1: DOWN, h2: { facts: blankFacts("10.0.0.2", world.member(2)) } };
  const plan = await planFor(await fileOf([8, 9, 3], [4, 5]), { ...world, others });
  expect(ids(plan).join()).not.toContain("seed-etcd");
  expect(behind(plan, "h8/admit")).toContain("h1/expel");
  expect(behind(plan, "h9/admit")).toContain("h8/promote");
  expect(behind(plan, "h3/control-plane")).toContain("h9/promote");
  expect(behind(plan, "h2/expel")).toEqual(expect.arrayContaining(["h9/finish", "h3/end-turn", "h2/drain"]));
  expect(behind(plan, "h2/reset")).toContain("h2/expel");
});

test("a member that has its data and does not serve is a warning, and is repaired without waiting for the rolling update", async () => {
  const world = await runningCluster();
  world.hosts[3] = world.member(3, { members: undefined });
  const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), world);
  expect(plan.warnings).toMatchObject([{ message: "h3 (10.0.0.3): its etcd is not healthy" }]);
  expect(behind(plan, "h1/begin-turn")).toContain("h3/end-turn");
});

test("a host that takes a leaving one's name waits for the next pass", async () => {
  const file = await fileOf([{ address: "10.0.0.9", name: "h1" }, 2, 3], [4, 5]);
  const plan = await planFor(file, { ...(await runningCluster()), others: { h1: DOWN } });
  expect(plan.hasNextPass).toBe(true);
  expect(plan.changes.filter(({ subject }) => subject === "h1").map(({ action }) => action)).toEqual(["remove", "add"]);
  expect(ids(plan)).not.toContain("h1/claim");
});

test("a blank host with another name replaces the one that had its address", async () => {
  const world = await runningCluster();
  const file = await fileOf([1, 2, 3], [4, { address: "10.0.0.5", name: "fresh" }]);
  const plan = await planFor(file, {
    ...world,
    hosts: { ...world.hosts, 5: {} },
    others: { h5: { facts: blankFacts("10.0.0.5") } },
  });
  expect(plan.changes.slice(-2)).toMatchObject([
    { action: "remove", subject: "h5" },
    { action: "add", subject: "fresh" },
  ]);
});

test.each([
  ["two of three are down", { 1: DOWN, 2: DOWN }, [1, 2, 3]],
  ["two of three are taken out while they are down", {}, [3]],
  ["one is down and one is blank", { 1: DOWN, 2: {} }, [1, 2, 3]],
  ["all are blank", { 1: {}, 2: {}, 3: {} }, [1, 2, 3]],
])("when %s, no etcd is bootstrapped and the way forward is a restore", async (_, changes, control) => {
  const world = await runningCluster();
  const hosts = { ...world.hosts, 3: world.member(3, { members: undefined }), ...changes };
  const plan = planFor(await fileOf(control, [4, 5]), {
    ...world,
    hosts,
    api: undefined,
    others: { h1: DOWN, h2: DOWN },
  });
  expect(await problemsOf(plan)).toMatchObject([
    { message: expect.stringMatching(/no quorum/), hint: expect.stringMatching(/etcd restore/) },
  ]);
});

test.each([
  ["another's", "them", 0, "them to finish changing etcd's members"],
  ["another's that has expired", "them", 200_000, "changed"],
  ["our own, from a run that was killed", "us", 0, "changed"],
])("with a lock on the members that is %s", async (_, holderIdentity, age, expected) => {
  const spec = { holderIdentity, leaseDurationSeconds: 120, renewTime: new Date(Date.now() - age).toISOString() };
  const api = {
    get: async () => ({ metadata: {}, spec }),
    send: async () => ({ status: 200, body: "{}" }),
    delete: async () => {},
  };
  expect(await withMembersLock({ holder: "us", api: async () => api }, async () => "changed")).toBe(expected);
});
