import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { stampsOf } from "../../src/cluster/plan/enrolled.ts";
import { adoptionStamp } from "../../src/cluster/plan/stamps.ts";
import { podsOf } from "../../src/kube/crashes.ts";
import { LOGIND_DROP_IN } from "../../src/node/graceful-shutdown.ts";
import { newRecord } from "../../src/state/state.ts";
import { archiveOf, planOnMachine } from "../support/bundle-archive.js";
import { problemsOf, scratch } from "../support/files.js";
import { filesSent } from "../support/sent-files.js";
import { settle } from "../support/settled.js";
import { blankFacts, bundleFor, fileOf, ids, imageOf, keys, planFor, recordOf } from "../support/world.js";

const GIB = 2 ** 30;
const CONFIG = "/etc/kubernetes/bootstrap";
const RESERVATIONS = `${CONFIG}/patches/kubeletconfiguration-default-reservations+merge.yaml`;
const SHUTDOWN = `${CONFIG}/patches/kubeletconfiguration-default-shutdown+merge.yaml`;
const SYSCTLS = "/etc/sysctl.d/99-zz-garboard.conf";
const NEW = { defaults: 1, kubeProxySizesConntrack: true };
const kubeProxy = (settings) => ({
  apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
  kind: "KubeProxyConfiguration",
  ...settings,
});

/** The files of a new cluster's control plane (0) or worker (1), whose host has these settings. */
async function filesOf(group, profile = {}, settings = {}) {
  const file = await fileOf(...[1, 2].map((n) => [{ address: `10.0.0.${n}`, ...settings }]));
  return bundleFor(file, group, { profile, status: { defaults: 1 } });
}

const patchIn = (files, path) => files[path] && parse(files[path].content);
const reserved = async (...host) => patchIn(await filesOf(...host), RESERVATIONS);

describe("reservations", () => {
  test.each([
    ["the smallest worker", 1, { memory: 0.85 * GIB, cpus: 1 }, "60m 256Mi 1024 100Mi 4096"],
    ["the smallest control plane", 0, { memory: 1.65 * GIB, cpus: 2 }, "100m 384Mi 1792 100Mi 7168"],
    ["a worker of 4 GiB", 1, { memory: 3.8 * GIB, cpus: 2 }, "80m 576Mi 4096 100Mi 16384"],
    ["a control plane of 4 GiB", 0, { memory: 3.8 * GIB, cpus: 2 }, "100m 704Mi 4096 100Mi 16384"],
    ["a worker of 16 GiB", 1, { memory: 15.6 * GIB, cpus: 8 }, "140m 1280Mi 8192 300Mi 32768"],
    ["a worker of 256 GiB", 1, { memory: 251 * GIB, cpus: 64 }, "420m 4192Mi 8192 500Mi 32768"],
    ["a container on that", 1, { memory: 251 * GIB, cpus: 64, container: true }, "80m 352Mi 2048 100Mi 8192"],
  ])("of %s", async (_, group, profile, amounts) => {
    const { systemReserved, evictionHard, podPidsLimit } = await reserved(group, profile);
    const { cpu, memory, pid } = systemReserved;
    expect([cpu, memory, pid, evictionHard["memory.available"], podPidsLimit].join(" ")).toBe(amounts);
    expect(Object.keys(evictionHard).sort().join(" ")).toBe(
      "imagefs.available imagefs.inodesFree memory.available nodefs.available nodefs.inodesFree",
    );
  });

  test("leave every control plane that preflight admits 1.1 GiB for its own pods", async () => {
    for (let mebibytes = 1690; mebibytes < 2600; mebibytes += 37) {
      const { systemReserved } = await reserved(0, { memory: mebibytes * 2 ** 20, cpus: 2 });
      expect(mebibytes - Number.parseInt(systemReserved.memory, 10)).toBeGreaterThan(1152 + 100);
    }
  });

  test("count no huge pages, whoever reserves them, and ignore a kernel that keeps a little more", async () => {
    const small = await reserved(1, { memory: 3.9 * GIB });
    const memory = 63.9 * GIB;
    expect(await reserved(1, { memory }, { hugePages: { "1Gi": 60 } })).toEqual(small);
    expect(await reserved(1, { memory }, { sysctls: { "vm.nr_hugepages": 60 * 512 } })).toEqual(small);
    expect(await reserved(1, { memory, hostHugePages: 60 * GIB })).toEqual(small);
    expect(await reserved(1, { memory: 3.88 * GIB })).toEqual(small);
  });

  const STATIC_MEMORY = {
    memoryManagerPolicy: "Static",
    reservedMemory: [{ numaNode: 0, limits: { memory: "100Mi" } }],
  };
  const flags = (written) => ({ overrides: { kubelet: { flags: written } } });
  test.each([
    [{ kubelet: { kubeReserved: { memory: "1Gi" } } }, "cpu pid"],
    [{ kubelet: { systemReserved: { cpu: 0, pid: 0 } } }, "memory"],
    [{ kubelet: { cpuManagerPolicy: "static", reservedSystemCPUs: "0" } }, "memory pid"],
    [{ kubelet: STATIC_MEMORY }, "cpu pid"],
    [{ kubelet: { enforceNodeAllocatable: ["pods", "system-reserved"], systemReservedCgroup: "/system.slice" } }, ""],
    [flags({ "kube-reserved": "cpu=1" }), "memory pid"],
    [flags({ "system-reserved": "cpu=1" }), ""],
    [{ files: [{ path: "/etc/default/kubelet", content: "KUBELET_EXTRA_ARGS=--kube-reserved=memory=1Gi" }] }, ""],
    [{ files: [{ path: "/etc/motd", content: "kubeReserved" }] }, "cpu memory pid"],
  ])("give way to %j", async (settings, left) => {
    expect(Object.keys((await reserved(1, {}, settings)).systemReserved ?? {}).join(" ")).toBe(left);
  });

  test("a threshold of the user's turns no other off, and the memory manager's sum stays as they worked it out", async () => {
    const thresholds = async (kubelet) => (await reserved(1, { memory: 64 * GIB }, { kubelet })).evictionHard;
    const own = await thresholds({ evictionHard: { "nodefs.available": "2%" } });
    expect(own).toMatchObject({ "memory.available": "500Mi", "imagefs.available": "15%" });
    expect(own).not.toHaveProperty(["nodefs.available"]);
    expect(await thresholds({ evictionHard: {} })).toBeUndefined();
    expect(await thresholds(STATIC_MEMORY)).toMatchObject({ "memory.available": "100Mi" });
    expect(await thresholds({ ...STATIC_MEMORY, evictionHard: { "nodefs.available": "2%" } })).not.toHaveProperty([
      "memory.available",
    ]);
    expect(await reserved(1, {}, { kubelet: { podPidsLimit: -1 } })).not.toHaveProperty("podPidsLimit");
  });
});

