import { parse as parseToml } from "smol-toml";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { applyRuntimeClasses, observeRuntimes } from "../../src/cluster/system-objects/runtime-classes.ts";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { pathOf } from "../../src/kube/client.ts";
import { ENROLLED } from "../../src/node/kubelet.ts";
import { archiveOf, planOnMachine } from "../support/bundle-archive.js";
import { HEADER, problemsOf, scratch, write } from "../support/files.js";
import { filesSent } from "../support/sent-files.js";
import { settle } from "../support/settled.js";
import { blankFacts, bundleFor, fileOf, ids, planFor, refusals } from "../support/world.js";

const PATCH = "/etc/kubernetes/bootstrap/patches/kubeletconfiguration-overrides+merge.yaml";
const TOML = "/etc/containerd/config.toml";
const CRUN = { crun: { binary: "/usr/bin/crun" } };

/** `lines` are the workers' group's, from line 12 on. */
function fileWith(...lines) {
  const group = lines.map((line) => `      ${line}\n`).join("");
  const groups = `    - {name: control, role: control-plane, hosts: [10.0.0.1]}\n    - name: workers\n      role: worker\n      labels: {}\n`;
  return loadCluster(write(`${HEADER}  kubernetes: 1.34.3\n  groups:\n${groups}${group}`));
}

function documents(special = {}, plain = {}) {
  const groups = [
    { name: "control", role: "control-plane", hosts: ["10.0.0.1"] },
    { name: "special", role: "worker", hosts: ["10.0.0.2"], ...special },
    { name: "plain", role: "worker", hosts: ["10.0.0.3"], ...plain },
  ];
  const head = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" } };
  return [{ ...head, spec: { kubernetes: "1.34.3", groups } }];
}

const reasonsOf = ({ changes }) => Object.fromEntries(changes.map(({ subject, reasons }) => [subject, reasons]));

