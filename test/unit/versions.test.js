import { describe, expect, test } from "vitest";
import { guardUpgradePath, guardVersions } from "../../src/cluster/checks/upgrade.ts";
import { adviseOnSupport, MINORS, proposedVersion, releaseOf } from "../../src/spec/releases.ts";
import { compareVersions } from "../../src/spec/versions.ts";
import { problemsOf } from "../support/files.js";
import { fileOf, ids, imageOf, planFor, runningCluster } from "../support/world.js";

const said = (problems) => problems.map(({ message, hint }) => `${message}: ${hint}`).join("\n");
const versions = (text) => ({ kubernetes: text.split(" ")[0], etcd: `${text.split(" ")[1]}-0` });
const minors = Array.from({ length: MINORS.newest - MINORS.oldest + 1 }, (_, i) => `1.${MINORS.oldest + i}.0`);

async function along(first, ...stops) {
  const file = await fileOf([1]);
  return said(guardUpgradePath(file, { cluster: file.cluster, ...first }, stops));
}

describe("etcd's upgrade path", () => {
  test.each([
    ["1.34.10 3.5.16", "1.34.9 3.5.16", /1.34.9, which is older/],
    ["1.33.4 3.5.21", "1.34.3 3.5.16", /runs etcd 3.5.21-0.*`versions: {etcd: 3.5.21}`/],
    ["1.33.4 3.5.26", "1.34.3 3.6.13", /cannot go straight .* Kubernetes 1.33.4 .*`versions: {etcd: 3.5.32}`/],
    ["1.33.4 3.5.16", "1.34.3 3.7.0", /`versions: {etcd: 3.5.32}`/],
    ["1.33.4 3.5.32", "1.34.3 3.7.0", /`versions: {etcd: 3.6.11}`/],
    ["1.36.1 3.6.8", "1.37.0 3.7.0", /`versions: {etcd: 3.6.11}`/],
    ["1.35.1 3.5.32", "1.36.0 3.5.32", /^Kubernetes 1.36.0 needs etcd 3.6/],
    ["1.33.4 3.5.32", "1.34.3 3.6.13", /^$/],
    ["1.34.9 3.6.4", "1.34.10 3.6.5", /^$/],
  ])("from %s to %s", async (from, to, expected) => {
    expect(await along(versions(from), versions(to))).toMatch(expected);
  });

  test("the hints lead from any release to the newest", async () => {
    for (const start of ["3.5.16", "3.5.26", "3.6.5", "3.6.8"]) {
      let running = versions(`1.35.0 ${start}`);
      const goal = versions("1.35.0 3.7.0");
      for (let hops = 0; await along(running, goal); hops++) {
        const stop = versions(`1.35.0 ${/\{etcd: (.*?)\}/.exec(await along(running, goal))[1]}`);
        expect([hops < 2, await along(running, stop)]).toEqual([true, ""]);
        running = stop;
      }
    }
  });

  test("an upgrade that a member has made is finished, and the oldest member decides whether one begins", async () => {
    const file = await fileOf([1]);
    const record = { cluster: file.cluster, ...versions("1.36.1 3.6.8"), upgrade: { kubernetes: "1.37.0" } };
    const to = versions("1.37.0 3.7.0");
    expect(guardUpgradePath(file, record, [to])).toEqual([]);
    expect(guardVersions(file, record, to, to)).toEqual([]);
    expect(said(guardVersions(file, record, versions("1.36.1 3.6.13"), to))).toMatch(/straight from 3.6.8-0/);
  });
});

test("the table of releases leads through every minor version with no stop, and nothing in it gets older", async () => {
  const [first, ...rest] = minors.map((kubernetes) => ({ kubernetes, ...releaseOf(kubernetes).versions }));
  expect(await along(first, ...rest)).toBe("");
  for (const [i, later] of rest.entries()) {
    const older = Object.keys(later).filter((key) => compareVersions(later[key], (rest[i - 1] ?? first)[key]) < 0);
    expect(older).toEqual([]);
  }
});

test.each([
  ["1.34.3", "2026-10-27T23:59Z", /^$/],
  ["1.34.3", "2026-10-28", /^Kubernetes 1.34 reached its end of support on 2026-10-27.*move to 1.35 or later/],
  ["1.29.4", "2027-03-01", /on 2025-02-28.*move to 1.36 or later/],
  ["1.36.5", "2027-03-01", /^$/],
  ["1.36.5", "2099-01-01", /install a newer garboard/],
])("the support of %s on %s", (kubernetes, day, expected) => {
  expect(said(adviseOnSupport(kubernetes, Date.parse(day)))).toMatch(expected);
});

test.each([
  ["2026-12-01", "1.36"],
  ["2027-06-29", "1.37"],
])("on %s, the version that is proposed is %s, which is supported", (day, version) => {
  expect(proposedVersion("upstream", Date.parse(day))).toBe(version);
  expect(adviseOnSupport(version, Date.parse(day))).toEqual([]);
});

