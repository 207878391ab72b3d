import "./mocks.js";
import { expect, test } from "vitest";
import {
  describeEmptyDirs,
  describeHostPaths,
  storageWithout,
  strandedVolumes,
} from "../../src/cluster/checks/losses.ts";
import { apply, plan } from "../../src/index.ts";
import { resealed } from "../support/state.js";
import { refusals } from "../support/world.js";
import { running } from "./operator.js";

const node = (name, zone) => ({ metadata: { name, labels: { "kubernetes.io/hostname": name, zone } } });
const nodes = [node("a", "1"), node("b", "1"), node("c", "2")];
const affinity = (key, operator, ...values) => ({
  nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator, values }] }] } },
});
const on = (...names) => affinity("kubernetes.io/hostname", "In", ...names);
const volume = (spec, phase = "Bound") => ({
  metadata: { name: "disk" },
  spec: { claimRef: { namespace: "shop", name: "db-data" }, ...spec },
  status: { phase },
});
const pod = (source) => ({
  metadata: { namespace: "shop", name: "db" },
  spec: { volumes: [{ name: "data", ...source }] },
});
const user = pod({ persistentVolumeClaim: { claimName: "db-data" } });
const byName = { nodeSelectorTerms: [{ matchFields: [{ key: "metadata.name", operator: "In", values: ["a"] }] }] };

test.each([
  ["a local volume, with no pod", volume({ local: {}, ...on("a") }), [], ["a"], true],
  ["one that is pinned by the node's name", volume({ local: {}, nodeAffinity: { required: byName } }), [], ["a"], true],
  ["a CSI driver's local volume", volume({ csi: {}, ...on("a") }), [], ["a"], true],
  ["a hostPath volume that a pod there uses", volume({ hostPath: {} }), [user], ["a"], true],
  ["the same as an ephemeral volume", volume({ hostPath: {} }), [pod({ ephemeral: {} })], ["a"], true],
  ["a local volume with a loose affinity", volume({ local: {}, ...affinity("zone", "Exists") }), [user], ["a"], true],
  ["a zone's volume, when the whole zone leaves", volume(affinity("zone", "NotIn", "2")), [], ["a", "b"], true],
  ["a zone's volume, while the zone has another node", volume(affinity("zone", "In", "1")), [user], ["a"], false],
  ["another node's volume", volume({ local: {}, ...on("b") }), [], ["a"], false],
  ["a network volume", volume({ nfs: {} }), [user], ["a"], false],
  ["a hostPath volume that is used elsewhere", volume({ hostPath: {} }), [], ["a"], false],
  ["a volume that nobody has claimed", volume({ local: {}, ...on("a") }, "Available"), [], ["a"], false],
])("whether removing a node strands %s", (_, one, pods, leaving, isStranded) => {
  const stranded = [{ name: "disk", claim: "shop/db-data", node: "a" }];
  expect(strandedVolumes("a", pods, storageWithout(new Set(leaving), nodes, [one]))).toEqual(
    isStranded ? stranded : [],
  );
});

test("one of garboard's own is stranded also while it is retained without a claim", () => {
  const metadata = { name: "disk", annotations: { "pv.kubernetes.io/provisioned-by": "garboard/local" } };
  const stranded = (persistentVolumeReclaimPolicy) => {
    const released = { ...volume({ local: {}, ...on("a"), persistentVolumeReclaimPolicy }, "Released"), metadata };
    return strandedVolumes("a", [], storageWithout(new Set(["a"]), nodes, [released]));
  };
  expect([stranded("Retain").length, stranded("Delete").length]).toEqual([1, 0]);
});

test("pods are named with the data that they leave", () => {
  const pods = [pod({ emptyDir: {} }), user];
  expect(describeEmptyDirs(pods)).toEqual(["pods that lose their emptyDir data: shop/db"]);
  expect([describeHostPaths(pods), describeHostPaths([pod({ hostPath: {} })])]).toEqual([
    [],
    ["pods whose hostPath data stays behind: shop/db"],
  ]);
});

const DISK = "/api/v1/persistentvolumes/disk";
const pinned = volume({
  local: {},
  nodeAffinity: { required: JSON.parse(JSON.stringify(byName).replace('"a"', '"h7"')) },
});

test("a stranded volume must be named, also if it is bound only after the plan", async () => {
  const operator = (await running([1], [6, 7])).edit([1], [6]);
  const ask = async () => !!Object.assign(operator.site.objects.all, { [DISK]: pinned });
  expect(await refusals(operator.run(apply, { yes: false, ask }))).toEqual([
    expect.stringContaining("would strand bound volumes: disk"),
  ]);
  await expect(operator.run(apply, { strandVolumes: ["other"] })).rejects.toThrow("nothing was changed");
  expect(operator.site.objects.all["/api/v1/nodes/h7"].spec).not.toHaveProperty("unschedulable");
  await operator.run(apply, { strandVolumes: ["disk"] });
  expect(operator.host(7).owner).toBeUndefined();
});

test("deletionProtection holds until an apply has lifted it", async () => {
  const operator = await running([1], [7], { spec: { deletionProtection: true } });
  operator.site.objects.all[DISK] = pinned;
  expect(await refusals(operator.edit([1]).run(apply, { strandVolumes: ["disk"] }))).toEqual([
    "removing h7 would strand bound volumes, and the cluster has deletionProtection: disk",
    "removing h7 would leave no worker, and the cluster has deletionProtection",
  ]);
  await operator.edit([1], [7]).run(apply);
  const { changes } = await operator.edit([1]).run(plan);
  expect(changes.find(({ subject }) => subject === "h7").reasons.at(-1)).toMatch(/it is the last worker/);
});

test("a worker that an earlier release marked as leaving before its drain is only uncordoned", async () => {
  const operator = await running([1], [6]);
  const { documents } = operator.site;
  const { checksum: _, ...record } = JSON.parse(documents.get("cluster.json"));
  record.hosts[1].leaving = true;
  documents.set("cluster.json", resealed(record));
  const live = operator.site.objects.all["/api/v1/nodes/h6"];
  live.spec.unschedulable = true;
  live.metadata.annotations["garboard/cordoned"] = "";
  expect((await operator.run(apply)).changes).toMatchObject([{ subject: "h6", reasons: ["let pods back on"] }]);
  expect(await operator.run(plan)).toMatchObject({ changes: [], faults: [] });
});
