import { mkdir, readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseClusterFiles } from "../../dist/cluster-file/load.js";
import { KubeClient } from "../../dist/kube/client.js";
import { withCondition } from "../../dist/kube/webhooks.js";
import { createKeys } from "../../dist/pki/keys.js";
import { faultsOfRemovals } from "../../dist/rehearsal/apis.js";
import { Placement } from "../../dist/rehearsal/controller/placement.js";
import { blockingBudgets, exposedWebhooks } from "../../dist/rehearsal/drains.js";
import { eraseTwinsIn, makeTwinFolder } from "../../dist/rehearsal/folders.js";
import { templateOf, workloadOf } from "../../dist/rehearsal/pods.js";
import { asSubmitted } from "../../dist/rehearsal/prepare.js";
import { chooseHosts, memoryFor } from "../../dist/rehearsal/sample.js";
import { guardSigners } from "../../dist/rehearsal/signers.js";
import { forTwin, isKeptToMachines, STAND_IN, STAND_IN_IMAGE } from "../../dist/rehearsal/stand-ins.js";
import { keysForTwin, Twin } from "../../dist/rehearsal/twin.js";
import { clusterForTwin, prefixFor, statusForTwin } from "../../dist/rehearsal/twin-spec.js";
import { scratch } from "../support/files.js";

const NOW = Date.parse("2026-01-01T12:00:00Z");
const GIB = 2 ** 30;

function pod(name, { node = "w-1", ready = true, since = 10, app = "web", kind = "ReplicaSet", ...spec } = {}) {
  const lastTransitionTime = new Date(NOW - since * 1000).toISOString();
  const ownerReferences = [{ kind, name: `${app}-abc`, uid: app, controller: true }];
  return {
    metadata: { name, namespace: "shop", labels: { app, "pod-template-hash": "abc" }, ownerReferences },
    spec: { nodeName: node, containers: [{ name: "main", image: "shop/web:1" }], ...spec },
    status: { phase: "Running", conditions: [{ type: "Ready", status: ready ? "True" : "False", lastTransitionTime }] },
  };
}

describe("stand-ins", () => {
  const rules = (more) => ({
    ...{
      images: ["docker.io/library/nginx:1"],
      missingImages: [],
      repositories: ["docker.io/library/nginx"],
      inUse: [],
    },
    ...{ systemImages: { "kube-dns": "own/coredns:1" }, claims: {}, unready: [], failed: [], vital: [], ...more },
  });
  const running = (image, more) =>
    pod("a", { containers: [{ name: "main", image, imagePullPolicy: "Always" }], ...more });
  const claim = { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "data" } }] };
  const reasonOf = (given, more) => forTwin(given, rules(more)).metadata.annotations?.[STAND_IN];

  test.each([
    ["an image of the cluster image", running("nginx:1"), {}, undefined],
    ["another image", running("shop/web:1"), {}, "image"],
    [
      "an init container's image",
      running("nginx:1", { initContainers: [{ name: "i", image: "shop/init:1" }] }),
      {},
      "image",
    ],
    ["a new tag that the cluster image lacks", running("nginx:typo"), {}, undefined],
    ["such a tag that production runs", running("nginx:2"), { inUse: ["docker.io/library/nginx:2"] }, "image"],
    ["an image that its registry lacks", running("shop/web:1"), { missingImages: ["docker.io/shop/web:1"] }, undefined],
    ["a claim with data", running("nginx:1", claim), { claims: { "shop/data": [] } }, "volume"],
    ["a new claim", running("nginx:1", claim), {}, undefined],
    ["an NFS volume", running("nginx:1", { volumes: [{ name: "n", nfs: {} }] }), {}, "volume"],
    ["a workload that did not start", running("nginx:1"), { failed: ["Deployment shop/web"] }, "start"],
  ])("%s", (_, given, more, reason) => expect(reasonOf(given, more)).toBe(reason));

  test("one keeps what schedulers and budgets go by, loses all privileges, and is not changed again", () => {
    const container = {
      name: "main",
      image: "x",
      ports: [{ containerPort: 80 }, { containerPort: 53, protocol: "UDP" }],
      resources: { requests: { cpu: "8" } },
      securityContext: { privileged: true },
    };
    const volumes = [
      ...claim.volumes,
      { name: "root", hostPath: { path: "/" } },
      { name: "c", configMap: { name: "c" } },
    ];
    const given = pod("a", { containers: [container], volumes, tolerations: [{ key: "a" }] });
    const only = [{ matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: ["w-1"] }] }];
    const settings = rules({ claims: { "shop/data": only } });
    const { metadata, spec } = forTwin(given, settings);
    expect(metadata).toMatchObject(given.metadata);
    expect(spec).toMatchObject({ nodeName: "w-1", tolerations: [{ key: "a" }], volumes: [{ name: "c" }] });
    expect(spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms).toMatchObject(
      only,
    );
    expect(spec.containers[0]).toMatchObject({ image: STAND_IN_IMAGE, resources: container.resources });
    expect([spec.containers[0].command.slice(4), spec.containers[0].securityContext.privileged]).toEqual([
      ["80"],
      undefined,
    ]);
    expect(forTwin({ ...given, metadata, spec }, settings)).toEqual({ ...given, metadata, spec });
  });

  test("one whose pod was broken stays unready, and a real pod pulls nothing", () => {
    expect(forTwin(pod("a"), rules()).spec.containers[0].readinessProbe).toBeUndefined();
    expect(forTwin(pod("a"), rules({ unready: ["web"] })).spec.containers[0].readinessProbe).toBeDefined();
    const real = forTwin(running("nginx:1"), rules({ vital: [workloadOf(pod("a"))] }));
    expect(real.spec.containers[0].imagePullPolicy).toBe("IfNotPresent");
    expect(JSON.stringify(real.spec.affinity)).toContain("DoesNotExist");
    expect(forTwin(real, rules({ vital: [workloadOf(real)] }))).toEqual(real);
  });
});

