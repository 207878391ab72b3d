import "./mocks.js";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { apply, backupEtcd, deleteCluster, plan, restoreEtcd } from "../../src/index.ts";
import { cloud, memory } from "../support/memory-cloud.js";
import { refusals } from "../support/world.js";
import { Operator } from "./operator.js";

// The real reconcile loop and src/machines/, with one more line in the registry, against the model's hosts.

vi.mock("../../src/providers/index.ts", async (real) => ({
  ...(await real()),
  memory: (await import("../support/memory-cloud.js")).memory,
}));

beforeEach(() => cloud.reset());

/** `sizes` are of the groups control, work, jump and store. A `jump` of null is left out of the file. */
function operatorFor(...sizes) {
  const operator = new Operator();
  const { site } = operator;
  const perform = site.perform.bind(site);
  site.perform = async (address, action) => (action.script === "first-contact" ? "" : perform(address, action));
  return want(operator, "small", ...sizes);
}

function want(operator, template, control, work, jump = 0, store = 0) {
  const groups = [
    { name: "control", role: "control-plane", size: control },
    { name: "work", role: "worker", size: work },
    ...(jump === null ? [] : [{ name: "jump", role: "bastion", size: jump }]),
    ...(store > 0 ? [{ name: "store", role: "etcd", size: store }] : []),
  ];
  return operator.edit([], [], { spec: { provider: "memory", memory: { template }, groups } });
}

const hostsOf = ({ site }) =>
  JSON.parse(site.documents.get("cluster.json"))
    .hosts.map(({ name }) => name)
    .sort();

test("a new template replaces the control plane and then the worker, each added first, after one confirmation", async () => {
  const operator = operatorFor(1, 1);
  await operator.run(apply);
  cloud.log.length = 0;
  const ask = vi.fn(async () => true);
  await want(operator, "large", 1, 1).run(apply, { yes: false, ask });
  expect(cloud.log).toEqual([
    "create control-2-prod",
    "delete control-1-prod",
    "create work-2-prod",
    "delete work-1-prod",
  ]);
  expect(ask).toHaveBeenCalledTimes(1);
  expect(hostsOf(operator)).toEqual(["control-2-prod", "work-2-prod"]);
  expect(operator.site.violations).toEqual([]);
  expect((await operator.run(plan)).changes).toEqual([]);
});

test("an etcd host is replaced like a control plane, and deleted once etcd has moved off it", async () => {
  const operator = operatorFor(1, 0, 0, 1);
  await operator.run(apply);
  cloud.log.length = 0;
  await want(operator, "large", 1, 0, 0, 1).run(apply);
  expect(cloud.log.slice(2)).toEqual(["create store-2-prod", "delete store-1-prod"]);
  await want(operator, "large", 1, 0).run(apply);
  expect([[...cloud.machines.keys()], hostsOf(operator)]).toEqual([["control-2-prod"], ["control-2-prod"]]);
  expect(operator.site.violations).toEqual([]);
  expect((await operator.run(plan)).changes).toEqual([]);
});

test("a machine with a local volume is neither replaced nor deleted unasked, also while it is off", async () => {
  const operator = operatorFor(1, 1);
  await operator.run(apply);
  const [node, path] = ["work-1-prod", "/mnt/pvcs/disk"];
  const here = { matchFields: [{ key: "metadata.name", operator: "In", values: [node] }] };
  const annotations = { "pv.kubernetes.io/provisioned-by": "garboard/local" };
  operator.site.objects.all["/api/v1/persistentvolumes/disk"] = {
    metadata: { name: "disk", labels: { "garboard/node": node }, annotations },
    spec: { local: { path }, nodeAffinity: { required: { nodeSelectorTerms: [here] } } },
    status: { phase: "Released" },
  };
  const host = operator.site.hosts.find(({ owner }) => owner?.node === node);
  host.volumes = [path, "/mnt/pvcs/orphan_shop_db"];
  expect(await refusals(want(operator, "large", 1, 1).run(apply))).toEqual([
    expect.stringMatching(/would strand .*: disk, orphan$/),
  ]);
  for (const state of [{ volumes: [path] }, { volumes: undefined, isUp: false }]) {
    Object.assign(host, state);
    await expect(operator.run(deleteCluster)).rejects.toThrow(
      `local volumes would go with the machines: ${node}:${path};`,
    );
  }
  for (const other of operator.site.hosts) other.isUp = false;
  await expect(operator.run(deleteCluster)).rejects.toThrow(/neither the API nor .* answers/);
  expect(cloud.log).not.toContain(`delete ${node}`);
  await operator.run(deleteCluster, { deleteVolumes: true });
  expect(cloud.log).toContain(`delete ${node}`);
});

test("a control plane's audit log is copied to this machine before its disk goes", async () => {
  const operator = operatorFor(1, 0);
  await operator.run(apply);
  const [{ nodeAddress }] = JSON.parse(operator.site.documents.get("cluster.json")).hosts;
  await want(operator, "large", 1, 0).run(apply);
  const folder = join(operator.folder, "backups", "prod");
  const saved = readdirSync(folder).filter((name) => name.startsWith("audit-control-1-prod-"));
  expect(saved.map((name) => readFileSync(join(folder, name), "utf8"))).toEqual([`requests to ${nodeAddress}`]);
});