test.each([
  [{}, { shutdownGracePeriod: "45s", shutdownGracePeriodCriticalPods: "15s" }, 45],
  [{ shutdownGracePeriod: "2m30s" }, undefined, 150],
  [{ shutdownGracePeriodCriticalPods: "1m" }, { shutdownGracePeriod: "90s" }, 90],
  [
    { shutdownGracePeriodByPodPriority: [60, 20].map((n) => ({ priority: n, shutdownGracePeriodSeconds: n })) },
    undefined,
    80,
  ],
  [{ shutdownGracePeriod: "0s" }, undefined, undefined],
  [{ featureGates: { GracefulNodeShutdown: false } }, undefined, undefined],
])("with %j, logind waits as long as the kubelet's shutdown takes", async (kubelet, added, seconds) => {
  const files = await filesOf(1, {}, { kubelet });
  expect(patchIn(files, SHUTDOWN)).toEqual(added);
  expect(files[LOGIND_DROP_IN]?.content).toBe(seconds && `[Login]\nInhibitDelayMaxSec=${seconds}\n`);
});

describe("a cluster's defaults", () => {
  const documents = (spec = {}, workers = ["10.0.0.2"]) => {
    const groups = [
      { name: "control", role: "control-plane", hosts: ["10.0.0.1"] },
      { name: "workers", role: "worker", hosts: workers },
    ];
    const head = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" } };
    return [{ ...head, spec: { kubernetes: "1.34.3", groups, ...spec } }];
  };
  const reasonsOf = ({ changes }, name) => changes.find(({ subject }) => subject === name).reasons;

  test("are the newest for a new cluster, unless its file says otherwise", async () => {
    const statusOf = async (spec) => {
      const file = await fileOf([1], [2], spec);
      return (await recordOf(await planFor(file, { record: newRecord(file.cluster, "1.34.3", "3.5.16-0") }))).status;
    };
    expect(await statusOf({})).toMatchObject(NEW);
    expect(await statusOf({ defaults: 0 })).not.toHaveProperty("defaults");
    expect(await problemsOf(fileOf([1], [], { defaults: 99 }))).toMatchObject([{ at: { line: expect.any(Number) } }]);
  });

  test("reach an older cluster only when asked for, by a plan that shows them and drains", async () => {
    const old = await settle(scratch(), documents());
    expect((await old.plan(documents())).changes).toEqual([]);
    const joining = await old.plan(documents({}, ["10.0.0.2", "10.0.0.3"]));
    expect(Object.keys(await filesSent(joining, "h3"))).not.toContain(RESERVATIONS);

    const plan = await old.plan(documents({ defaults: 1 }));
    expect(reasonsOf(plan, "cluster")).toContain("defaults 0 to 1: reserve memory, CPU and process ids for the system");
    expect(reasonsOf(plan, "h2")).toContain("reserve for the system: cpu 120m, memory 928Mi, pid 7680");
    expect(ids(plan)).toEqual(expect.arrayContaining(["h1/drain", "h2/drain"]));
    expect((await recordOf(plan)).status).toEqual({ defaults: 1 });
  });

  test("stay when the line goes, and go with a lower number", async () => {
    const moved = await settle(scratch(), documents({ defaults: 1 }));
    expect(ids(await moved.plan(documents()))).toEqual(["cluster/record"]);
    const back = await moved.plan(documents({ defaults: 0 }));
    expect(reasonsOf(back, "h2")).toContain(`remove ${RESERVATIONS}`);
    expect((await recordOf(back)).status).toEqual({});
  });

  test("take an adopted node over, and reach an enrolled one through a new bundle", async () => {
    const [file, [variant]] = [await fileOf([1], [2]), imageOf().variants];
    const [, group] = file.cluster.spec.groups;
    const stamps = (status) => {
      const input = { cluster: file.cluster, status, keys, content: { files: new Map() }, controlPlanes: [] };
      const adopted = adoptionStamp({ ...input, variant, node: group, settings: group });
      return [adopted, stampsOf({ ...input, group, variants: [variant] })["garboard/settings"]];
    };
    expect(new Set([...stamps({}), ...stamps({ defaults: 1 })]).size).toBe(4);
    const enrolled = await planOnMachine(archiveOf(file, 1, { status: NEW }), blankFacts("10.0.0.9"));
    expect(Object.keys(await filesSent(enrolled, "h9"))).toEqual(expect.arrayContaining([RESERVATIONS, SHUTDOWN]));
  });

  describe("the conntrack table", () => {
    const sizers = async (plan) => {
      const files = await filesSent(plan, "h1");
      return [/maxPerCore: 0/.test(files[`${CONFIG}/kubeadm.yaml`]), /conntrack_max = (\d+)/.exec(files[SYSCTLS])?.[1]];
    };
    const created = async (file, hosts) =>
      planFor(file, { hosts, record: newRecord(file.cluster, "1.34.3", "3.5.16-0") });

    test("is kube-proxy's on real machines, and each node's beside a container host or a size in sysctls", async () => {
      expect(await sizers(await created(await fileOf([1], [2])))).toEqual([false, undefined]);
      expect(await sizers(await created(await fileOf([1], [2]), { 2: { container: true } }))).toEqual([true, "131072"]);
      const sysctls = { "net.netfilter.nf_conntrack_max": "999999" };
      expect(await sizers(await created(await fileOf([1], [{ address: "10.0.0.2", sysctls }])))).toEqual([
        true,
        "131072",
      ]);
    });

    test("gets the same size from a node as from a kube-proxy that was given one", async () => {
      const file = await fileOf([1], [], {}, kubeProxy({ conntrack: { maxPerCore: 100_000 } }));
      expect(bundleFor(file, 0)[SYSCTLS].content).toContain("nf_conntrack_max = 400000");
    });

    test("passes to the nodes when a container host joins, which a machine that enrols cannot bring about", async () => {
      const real = await settle(scratch(), documents(), undefined, NEW);
      const facts = blankFacts("10.0.0.3", { container: true });
      real.facts["10.0.0.3"] = facts;
      const plan = await real.plan(documents({}, ["10.0.0.2", "10.0.0.3"]));
      expect(await sizers(plan)).toEqual([true, "131072"]);
      expect(ids(plan)).toContain("cluster/kube-proxy");
      expect((await recordOf(plan)).status).toEqual({ defaults: 1 });

      const [problem] = await problemsOf(planOnMachine(archiveOf(await fileOf([1], [2]), 1, { status: NEW }), facts));
      expect(problem.hint).toContain("maxPerCore: 0");
    });
  });
});

test("a pod that a shutdown has left behind is no crash of its Deployment, though a Job's counts", async () => {
  const failed = (kind) => ({ metadata: { ownerReferences: [{ kind }] }, status: { phase: "Failed" } });
  const api = { list: async () => [failed("ReplicaSet"), failed("Job")] };
  const of = (apiVersion, kind) =>
    podsOf(api, { apiVersion, kind, metadata: {}, spec: { selector: { matchLabels: { a: "b" } } } });
  expect([await of("apps/v1", "Deployment"), await of("batch/v1", "Job")]).toEqual([[], [failed("Job")]]);
});