test("the first pod of a new template runs on a machine, unless none has room for it", async () => {
  const pods = [];
  const placement = new Placement({ pods: { values: () => pods } });
  const rules = {
    images: [],
    missingImages: [],
    repositories: [],
    systemImages: {},
    claims: {},
    unready: [],
    failed: [],
    vital: [],
  };
  const given = pod("a", { node: "" });
  const isKept = (leftOut = ["w-9"]) => isKeptToMachines(placement.admit(given, rules, { isStarting: false, leftOut }));
  expect([isKept(), isKept([])]).toEqual([true, false]);
  pods.push({ metadata: given.metadata, template: templateOf(given), lacksMachine: true });
  expect(isKept()).toBe(false);
  await placement.release({ delete: async () => pods.pop() }, { isStarting: false });
  expect([pods, isKept()]).toEqual([[], false]);
});

test("a pod is made again without the label keys that its selectors have taken in", () => {
  const labelSelector = { matchExpressions: [{ key: "hash", operator: "In", values: ["abc"] }] };
  const spec = (more) => ({
    topologySpreadConstraints: [{ labelSelector, ...more }],
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ labelSelector, ...more }] } },
  });
  const stored = { ...spec({ matchLabelKeys: ["hash"], mismatchLabelKeys: ["other"] }), ephemeralContainers: [{}] };
  expect(asSubmitted(stored)).toEqual(spec({}));
});

describe("drains", () => {
  const budget = (desiredHealthy, expectedPods, name = "web") => ({
    metadata: { name, namespace: "shop" },
    spec: { selector: { matchLabels: { app: "web" } } },
    status: { desiredHealthy, expectedPods },
  });
  const blocked = (pods, budgets, drained = ["w-1"]) =>
    blockingBudgets({ pods, budgets }, new Set(drained), NOW).map(({ message }) => message);
  const other = (more) => pod("b", { node: "w-2", ...more });

  test("a budget blocks only if waiting would not help", () => {
    expect(blocked([pod("a"), other()], [budget(2, 2)])).toEqual([
      "the budget shop/web blocks the drain of w-1: it needs 2 ready pods, and has 2",
    ]);
    expect(blocked([pod("a"), other()], [budget(1, 2)])).toEqual([]);
    expect(blocked([pod("a"), other({ ready: false })], [budget(1, 2)])).toEqual([]);
    expect(blocked([pod("a"), other({ ready: false, since: 3600 })], [budget(1, 2)])).toHaveLength(1);
    expect(blocked([pod("a"), other()], [budget(2, 2)], ["w-3"])).toEqual([]);
    expect(blocked([pod("a", { kind: "DaemonSet" })], [budget(1, 1)])).toEqual([]);
    expect(blocked([pod("a"), other()], [budget(1, 2), budget(1, 2, "twice")])).toEqual([
      expect.stringContaining("both cover shop/a"),
    ]);
  });

  test("a webhook with one pod is a fault if it judges pods or nodes, and otherwise a warning", () => {
    const services = [{ metadata: { name: "web", namespace: "shop" }, spec: { selector: { app: "web" } } }];
    const judge = (resources, pods = [pod("a")], failurePolicy = "Fail") => {
      const webhook = {
        name: "a.example.com",
        failurePolicy,
        clientConfig: { service: services[0].metadata },
        rules: [{ apiGroups: ["*"], operations: ["*"], resources }],
      };
      const { faults, warnings } = exposedWebhooks({ pods, services, webhooks: [webhook] }, new Set(["w-1", "w-2"]));
      return [faults.length, warnings.length];
    };
    for (const resource of ["pods", "*", "*/*", "pods/*", "nodes/status", "leases"])
      expect(judge([resource])).toEqual([1, 0]);
    for (const resource of ["certificates", "pods/exec"]) expect(judge([resource])).toEqual([0, 1]);
    expect(judge(["pods"], [pod("a"), other()])).toEqual([0, 0]);
    expect(judge(["pods"], [pod("a")], "Ignore")).toEqual([0, 0]);
  });

  test("a webhook is turned off and on again beside its own conditions", () => {
    const webhook = { matchConditions: [{ name: "theirs", expression: "true" }] };
    expect(withCondition(webhook, "ours", "false").matchConditions).toHaveLength(2);
    expect(withCondition(withCondition(webhook, "ours", "false"), "ours", undefined)).toEqual(webhook);
  });
});