describe("a blank host's own containerd", () => {
  const image = imageOf();
  image.variants[0].components = [{ name: "containerd", version: "2.0.14" }];
  const join = async (version, spec) =>
    planFor(await fileOf([1], [], spec), { image, hosts: { 1: { runtime: { version, notes: [] } } } });

  test("is not replaced by an earlier minor version, unless the file says so", async () => {
    expect(said(await problemsOf(join("v2.2.1")))).toMatch(
      /its containerd 2.2.1 would be replaced by the image's older 2.0.14: .*{containerd: 2.2.1}.*leftovers/,
    );
    const { warnings } = await join("v2.2.1", { preflight: { ignore: ["leftovers"] } });
    expect(said(warnings)).toContain("its containerd 2.2.1 would be replaced");
  });

  test.each([
    ["2.0.15", true],
    ["2.0.14", false],
    ["1.7.28-0ubuntu1", false],
    ["", false],
  ])("of version %j is replaced; with a warning: %s", async (version, warns) => {
    expect(said((await join(version)).warnings).includes("would be replaced")).toBe(warns);
  });
});

test("a plan names the releases of containerd, runc and CoreDNS that it changes", async () => {
  const image = imageOf("1.34.3", {
    cluster: { dns: { imageTag: "v1.14.7" }, etcd: { local: { imageTag: "3.5.16-0" } } },
  });
  image.variants[0].components = [
    { name: "containerd", version: "2.3.7" },
    { name: "runc", version: "1.4.4" },
  ];
  const world = await runningCluster();
  const runs = (n, containerd, runc) => {
    const nodeInfo = { kubeletVersion: "v1.34.3", containerRuntimeVersion: `containerd://${containerd}` };
    world.api.nodes[n - 1] = { ...world.api.nodes[n - 1], status: { ...world.api.nodes[n - 1].status, nodeInfo } };
    world.hosts[n].installation.versions = { runc };
  };
  runs(4, "1.7.24~ds1", "1.1.15+ds1");
  runs(5, "2.3.7", "1.4.1");
  const api = { ...world.api, dnsImage: "r.test/coredns:v1.8.4", systemObjects: { coredns: "earlier" } };
  const { changes } = await planFor(await fileOf([1, 2, 3], [4, 5]), { ...world, api, image });
  const moves = (name) => changes.find(({ subject }) => subject === name).reasons.filter((one) => /\d to \d/.test(one));
  expect(["h4", "h5", "cluster"].map(moves)).toEqual([
    ["containerd 1.7.24 to 2.3.7", "runc 1.1.15 to 1.4.4"],
    ["runc 1.4.1 to 1.4.4"],
    ["CoreDNS 1.8.4 to 1.14.7"],
  ]);
});

describe("an image that is older than what runs", () => {
  const IMAGE = imageOf("1.34.3", {
    cluster: { dns: { imageTag: "v1.8.4" }, etcd: { local: { imageTag: "3.5.16-0" } } },
  });
  IMAGE.variants[0].components = [{ name: "containerd", version: "1.7.24~ds1-6+deb13u1" }];

  /** Every host has another containerd layer than the image, and h4 runs this release. */
  async function plan({ containerd = "1.7.24", kubelet = "v1.34.3", dnsImage, layer = "old" }, spec, ...documents) {
    const world = await runningCluster();
    const nodeInfo = { kubeletVersion: kubelet, containerRuntimeVersion: `containerd://${containerd}` };
    world.api.nodes[3] = { ...world.api.nodes[3], status: { ...world.api.nodes[3].status, nodeInfo } };
    world.hosts[4].installation.layers.containerd = layer;
    const file = await fileOf([1, 2, 3], [4, 5], spec, ...documents);
    return planFor(file, { ...world, api: { ...world.api, dnsImage }, image: IMAGE });
  }
  const named = (versions) => ({ source: "upstream", versions });

  test.each([
    [{ containerd: "2.2.1" }, {}, /containerd 1.7.24 would replace a newer one on h4 \(2.2.1\).*{containerd: 2.2.1}/],
    [{ containerd: "1.7.27-0ubuntu1" }, {}, /h4 \(1.7.27\)/],
    [{ containerd: "2.2.1" }, named({ containerd: "1.7.24" }), /h4 \(2.2.1\)/],
    [
      { dnsImage: "r.test:5000/coredns:v1.12.1" },
      {},
      /CoreDNS 1.8.4 would replace the newer 1.12.1.*imageTag: v1.12.1/,
    ],
    [{ dnsImage: `r.test/coredns:v1.11.3@sha256:${"0".repeat(64)}` }, {}, /the newer 1.11.3/],
  ])("is refused: %j, %j", async (running, spec, expected) => {
    expect(said(await problemsOf(plan(running, spec)))).toMatch(expected);
  });

  test.each([
    ["the same releases", { dnsImage: "r.test/coredns:v1.8.4" }],
    ["a patch of containerd that the file names", { containerd: "1.7.27" }, named({ containerd: "1.7.24" })],
    ["a CoreDNS that the file names", { dnsImage: "r.test/coredns:v1.12.1" }, named({ coredns: "1.8.4" })],
    ["a node that missed a restore", { containerd: "2.3.7", kubelet: "v1.35.1" }],
  ])("is no obstacle with %s", async (_, running, spec) => {
    expect(ids(await plan(running, spec))).toEqual(expect.arrayContaining(["h4/copy/containerd", "cluster/coredns"]));
  });

  test("does not matter to a node whose containerd stays", async () => {
    const planned = await plan({ containerd: "2.2.1", layer: "sha256:containerd-1.34.3" });
    expect(ids(planned)).not.toContain("h4/copy/containerd");
  });
});