test.each([
  ["kubelet: {maxPod: 40}", /no field "maxPod" did you mean "maxPods"/],
  ["kubelet: {authentication: {anonymus: {}}}", /did you mean "anonymous"/],
  ["kubelet: {evictionHard.memory: 1Gi}", /no field "evictionHard.memory"/],
  ["kubelet: {clusterDomain: a.test}", /garboard sets clusterDomain itself set spec.network.dnsDomain/],
  ["kubelet: {healthzPort: 0}", /healthzPort cannot have this value/],
  ["kubelet: [maxPods]", /must be a map/],
  ["runtimes: {runc: {binary: /bin/crun}}", /Every node has runc already/],
  ["runtimes: {GPU: {binary: /bin/crun}}", /lower-case/],
  ["runtimes: {a: {binary: crun}}", /absolute path/],
  ["runtimes: {a: {}}", /needs a binary or a type/],
  ["runtimes: {a: {type: runsc}}", /such as io.containerd.runsc.v1/],
  ["runtimes: {a: {type: io.containerd.runsc.v1, binary: /bin/runsc}}", /only runc's shim takes a binary/],
  ["runtimes: {a: {binary: /bin/a, options: {SystemdCgroup: false}}}", /follows the kubelet's cgroupDriver/],
])("%s is refused, with its line", async (line, text) => {
  const problems = await problemsOf(fileWith(line, "hosts: [10.0.0.2]"));
  expect(problems.map(({ message, hint, at }) => [`${message} ${hint}`, at.line])).toEqual([
    [expect.stringMatching(text), 12],
  ]);
});

describe("kubelet", () => {
  test("a host's is merged over its group's, with YAML's types, and null takes a field out", async () => {
    const file = await fileWith(
      "kubelet: {maxPods: 40, podsPerCore: 9, failSwapOn: false, kubeReserved: {cpu: 1}}",
      "hosts: [{address: 10.0.0.2, kubelet: {podsPerCore: null, kubeReserved: {memory: 1Gi}}}]",
    );
    const files = bundleFor(file, 1);
    const kubeReserved = { cpu: "1", memory: "1Gi" };
    expect(parse(files[PATCH].content)).toEqual({ maxPods: 40, podsPerCore: null, failSwapOn: false, kubeReserved });
    expect(files["/etc/systemd/system/kubelet.service"].content).not.toContain("swapoff");
    expect(bundleFor(file, 0)[PATCH]).toBeUndefined();
  });

  test("a control plane's stays out of the settings that joining nodes get", async () => {
    const files = bundleFor(await fileOf([{ address: "10.0.0.1", kubelet: { maxPods: 41 } }]), 0);
    expect(files["/etc/kubernetes/bootstrap/shared.yaml"].content).not.toContain("maxPods");
  });

  test("what cannot work on a node is refused with the group's line", async () => {
    const file = await fileWith(
      "kubelet: {cpuManagerPolicy: static}",
      "hosts: [{address: 10.0.0.2, kubelet: {maxPods: 9}}]",
    );
    expect(await problemsOf(planFor(file))).toMatchObject([{ message: /h2: .* no CPU is reserved/, at: { line: 12 } }]);
  });

  test("a change reaches only that group, drains for a manager, and is refused where pods would break", async () => {
    const { plan } = await settle(scratch(), documents());
    expect(Object.keys(reasonsOf(await plan(documents({ kubelet: { maxPods: 40 } }))))).toEqual(["h2"]);
    expect(ids(await plan(documents({ kubelet: { topologyManagerPolicy: "restricted" } })))).toContain("h2/drain");
    expect(await problemsOf(plan(documents({ kubelet: { cgroupDriver: "cgroupfs" } })))).toMatchObject([
      { message: "h2: KubeletConfiguration's cgroupDriver cannot change once a node has joined", at: {} },
    ]);
  });
});

describe("runtimes", () => {
  test("GPU, gVisor and Kata get the tables that their projects document, also from a bundle", async () => {
    const file = await fileWith(
      "kubelet: {maxPods: 40}",
      "runtimes:",
      "  nvidia: {binary: /usr/bin/nvidia-container-runtime, options: {NoPivotRoot: true}}",
      "  gvisor: {type: io.containerd.runsc.v1, options: {ConfigPath: /etc/runsc.toml}}",
      "  kata: {type: io.containerd.kata.v2, shim: /opt/kata/shim, podAnnotations: [io.katacontainers.*]}",
      "hosts: [10.0.0.2]",
    );
    const files = bundleFor(file, 1);
    expect(parseToml(files[TOML].content).plugins["io.containerd.grpc.v1.cri"].containerd.runtimes).toEqual({
      runc: expect.anything(),
      nvidia: {
        runtime_type: "io.containerd.runc.v2",
        options: { BinaryName: "/usr/bin/nvidia-container-runtime", SystemdCgroup: true, NoPivotRoot: true },
      },
      gvisor: { runtime_type: "io.containerd.runsc.v1", options: { ConfigPath: "/etc/runsc.toml" } },
      kata: {
        runtime_type: "io.containerd.kata.v2",
        runtime_path: "/opt/kata/shim",
        pod_annotations: ["io.katacontainers.*"],
        privileged_without_host_devices: true,
      },
    });
    const enrolled = await filesSent(await planOnMachine(archiveOf(file, 1), blankFacts("10.0.0.9")), "h9");
    expect([enrolled[TOML], enrolled[PATCH]]).toEqual([files[TOML].content, files[PATCH].content]);
  });

  test("two of one name cannot have different overheads", async () => {
    const kata = (memory) => ({ runtimes: { kata: { type: "io.containerd.kata.v2", overhead: { memory } } } });
    const [{ spec }] = documents(kata("100Mi"), kata("200Mi"));
    expect(await refusals(fileOf([], [], spec))).toEqual([expect.stringContaining("has another overhead")]);
  });

  test("a missing program is refused before anything changes, unless files or a script may bring it", async () => {
    const { plan, facts } = await settle(scratch(), documents());
    facts["10.0.0.2"].missingRuntimes = ["/usr/bin/crun", "containerd-shim-runsc-v1"];
    const runtimes = { ...CRUN, gvisor: { type: "io.containerd.runsc.v1" } };
    expect(await refusals(plan(documents({ runtimes })))).toEqual([
      "h2 (10.0.0.2): it has no program /usr/bin/crun for the runtime crun",
      "h2 (10.0.0.2): it has no program containerd-shim-runsc-v1 for the runtime gvisor",
    ]);
    const files = (mode) =>
      ["/usr/bin/crun", "/usr/local/bin/containerd-shim-runsc-v1"].map((path) => ({ path, content: "#!", mode }));
    expect(ids(await plan(documents({ runtimes, files: files("0755") })))).toContain("h2/containerd");
    expect((await problemsOf(plan(documents({ runtimes, files: files("0644") }))))[0].hint).toContain("0755");
    const scripted = documents({ runtimes, scripts: { beforeJoin: "apt-get install crun" } });
    expect(await refusals(plan(scripted))).toHaveLength(2);
    facts["10.0.0.2"].installation.markers = ["done/claimed", "done/joined"];
    expect(ids(await plan(scripted))).toContain("h2/containerd");
  });

  test("a program cannot leave files while its runtime stays", async () => {
    const files = [{ path: "/usr/bin/crun", content: "#!", mode: "0755" }];
    const { plan } = await settle(scratch(), documents({ runtimes: CRUN, files }));
    expect(await refusals(plan(documents({ runtimes: CRUN })))).toEqual([
      "h2: /usr/bin/crun would be removed, and the runtime crun names it",
    ]);
  });

  test("the class goes with the last group, and the plan names the pods that lose their runtime", async () => {
    const { plan, api } = await settle(scratch(), documents({ runtimes: CRUN }, { runtimes: CRUN }));
    api.runtimes.users.push({ pod: "default/fast", node: "h2", handler: "crun" });
    const one = await plan(documents({}, { runtimes: CRUN }));
    expect(reasonsOf(one)).toEqual({ h2: [`update ${TOML}`, "label - runtime.garboard/crun"] });
    expect(one.warnings).toMatchObject([{ message: "h2 loses the runtime crun, which these pods use: default/fast" }]);
    expect(reasonsOf(await plan(documents())).cluster).toEqual([
      "remove the RuntimeClass crun, which these pods still use: default/fast",
    ]);
  });

  test("a class of the user's is neither changed nor removed", async () => {
    const { plan, api, cluster } = await settle(scratch(), documents({ runtimes: CRUN }));
    const [wanted] = api.runtimes.classes;
    expect(pathOf(wanted)).toBe("/apis/node.k8s.io/v1/runtimeclasses/crun");
    api.runtimes.classes = [{ metadata: { name: "crun" }, handler: "crun" }];
    expect(await plan(documents({ runtimes: CRUN }))).toMatchObject({
      changes: [],
      warnings: [{ message: expect.stringContaining("lets pods land on nodes that lack the runtime") }],
    });
    expect(reasonsOf(await plan(documents())).cluster).toBeUndefined();

    // It can neither write nor list pods.
    const client = { list: async (path) => (path.endsWith("runtimeclasses") ? api.runtimes.classes : undefined) };
    for (const classes of [[wanted], []]) await applyRuntimeClasses(classes, []).run({ api: () => client });
    expect((await observeRuntimes(client, cluster, [], api.nodes)).users).toEqual([]);
  });

  test("an enrolled node is not labelled for a runtime before it has had a bundle with it", async () => {
    const { plan, api } = await settle(scratch(), documents());
    const status = { conditions: [], nodeInfo: { kubeletVersion: "v1.34.3" } };
    api.nodes.push({ metadata: { name: "far", labels: { [ENROLLED]: "special" } }, spec: {}, status });
    const reasons = reasonsOf(await plan(documents({ runtimes: CRUN })));
    expect(reasons.h2).toContain("label + runtime.garboard/crun=true");
    expect(reasons.far).toBeUndefined();
  });
});

test("kube-proxy's nftables mode is refused on an old kernel, and while it is alpha", async () => {
  const nftables = { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", mode: "nftables" };
  const file = await fileOf([1], [2], {}, nftables);
  expect(await refusals(planFor(file, { hosts: { 1: { kernel: "5.14.0-1.el9" }, 2: { kernel: "5.4.0-9" } } }))).toEqual(
    ["h2 (10.0.0.2): its kernel is 5.4.0-9, and kube-proxy's nftables mode needs 5.13"],
  );
  const [cluster] = documents();
  cluster.spec.kubernetes = "1.30.9";
  expect((await problemsOf(settle(scratch(), [cluster, nftables])))[0].hint).toContain("NFTablesProxyMode");
});