test("only an API that goes and is in use is a fault", () => {
  const kind = (apiVersion, name) => ({ apiVersion, kind: name });
  const before = {
    kinds: [kind("a/v1", "A"), kind("a/v1beta1", "A"), kind("b/v1alpha1", "B"), kind("c/v1beta1", "C")],
    unstable: new Map([
      ["b/B", ["B one"]],
      ["c/C", []],
    ]),
  };
  const uses = [
    { ...kind("a/v1beta1", "A"), user: "the add-on old" },
    { ...kind("a/v1", "A"), user: "the add-on new" },
  ];
  expect(faultsOfRemovals(before, { kinds: [kind("a/v1", "A")] }, uses)).toMatchObject([
    {
      message: "A in a/v1beta1 is gone after the change, and is used by the add-on old",
      hint: expect.stringContaining("a/v1"),
    },
    { message: expect.stringContaining("used by B one") },
  ]);
});

describe("the sample", () => {
  const host = fc.record({
    group: fc.constantFrom("a", "b", "c"),
    change: fc.constantFrom("stays", "stays", "leaves", "joins"),
    pods: fc.nat(110),
    isSpecial: fc.boolean(),
    isDown: fc.boolean(),
  });
  const PLANES = ["cp-1", "cp-2", "cp-3"].map((name) => ({
    name,
    group: "control",
    role: "control-plane",
    change: "stays",
    pods: 5,
  }));

  test("has every control plane, fits the memory, and with room has each kind of change in each group", () => {
    const property = fc.property(fc.array(host, { maxLength: 60 }), fc.integer({ min: 5, max: 40 }), (given, gib) => {
      const workers = given.map((one, i) => ({ ...one, name: `w-${i}`, role: "worker" }));
      const chosen = chooseHosts([...PLANES, ...workers], 3, { memory: gib * GIB, dataBytes: 1e6 });
      expect(chosen.slice(0, 3)).toEqual(PLANES);
      expect(memoryFor(chosen, 1e6)).toBeLessThanOrEqual(gib * GIB);
      const kinds = (hosts) => new Set(hosts.map(({ group, change }) => group + change));
      if (gib > 22) expect(kinds(chosen.slice(3))).toEqual(kinds(workers));
    });
    fc.assert(property, { seed: 20, numRuns: 100 });
  });

  test("is refused if the control planes alone do not fit", () => {
    expect(() => chooseHosts(PLANES, 3, { memory: GIB, dataBytes: 0 })).toThrow(/needs about .* of memory/);
  });
});

