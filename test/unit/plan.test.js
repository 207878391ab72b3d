import { describe, expect, test } from "vitest";
import { guardFile } from "../../src/cluster/checks/guards.ts";
import { Graph } from "../../src/cluster/plan/graph.ts";
import { nodeUpdate } from "../../src/cluster/steps/node.ts";
import {
  behind,
  blankFacts,
  DOWN,
  fileOf,
  ids,
  planFor,
  recordOf,
  refusals,
  runningCluster,
} from "../support/world.js";

describe("a new cluster", () => {
  test("the state is written before any host is touched, and no control plane waits for another to start", async () => {
    const plan = await planFor(await fileOf([1, 2, 3], [4]));
    for (const id of ids(plan).slice(1)) expect(behind(plan, id)).toContain("cluster/record");
    for (const name of ["h1", "h2", "h3"]) {
      expect(behind(plan, `${name}/controllers`).filter((id) => !id.startsWith(name))).toEqual(["cluster/record"]);
      expect(behind(plan, `${name}/etcd`)).toContain(`${name}/seed-etcd`);
    }
    const gates = plan.steps
      .filter(({ enough }) => enough)
      .map(({ id, enough, needs }) => `${id}: ${enough} of ${needs.length}`);
    expect(gates).toEqual(["cluster/api: 1 of 3", "cluster/room: 2 of 4"]);
    expect(behind(plan, "h4/join")).toContain("h4/proxy");
  });

  test("a hostname in capitals gives a node in lower case", async () => {
    const { changes } = await planFor(await fileOf([1]), { hosts: { 1: { hostname: "Node-A1" } } });
    expect(changes[0]).toMatchObject({
      subject: "node-a1",
      reasons: [expect.stringMatching(/join/), "change its hostname from Node-A1"],
    });
  });

  test("the file's address is the node's, even off the default route; behind NAT, the one that SSH reached is", async () => {
    const addresses = ["192.168.0.9", "10.0.0.1"].map((address, i) => ({
      address,
      device: `eth${i}`,
      onDefaultRoute: i === 0,
    }));
    const plan = await planFor(await fileOf([1], [2]), {
      hosts: { 1: { addresses }, 2: { reachedAt: "172.16.0.2", addresses: [addresses[0], { address: "172.16.0.2" }] } },
    });
    expect((await recordOf(plan)).hosts.map(({ nodeAddress }) => nodeAddress)).toEqual(["10.0.0.1", "172.16.0.2"]);
  });

  test.each([
    [{ os: { id: "alpine", like: [], name: "Alpine" } }, /it runs Alpine/],
    [{ os: { id: "rocky", like: ["rhel"], version: "7.9", name: "Rocky 7.9" } }, /too old/],
    [{ architecture: "arm64" }, /it is arm64, and the image is for amd64/],
    [{ cpus: 1 }, /1 CPU/],
    [{ memory: 1e9 }, /1.0 GB of memory/],
    [{ mounts: { lib: { free: 1e9, options: [] } } }, /\/var\/lib has 1.0 GB free/],
    [{ mounts: { opt: { free: 1e10, options: ["noexec"] } } }, /\/opt is mounted noexec/],
    [{ clockSkew: -600 }, /10m behind/],
    [{ selinux: "enforcing" }, /SELinux/],
    [{ systemd: false }, /systemd/],
    [{ missingPrograms: ["tar"] }, /lacks tar/],
    [{ missingFeatures: ["vxlan"] }, /kernel lacks vxlan/],
    [{ cgroup: { version: 2, controllers: ["cpu", "cpuset", "pids"] } }, /controllers memory/],
    [{ listening: { tcp: [6443], udp: [8472] } }, /6443, 8472\/udp/],
    [{ activeUnits: ["docker"] }, /runs docker/],
    [{ foreignContainers: true }, /running containers/],
    [{ traces: ["/etc/rancher/k3s"] }, /cluster already/],
    [{ hostname: "localhost.localdomain" }, /cannot be a node's name/],
    [{ installation: { clusterId: "x", clusterName: "other" } }, /belongs to the cluster other/],
    [DOWN, /cannot connect/],
  ])("a host with %j is refused", async (facts, expected) => {
    expect(await refusals(planFor(await fileOf([1]), { hosts: { 1: facts } }))).toEqual([
      expect.stringMatching(expected),
    ]);
  });

  test("an ignored check and a clock one minute out are warnings", async () => {
    const file = await fileOf([1], [], { preflight: { ignore: ["cpu"] } });
    const { warnings } = await planFor(file, { hosts: { 1: { cpus: 1, clockSkew: 60 } } });
    expect(warnings).toMatchObject([
      { message: expect.stringMatching(/1m ahead/) },
      { message: expect.stringMatching(/1 CPU/) },
    ]);
  });
});

describe("a running cluster", () => {
  test("an unreachable host is left alone, and stays in the state", async () => {
    const world = await runningCluster();
    const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), { ...world, hosts: { ...world.hosts, 4: DOWN } });
    expect(plan.unreachable).toEqual(["h4"]);
    expect(ids(plan).filter((id) => id.startsWith("h4") || id === "cluster/record")).toEqual([]);
  });

  test("a host that is down while its port changes in the file is not removed", async () => {
    const world = await runningCluster();
    const plan = await planFor(await fileOf([1, 2, 3], [4, "10.0.0.5:2222"]), {
      ...world,
      hosts: { ...world.hosts, 5: DOWN },
    });
    expect(plan.changes.filter(({ action }) => action === "remove")).toEqual([]);
  });

  test("nodes that restart do so one at a time, control planes first", async () => {
    const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), await runningCluster());
    expect(behind(plan, "h2/files")).toContain("h1/control-plane");
    expect(behind(plan, "h4/files")).toContain("h3/ready");
    expect(behind(plan, "h5/files")).toContain("h4/ready");
    expect(behind(plan, "cluster/config")).toContain("h3/control-plane");
  });

  test("no control plane restarts while another is down", async () => {
    const world = await runningCluster();
    const plan = planFor(await fileOf([1, 2, 3], [4, 5]), { ...world, hosts: { ...world.hosts, 1: DOWN } });
    expect(await refusals(plan)).toEqual([expect.stringMatching(/cannot be updated while h1 is unreachable/)]);
  });

  test("a worker is drained, reset and forgotten, in that order; a dead one is not reset", async () => {
    const world = await runningCluster();
    const others = { h4: { facts: blankFacts("10.0.0.4", world.member(4)) }, h5: DOWN };
    const plan = await planFor(await fileOf([1, 2, 3]), { ...world, others });
    const kinds = (name) =>
      ids(plan)
        .filter((id) => id.startsWith(name))
        .map((id) => id.slice(3));
    expect(kinds("h4")).toEqual(["drain", "mark-leaving", "endpoints", "reset", "delete-node", "forget"]);
    expect(kinds("h5")).toEqual(["drain", "mark-leaving", "block", "delete-node", "forget"]);
    expect(behind(plan, "h4/reset")).toContain("h4/drain");
  });

  test("a node that garboard did not add is never removed, and its name and machine id are taken", async () => {
    const world = await runningCluster();
    world.api.nodes = [
      ...world.api.nodes,
      { metadata: { name: "h6" }, status: { nodeInfo: { machineID: "id-10.0.0.7" } } },
    ];
    expect(ids(await planFor(await fileOf([1, 2, 3], [4, 5]), world)).join()).not.toContain("h6");
    expect(await refusals(planFor(await fileOf([1, 2, 3], [4, 5, 6, 7]), world))).toEqual([
      "the cluster's node h6, 10.0.0.6 have the same name: h6",
      "the cluster's node h6, 10.0.0.7 have the same machine id: id-10.0.0.7",
    ]);
  });

  test.each([
    [[1, 2, 3, 4], [5], {}, /its role is worker, and cannot become control-plane/],
    [[1, 2, 3, 9], [4, 5], { 1: DOWN }, /h9 .* cannot join etcd while h1 is unreachable/],
    [[1, 2], [4, 5], { 1: DOWN }, /h3 .* cannot be removed while h1 is unreachable/],
    [[1, 2, 3], [4, { address: "10.0.0.5", name: "db" }], {}, /its name is h5, and cannot become db/],
  ])("control planes %j with workers %j are refused", async (control, workers, changes, expected) => {
    const world = await runningCluster();
    const plan = planFor(await fileOf(control, workers), {
      ...world,
      hosts: { ...world.hosts, ...changes },
      others: { h3: { facts: blankFacts("10.0.0.3", world.member(3)) } },
    });
    expect(await refusals(plan)).toContainEqual(expect.stringMatching(expected));
  });

  test("a new host's address inside the pod range is only a warning", async () => {
    const world = await runningCluster();
    const hosts = { ...world.hosts, 6: { addresses: [{ address: "10.0.0.6" }, { address: "10.244.9.1" }] } };
    const { warnings } = await planFor(await fileOf([1, 2, 3], [4, 5, 6]), { ...world, hosts });
    expect(warnings[0].message).toContain("10.244.9.1 overlaps the pod range");
  });

  test("ranges and ports are fixed", async () => {
    const file = await fileOf([1], [], { network: { pods: "10.1.0.0/16" }, api: { port: 443 } });
    const problems = guardFile(file, (await runningCluster()).record, "1.34.3");
    expect(problems).toMatchObject([
      { message: expect.stringMatching(/network.pods/), hint: expect.stringMatching(/10.244.0.0/) },
      { message: expect.stringMatching(/api.port/) },
    ]);
  });
});

