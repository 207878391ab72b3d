import { expect, test } from "vitest";
import { upgradePath } from "../../src/cluster/checks/upgrade.ts";
import { problemsOf } from "../support/files.js";
import { behind, DOWN, fileOf, ids, imageOf, planFor, refusals, runningCluster } from "../support/world.js";

const WORKERS = [4, 5, 6, 7];
const older = () => runningCluster({ workers: WORKERS, version: "1.33.4" });

test("the backup and every copy come first, then control planes one at a time, then workers in waves", async () => {
  const world = await older();
  world.api.systemObjects["kube-proxy"] = "old";
  const plan = await planFor(await fileOf([1, 2, 3], WORKERS, { upgrade: { maxUnavailable: "50%" } }), world);
  expect(behind(plan, "h4/drain")).toContain("cluster/kube-proxy-ready");
  const copies = ids(plan).filter((id) => id.includes("/copy/"));
  expect(copies).toContain("h7/copy/kubelet");
  expect(behind(plan, "h1/drain")).toEqual(expect.arrayContaining(["cluster/backup", ...copies]));
  expect(behind(plan, "h1/install/kubelet")).toContain("h1/begin-turn");
  expect(behind(plan, "h2/drain")).toContain("h1/uncordon");
  expect(behind(plan, "h5/drain")).toContain("h3/uncordon");
  expect(behind(plan, "h5/drain")).not.toContain("h4/drain");
  expect(behind(plan, "h6/drain")).toEqual(expect.arrayContaining(["h4/uncordon", "h5/uncordon"]));
  expect(behind(plan, "cluster/kube-proxy")).toContain("h3/ready");
  expect(behind(plan, "cluster/upgraded")).toContain("h3/ready");
});

test("a new patch drains nothing", async () => {
  const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), await runningCluster({ version: "1.34.1" }));
  expect(ids(plan)).toContain("cluster/backup");
  expect(ids(plan).join()).not.toContain("drain");
});

test("the plan names the pods that a drain would lose", async () => {
  const world = await older();
  world.api.podsOn.h4 = [{ metadata: { namespace: "a", name: "lone" }, spec: {} }];
  const { changes } = await planFor(await fileOf([1, 2, 3], WORKERS), world);
  expect(changes[3].reasons.slice(0, 3)).toEqual([
    "Kubernetes 1.33.4 to 1.34.3",
    "drain (1 pod to evict)",
    "pods that nothing will start again: a/lone",
  ]);
});

test.each([
  ["a control plane is down", (world) => Object.assign(world.hosts, { 2: DOWN }), /h2 .* cannot be upgraded/],
  [
    "a member is unhealthy",
    (world) => Object.assign(world.hosts, { 2: world.member(2, { members: undefined }) }),
    /h2 .* etcd is not healthy/,
  ],
  ["no API answers", (world) => Object.assign(world, { api: undefined }), /no API server answers/],
  [
    "a kubelet would be too old",
    ({ api }) => api.nodes.push({ metadata: { name: "theirs" }, status: { nodeInfo: { kubeletVersion: "v1.30.9" } } }),
    /theirs is at v1.30.9/,
  ],
  [
    "a removed API is in use",
    ({ api }) => Object.assign(api, { deprecated: [{ name: "a.v1beta1.b", removedIn: "1.34" }] }),
    /lacks: a.v1beta1.b$/,
  ],
])("no upgrade begins when %s", async (_, spoil, expected) => {
  const world = await older();
  spoil(world);
  expect(await refusals(planFor(await fileOf([1, 2, 3], WORKERS), world))).toContainEqual(
    expect.stringMatching(expected),
  );
});

test("a worker that is down, an API that goes later, and a removed one that the file allows do not stop it", async () => {
  const world = await older();
  world.hosts[4] = DOWN;
  world.api.deprecated = [{ name: "later", removedIn: "1.35" }];
  expect((await planFor(await fileOf([1, 2, 3], WORKERS), world)).unreachable).toEqual(["h4"]);
  world.api.deprecated = [{ name: "now", removedIn: "1.34" }];
  expect(
    ids(await planFor(await fileOf([1, 2, 3], WORKERS, { upgrade: { allowRemovedApis: true } }), world)),
  ).toContain("h1/drain");
});

test("the old version is accepted again, and a new backup is taken, only while no control plane runs the new one", async () => {
  const world = { ...(await older()), image: imageOf("1.33.4") };
  world.record.upgrade = { kubernetes: "1.34.3", backup: "/backups/one.tar" };
  const file = await fileOf([1, 2, 3], WORKERS);
  expect(ids(await planFor(file, world))).not.toContain("cluster/upgraded");
  expect(ids(await planFor(file, { ...world, image: imageOf() }))).toContain("cluster/backup");
  world.hosts[1] = world.member(1, { versions: { "kube-apiserver": "v1.34.3" } });
  expect(ids(await planFor(file, { ...world, image: imageOf() }))).not.toContain("cluster/backup");
  expect(await problemsOf(planFor(file, world))).toMatchObject([
    {
      message: expect.stringMatching(/runs Kubernetes 1.34.3/),
      hint: expect.stringMatching(/etcd restore.*\/backups\/one.tar/),
    },
  ]);
});

test("a jump is walked a minor version at a time, and refused where an image is missing", async () => {
  const walk = async (find) => upgradePath(await fileOf([1]), { kubernetes: "1.31.2" }, imageOf("1.34.3"), find);
  expect((await walk((minor) => imageOf(`${minor}.7`))).map(({ kubernetes }) => kubernetes)).toEqual([
    "1.32.7",
    "1.33.7",
    "1.34.3",
  ]);
  expect(await refusals(walk((minor) => (minor === "1.32" ? imageOf("1.32.7") : undefined)))).toEqual([
    "the way from 1.31.2 to 1.34.3 leads through 1.33",
  ]);
});
