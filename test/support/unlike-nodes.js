import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fetchDebian } from "../../dist/image/host-tools.js";
import { run } from "./run.js";
import { CACHE, NODE_TOOLS } from "./setup.js";
import { BUSYBOX } from "./workload.js";

// A group with a runtime and kubelet settings of its own, and kube-proxy's nftables mode.

const tools = () => fetchDebian(NODE_TOOLS, { architecture: "amd64", cache: CACHE });
const YAJL = "usr/lib/x86_64-linux-gnu/libyajl.so.2";

export const NFTABLES = {
  apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
  kind: "KubeProxyConfiguration",
  mode: "nftables",
};

/** A group's settings that give it Debian's crun, with the one library that a lab host lacks. */
export async function withCrun() {
  const debian = await tools();
  const files = ["usr/bin/crun", YAJL].map((path) => ({ path: `/${path}`, from: debian.path(path), mode: "0755" }));
  return { files, runtimes: { crun: { binary: "/usr/bin/crun" } } };
}

/** A pod of the class runs through crun on `node`, and one that insists on `other` is not scheduled. The first stays. */
export async function checkCrun(lab, node, other) {
  const pod = (name, nodeSelector) => {
    const containers = [{ name, image: BUSYBOX, command: ["sleep", "9999"] }];
    const spec = { runtimeClassName: "crun", tolerations: [{ operator: "Exists" }], nodeSelector, containers };
    return { apiVersion: "v1", kind: "Pod", metadata: { name }, spec: { ...spec, terminationGracePeriodSeconds: 0 } };
  };
  const items = [pod("through-crun"), pod("misplaced", { "kubernetes.io/hostname": other })];
  await lab.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await lab.kubectl(["wait", "pod/through-crun", "--for=condition=Ready", "--timeout=60s"]).catch(async () => {
    assert.fail(await lab.kubectl(["describe", "pod/through-crun"]));
  });
  const { spec, status } = await lab.get("pod", "through-crun");
  assert.equal(spec.nodeName, node);
  const id = status.containerStatuses[0].containerID.replace("containerd://", "");
  const state = await lab.sh(node, 'crun --root /run/containerd/runc/k8s.io state "$1"', id);
  assert.equal(JSON.parse(state).status, "running");
  await lab.kubectl(["wait", "pod/misplaced", "--for=jsonpath={.status.conditions[0].reason}=Unschedulable"]);
  await lab.kubectl(["delete", "pod/misplaced"]);
  assert.doesNotMatch(await lab.sh(other, "cat /etc/containerd/config.toml"), /crun/);
}

/** The modes of which a host has kube-proxy's rules. The host needs no nft. */
export async function proxyRules(lab, name) {
  const pid = (await readFile(join(lab.machines.get(name).folder, "pid"), "utf8")).trim();
  const debian = await tools();
  const loader = [debian.loader().file, "--library-path", debian.path(dirname(YAJL))];
  const chains = await run(["nsenter", "-t", pid, "-n", ...loader, debian.path("usr/sbin/nft"), "list", "chains"]);
  return [
    ...(/chain KUBE-(SERVICES|SVC-|SEP-|NODEPORTS)/.test(chains) ? ["iptables"] : []),
    ...(/table ip6? kube-proxy/.test(chains) ? ["nftables"] : []),
  ];
}

/** What a running kubelet says that its settings are. */
export async function kubeletSettings(lab, name) {
  return JSON.parse(await lab.kubectl(["get", "--raw", `/api/v1/nodes/${name}/proxy/configz`])).kubeletconfig;
}
