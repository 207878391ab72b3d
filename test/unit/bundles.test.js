import { describe, expect, test } from "vitest";
import { lackingTrust, stampsOf } from "../../src/cluster/plan/enrolled.ts";
import { ownLabels } from "../../src/cluster/steps/node.ts";
import { ENROLLED } from "../../src/node/kubelet.ts";
import { sha256 } from "../../src/os/files.ts";
import { fileOf, ids, imageOf, keys, planFor, refusals, runningCluster } from "../support/world.js";

const inputFor = ({ cluster }, group, image = imageOf()) => ({
  ...{
    cluster,
    keys,
    status: {},
    clusterId: "00000000-0000-0000-0000-000000000000",
    content: { files: new Map() },
    variants: image.variants,
  },
  group: cluster.spec.groups[group],
  controlPlanes: [{ name: "h1", role: "control-plane", nodeAddress: cluster.spec.groups[0].hosts[0].address }],
});

test("a worker sets only the labels that a kubelet may", async () => {
  const allowed = {
    disk: "ssd",
    "example.com/a": "b",
    "node.kubernetes.io/pool": "a",
    "topology.kubernetes.io/zone": "z",
  };
  const labels = {
    ...allowed,
    "node-role.kubernetes.io/edge": "",
    "node-restriction.kubernetes.io/pci": "yes",
    "k8s.io/x": "y",
  };
  expect(ownLabels({ name: "w", role: "worker", labels, taints: [] }).metadata.labels).toEqual({
    ...allowed,
    [ENROLLED]: "w",
  });
});

describe("planning around enrolled nodes", () => {
  const enrolled = (name, group, version, annotations) => ({
    metadata: {
      name,
      annotations,
      labels: { [ENROLLED]: group, ...(group === "control" && { "node-role.kubernetes.io/control-plane": "" }) },
    },
    spec: {},
    status: { conditions: [], nodeInfo: { kubeletVersion: `v${version}` } },
  });
  const said = ({ warnings }) => warnings.map(({ message }) => message);

  test("one that is current is left alone, and is named once its group's settings change", async () => {
    const world = await runningCluster();
    const file = await fileOf([1, 2, 3], [4, 5]);
    world.api.nodes.push(enrolled("far", "workers", "1.34.3", stampsOf(inputFor(file, 1))));
    const plan = await planFor(file, world);
    expect([said(plan), ids(plan).filter((id) => id.startsWith("far/"))]).toEqual([[], []]);
    const kubelet = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", maxPods: 50 };
    expect(said(await planFor(await fileOf([1, 2, 3], [4, 5], {}, kubelet), world))).toEqual([
      "a new bundle is needed on far: settings or CAs have changed",
    ]);
  });

  test("a worker needs no new bundle for labels, taints or the API server's settings", async () => {
    const stamps = async (workers, spec) => {
      const groups = [
        { name: "control", role: "control-plane", hosts: ["10.0.0.1"] },
        { name: "workers", role: "worker", hosts: [], ...workers },
      ];
      return stampsOf(inputFor(await fileOf([], [], { groups, ...spec }), 1));
    };
    const changed = { labels: { disk: "ssd" }, taints: ["a=b:NoSchedule"], hosts: ["10.0.0.2"] };
    expect(await stamps(changed, { api: { names: ["api.test"] } })).toEqual(await stamps());
    expect(await stamps({ sysctls: { "vm.swappiness": "1" } })).not.toEqual(await stamps());
  });

  test("one that an earlier release stamped is not said to have other settings, and still counts in a rotation", async () => {
    const world = await runningCluster();
    const trust = sha256(keys.ca.cert).slice(0, 16);
    const live = enrolled("far", "workers", "1.34.3", {
      "garboard/settings": "0123456789abcdef",
      "garboard/trust": trust,
    });
    world.api.nodes.push(live);
    expect(said(await planFor(await fileOf([1, 2, 3], [4, 5]), world))).toEqual([
      "a new bundle is needed on far: its last one was from an earlier release of garboard",
    ]);
    expect(lackingTrust([{ live }], keys)).toEqual([]);
  });

  test("a control plane's certificates are named 60 days before they end", async () => {
    const [world, file] = [await runningCluster(), await fileOf([1, 2, 3], [4, 5])];
    const annotations = {
      ...stampsOf(inputFor(file, 0)),
      "garboard/issued": String(Date.now() / 1000),
    };
    world.api.nodes.push(enrolled("far", "control", "1.34.3", annotations));
    const after = async (days) => said(await planFor(file, { ...world, now: Date.now() + days * 86_400_000 }));
    expect([await after(300), await after(310)]).toEqual([
      [],
      ["a new bundle is needed on far: its certificates end within 60 days"],
    ]);
  });

  test("no worker and no kube-proxy gets ahead of an enrolled control plane", async () => {
    const world = await runningCluster({ version: "1.33.4" });
    world.api.nodes.push(enrolled("far", "control", "1.33.4"));
    const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), world);
    expect(ids(plan).filter((id) => /^h[45]\/|kube-proxy$|cluster\/coredns$/.test(id) && !id.includes("copy"))).toEqual(
      [],
    );
    expect(ids(plan)).toContain("h1/control-plane");
    world.api.nodes.at(-1).status.nodeInfo.kubeletVersion = "v1.32.3";
    expect(await refusals(planFor(await fileOf([1, 2, 3], [4, 5]), world))).toEqual([
      expect.stringContaining("must run 1.33.4 before this upgrade"),
    ]);
  });

  test("etcd goes on to its next minor version only once an enrolled member has made the stop", async () => {
    const world = await runningCluster();
    world.record.etcd = "3.5.32-0";
    world.api.nodes.push(enrolled("far", "control", "1.34.3"));
    const image = imageOf("1.34.3", { cluster: { etcd: { local: { imageTag: "3.6.13-0" } } } });
    const planWith = async (tag) => {
      const pod = { metadata: { name: "etcd-far" }, spec: { containers: [{ image: `r.test:5000/etcd:${tag}` }] } };
      return planFor(await fileOf([1, 2, 3], [4, 5]), { ...world, image, api: { ...world.api, systemPods: [pod] } });
    };
    expect(await refusals(planWith("3.5.16-0"))).toEqual([expect.stringMatching(/on far: it must run etcd 3.5.32/)]);
    expect(ids(await planWith("3.5.32-0"))).toContain("h1/control-plane");
  });
});