test("only garboard's own labels and taints are ever taken off a Node", () => {
  const settings = { labels: { keep: "1" }, taints: [{ key: "db", value: "new", effect: "NoSchedule" }] };
  const theirs = { key: "theirs", effect: "NoExecute" };
  const { patch, reasons } = nodeUpdate(
    { role: "worker", settings },
    {
      metadata: {
        labels: { keep: "1", old: "1", theirs: "1" },
        annotations: { "garboard/labels": "keep,old", "garboard/taints": "gone:NoSchedule" },
      },
      spec: {
        taints: [theirs, { key: "gone", effect: "NoSchedule" }, { key: "db", value: "old", effect: "NoSchedule" }],
      },
      status: {},
    },
  );
  expect(reasons).toEqual([
    "label - old",
    "taint + db=new:NoSchedule",
    "taint - gone:NoSchedule",
    "taint - db=old:NoSchedule",
  ]);
  expect(patch.metadata.labels).toEqual({ keep: "1", old: null });
  expect(patch.spec.taints).toEqual([theirs, ...settings.taints]);
});

test("a step can be put behind the 150,000 of a plan for 5,000 hosts", () => {
  const steps = Array.from({ length: 150_001 }, (_, i) => ({ id: `${i}`, needs: [] }));
  const graph = new Graph();
  graph.add(steps);
  graph.hold(steps[0]).until(steps.slice(1));
  expect(graph.all()[0].needs).toHaveLength(150_000);
});