describe("what the twin does not get of production", () => {
  const clusterOf = async (spec) => {
    const groups = [{ name: "cp", role: "control-plane", hosts: ["192.0.2.11"] }];
    const text = JSON.stringify({
      apiVersion: "garboard/v1",
      kind: "Cluster",
      metadata: { name: "prod" },
      spec: { kubernetes: "1.34", groups, ...spec },
    });
    return (await parseClusterFiles([{ file: "cluster.yaml", text }], async () => true)).cluster;
  };

  test("its CA, its bucket, its endpoint and its logins", async () => {
    const s3 = { accessKeyId: { env: "ID" }, secretAccessKey: { env: "SECRET" } };
    const cluster = await clusterOf({
      ca: { certFile: "ca.crt", keyFile: "ca.key" },
      etcd: { snapshots: { every: "1h", to: "s3://backups", s3 } },
    });
    const { spec } = clusterForTwin(cluster, []);
    expect([spec.ca, spec.etcd]).toEqual([undefined, { snapshots: { every: "1h", keep: 10 } }]);
    const adopted = { endpoint: "lb.example.com:6443", address: "192.0.2.9", kubeadm: {}, hasPodRange: true };
    expect(statusForTwin({ adopted, provider: {} }, cluster, false)).toEqual({
      adopted: { endpoint: "127.0.0.1:7445", kubeadm: {}, hasPodRange: true },
    });

    const host = {
      name: "cp",
      role: "control-plane",
      nodeAddress: "192.0.2.11",
      publicAddress: "192.0.2.11",
      addresses: ["192.0.2.11/24"],
    };
    const member = new Twin({}, "/twins/1-1-0123abcd", [host], {}).member(host, "cp", {
      ...cluster.spec.groups[0].hosts[0],
      ssh: { jump: "bastion" },
    });
    expect([member.publicAddress, member.host.ssh, member.target.namespace]).toEqual([
      undefined,
      {},
      "/run/netns/garboard-twin-0123abcd",
    ]);
  });

  test("any key but the one for its data", async () => {
    const keys = { ...(await createKeys()), machines: "behind-its-ssh-keys" };
    const own = JSON.stringify(await keysForTwin(keys, { about: {}, keys: async () => keys }, undefined));
    const secrets = [
      keys.ca.key,
      keys.etcdCa.key,
      keys.frontProxyCa.key,
      keys.serviceAccount.privateKey,
      keys.machines,
      keys.encryption,
    ];
    expect(secrets.map((secret) => own.includes(JSON.stringify(secret)))).toEqual([
      false,
      false,
      false,
      false,
      false,
      true,
    ]);
  });

  test.each([
    [{ extraArgs: [{ name: "service-account-signing-key-file", value: "/etc/own/sa.key" }] }, 1],
    [{ flags: { "cluster-signing-kubelet-client-key-file": ["/etc/own/ca.key"] } }, 1],
    ["command:\n- --service-account-private-key-file=/etc/own/sa.key\n", 1],
    [{ extraArgs: [{ name: "service-account-signing-key-file", value: "/etc/kubernetes/pki/sa.key" }] }, 0],
    [{ extraArgs: [{ name: "service-account-key-file", value: "/etc/own/sa.pub" }] }, 0],
  ])("a signing key of the user's: %j", (settings, refusals) =>
    expect(guardSigners([settings])).toHaveLength(refusals),
  );

  test("its netmask, which is made long enough for the addresses that it has", async () => {
    const plain = await clusterOf({});
    expect(prefixFor("10.0.0.11", ["10.0.0.11", "10.9.0.11"], plain)).toBe(24);
    expect(prefixFor("10.0.0.255", ["10.0.0.255"], plain)).toBe(23);
    expect(prefixFor("10.0.0.11", ["10.0.0.11"], await clusterOf({ api: { virtualIP: "10.0.3.1" } }))).toBe(22);
  });
});

test("a client that only reads sends no write", async () => {
  let dialled = 0;
  const open = () => Promise.reject(new Error(`dialled ${++dialled}`));
  const api = new KubeClient([{ name: "cp", open }], {}, new AbortController().signal, { readsOnly: true });
  for (const client of [api, api.fork(new AbortController().signal)])
    await expect(client.patch("/api/v1/nodes/a?dryRun=All", {})).rejects.toThrow("only reads");
  await expect(api.get("/api/v1/nodes/a")).rejects.toThrow("dialled 1");
});

test("a twin is erased once its process is gone, or if it was kept and this machine has restarted", async () => {
  const twins = await scratch();
  const own = await makeTwinFolder(twins);
  for (const name of [`${process.pid}-1-0000000a`, `${process.pid}-1-0000000b`, "notes"])
    await mkdir(join(twins, name));
  await writeFile(join(twins, `${process.pid}-1-0000000b`, "kept"), "prod");
  expect(await eraseTwinsIn(twins, { kept: false })).toBe(2);
  expect((await readdir(twins)).map((name) => join(twins, name))).toEqual([own, join(twins, "notes")]);
});