test("a worker that fails to boot holds up no other, and is deleted before it is created again", async () => {
  const operator = operatorFor(1, 2);
  cloud.doomed.add("work-1-prod");
  await expect(operator.run(apply)).rejects.toMatchObject({ problems: [{ message: "work-1-prod: no room for it" }] });
  expect(hostsOf(operator)).toEqual(["control-1-prod", "work-2-prod"]);
  cloud.doomed.clear();
  const { steps } = await operator.run(plan);
  expect(steps.find(({ id }) => id === "memory/create/work-1-prod").needs).toEqual(["memory/delete/work-1-prod"]);
});

test.each(["with", "without"])(
  "a restore %s the state asks about a control plane that has failed, and not about one that is deleted",
  async (state) => {
    const operator = operatorFor(3, 0);
    const { site, out: from } = operator;
    await operator.run(apply);
    await operator.run(backupEtcd);
    if (state === "without") site.documents.clear();
    // Any run from here on may stop etcd.
    site.begin = site.begin.bind(site, undefined, true);
    const restore = () => operator.run(restoreEtcd, { from });
    for (const name of ["control-1-prod", "control-2-prod"]) operator.host(cloud.machines.get(name).id).isUp = false;
    cloud.machines.delete("control-1-prod");
    cloud.machines.get("control-2-prod").state = "failed";
    expect(await refusals(restore())).toEqual([expect.stringMatching(/^control-2-prod.* cannot be stopped from here/)]);
    cloud.machines.delete("control-2-prod");
    await restore();
    expect(hostsOf(operator)).toHaveLength(3);
    expect(site.violations).toEqual([]);
    expect((await operator.run(plan)).changes).toEqual([]);
  },
);

/** The stored address of each host's jump host. */
const jumpsOf = ({ site }) =>
  JSON.parse(site.documents.get("cluster.json")).hosts.map(({ target }) => target.made.via?.address);

test("no route leads through a bastion whose group has shrunk to nothing", async () => {
  const operator = operatorFor(1, 0, 1);
  await operator.run(apply);
  expect(jumpsOf(operator)).toEqual(["192.0.2.1"]);
  await want(operator, "small", 1, 0, 0).run(apply);
  expect(jumpsOf(operator)).toEqual([undefined]);
});

test("machinesOnly stores the direct routes when public addresses replace the bastion", async () => {
  const operator = operatorFor(1, 0, 1);
  await operator.run(apply);
  cloud.publicGroups.add("control");
  cloud.machines.get("control-1-prod").hasPublicAddress = true;
  await want(operator, "small", 1, 0, null).run(apply, { machinesOnly: true });
  expect(jumpsOf(operator)).toEqual([undefined]);
});

test("but none through a new bastion, to which it does not log in", async () => {
  const operator = operatorFor(1, 0);
  await operator.run(apply);
  await want(operator, "small", 1, 0, 1).run(apply, { machinesOnly: true });
  expect(jumpsOf(operator)).toEqual([undefined]);
});

test("a new bastion is in the state even if the next pass is declined, and the plan says that it lacks the nodes' changes", async () => {
  const operator = operatorFor(1, 1);
  await operator.run(apply);
  const { warnings } = await want(operator, "small", 1, 1, 1).run(plan);
  expect(warnings.map(({ message }) => message)).toContainEqual(expect.stringMatching(/^the nodes are looked at only/));
  const answers = [true, false];
  await expect(operator.run(apply, { yes: false, ask: async () => answers.shift() })).rejects.toThrow();
  expect(answers).toEqual([]);
  expect(jumpsOf(operator)).toEqual(["192.0.2.3", "192.0.2.3"]);
});

test("a worker that leaves as its group gets public addresses is reached through one that stays", async () => {
  const operator = operatorFor(1, 2);
  await operator.run(apply);
  cloud.publicGroups.add("work");
  cloud.machines.get("work-1-prod").hasPublicAddress = true;
  const { cluster } = await loadCluster(want(operator, "small", 1, 1).file);
  const provider = await memory.open({ cluster, settings: { template: "small" } });
  const { retiring } = await provider.plan({ keys: { machines: "secret" } });
  expect(retiring).toMatchObject([{ address: "10.0.0.3", made: { via: { address: "192.0.2.2" } } }]);
});

test("first contact with a node waits for the bastion's", async () => {
  const { steps } = await operatorFor(1, 0, 1).run(plan);
  expect(Object.fromEntries(steps.map(({ id, needs }) => [id, needs]))).toMatchObject({
    "control-1-prod/boot": ["memory/create/control-1-prod"],
    "control-1-prod/contact": ["control-1-prod/boot", "jump-1-prod/contact"],
    "jump-1-prod/contact": ["jump-1-prod/boot"],
  });
});

test("machinesOnly logs in nowhere, and deletes no machine that is in use", async () => {
  const operator = operatorFor(1, 1);
  await operator.run(apply);
  await want(operator, "small", 2, 0).run(apply, { machinesOnly: true });
  expect([...cloud.machines.values()].map(({ name, isInUse }) => [name, isInUse])).toEqual([
    ["control-1-prod", true],
    ["work-1-prod", true],
    ["control-2-prod", false],
  ]);
});
