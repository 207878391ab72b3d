import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { plainKubeadm } from "../../bench/baseline.js";
import { settle } from "../../bench/measure.js";
import { makePayload } from "../../bench/payload.js";
import { checkOneEtcd } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

const lab = new Lab();
const [PLANES, OLD] = [
  ["cp-1", "cp-2"],
  ["cp-1", "cp-2", "w-1"],
];
const describeCluster = (more, planes = PLANES, workers = ["w-1"]) =>
  lab.file("found", {
    image: imageFile(PREVIOUS_KUBERNETES),
    network: { plugin: "none" },
    groups: lab.groups(planes, workers),
    ...more,
  });
const processes = () =>
  Promise.all(
    OLD.map((name) =>
      lab.sh(name, "systemctl show -p InvocationID kubelet containerd; ctr -n k8s.io tasks list | sort"),
    ),
  );

beforeAll(async () => {
  await lab.up([...OLD, "w-2"]);
  await plainKubeadm(lab, PLANES, ["w-1"], await makePayload(join(lab.folder, "payload"), PREVIOUS_KUBERNETES));
  await settle(lab);
  await lab.kubectl(["create", "secret", "generic", "early", "--from-literal=a=b"]);
});
afterAll(() => lab.down());

test("a file that disagrees on what cannot change is refused, with all its faults", async () => {
  const file = await describeCluster({ network: { services: "10.200.0.0/16" } }, ["cp-1"], ["w-1", "w-2"]);
  const { stderr } = await lab.garboard("adopt", "-f", file, "--yes");
  for (const text of [
    "set network.services to 10.96.0.0/12",
    "set network.plugin to none",
    "lacks the control planes cp-2",
    "not a node of this cluster",
  ]) {
    expect(stderr).toContain(text);
  }
  expect(await lab.sh("cp-1", "ls /var/lib")).not.toContain("garboard");
});

test("a cluster of plain kubeadm's is adopted, and gains a worker, with no container restarted", async () => {
  const before = await processes();
  const file = await describeCluster();
  const { stderr, ...adopted } = await lab.garboard("adopt", "-f", file, "--yes");
  expect(succeeded({ stderr, ...adopted })).toBe(`found is adopted: 3 nodes, Kubernetes ${PREVIOUS_KUBERNETES}\n`);
  expect(stderr).not.toMatch(/the file asks|would change/);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("found: no changes\n");
  expect(succeeded(await lab.garboard("status", "found"))).toContain("found: healthy");
  succeeded(await lab.garboard("etcd", "backup", "found", "--out", join(lab.folder, "backup.tar")));
  await lab.apply(await describeCluster({}, PLANES, ["w-1", "w-2"]));
  expect(await processes()).toEqual(before);
  expect(await lab.sh("w-2", "grep server: /etc/kubernetes/kubelet.conf")).toContain(
    `https://${lab.address("cp-1")}:6443`,
  );

  // This cluster's pod network is static routes, which a new node gets by hand.
  const ranges = Object.fromEntries(
    (await lab.get("nodes")).items.map(({ metadata, spec }) => [metadata.name, spec.podCIDR]),
  );
  const network = (await lab.sh("w-1", "cat /etc/cni/net.d/*")).replace(ranges["w-1"], ranges["w-2"]);
  await lab.sh("w-2", 'mkdir -p /etc/cni/net.d; echo "$1" >/etc/cni/net.d/10-pods.conflist', network);
  for (const [from, to] of OLD.flatMap((name) => [
    [name, "w-2"],
    ["w-2", name],
  ])) {
    await lab.sh(from, 'ip route add "$1" via "$2"', ranges[to], lab.address(to));
  }
  await settle(lab);
});

test("the host that its endpoint names cannot be removed", async () => {
  expect((await lab.garboard("plan", "-f", await describeCluster({}, ["cp-2"], ["w-1", "w-2"]))).stderr).toContain(
    "every node reaches the API at",
  );
});

test("it is upgraded, and keeps its data, its endpoint and its settings", async () => {
  const file = await describeCluster({ image: imageFile() }, PLANES, ["w-1", "w-2"]);
  expect((await lab.apply(file)).stderr).toContain("take it over");
  expect((await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion)).toEqual(
    Array(4).fill(`v${KUBERNETES}`),
  );
  expect(await checkWorkload(lab.kubectl)).toEqual([...OLD, "w-2"]);
  await checkOneEtcd(lab, PLANES);
  expect((await lab.get("secret", "early")).data).toEqual({ a: btoa("b") });
  expect((await lab.get("configmap", "kubeadm-config", "-n", "kube-system")).data.ClusterConfiguration).toContain(
    `controlPlaneEndpoint: ${lab.address("cp-1")}:6443`,
  );
  expect((await lab.get("configmap", "kubelet-config", "-n", "kube-system")).data.kubelet).toContain(
    "imageGCHighThresholdPercent: 100",
  );
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("found: no changes\n");
});
