import { nthAddress, parseRange } from "../spec/addresses.ts";
import { itemsOf } from "../spec/fields.ts";
import { formatOf } from "../spec/foreign.ts";
import { type Draft, type GroupDraft, isPrintable, put, type Tree } from "./draft.ts";
import type { Field } from "./field.ts";
import { limitHosts } from "./groups.ts";
import { readComponents } from "./kops-components.ts";
import { readOpenstack } from "./kops-openstack.ts";
import { readServers } from "./kops-servers.ts";
import { readRuntime } from "./kubeadm.ts";
import { readPlugin } from "./network.ts";
import { kindOf } from "./read.ts";
import { MAYBE_SECRET, NO_MACHINES, OTHER_NETWORK, OWN_ADDON, OWN_RUNTIME } from "./reasons.ts";

const ROLES = new Map<string, GroupDraft["role"]>([
  ["master", "control-plane"],
  ["controlplane", "control-plane"],
  ["node", "worker"],
  ["bastion", "bastion"],
]);

const CLOUD = [
  ...["cloudProvider", "cloudConfig", "cloudControllerManager", "cloudLabels", "project", "iam", "api", "topology"],
  ...["subnets", "networkCIDR", "networkID", "additionalNetworkCIDRs", "DisableSubnetTags", "dnsZone"],
  ...["sshAccess", "sshKeyName", "kubernetesApiAccess", "nodePortAccess", "additionalPolicies", "externalPolicies"],
];
const MACHINE = [
  ...["image", "machineType", "subnets", "zones", "associatePublicIp", "additionalSecurityGroups", "cloudLabels"],
  ...["rootVolumeSize", "rootVolumeType", "volumes", "volumeMounts", "mixedInstancesPolicy", "additionalUserData"],
];
const ADDONS = ["addons", "certManager", "metricsServer", "clusterAutoscaler", "nodeProblemDetector", "externalDns"];

export function readKops(draft: Draft, others: Field[]): void {
  const spec = draft.source.get("spec");
  draft.version = { field: spec.get("kubernetesVersion"), text: spec.get("kubernetesVersion").peek() };
  draft.cloud = spec.get("cloudProvider");
  const makesServers = draft.cloud.value === "openstack" && !draft.hasGivenHosts;
  if (makesServers) readOpenstack(draft, spec);
  else dropCloud(draft, spec);
  for (const key of ADDONS) spec.get(key).drop(...OWN_ADDON);
  for (const key of ["configBase", "keyStore", "secretStore"]) spec.get(key).drop("garboard has its own state store");
  spec.get("channel").usual("stable").drop("it lists kops's own versions and images");
  readRuntime(spec.get("containerRuntime"));
  spec.get("etcdClusters").drop("garboard runs one etcd on all control planes", "for backups, set etcd.snapshots.");
  spec.get("authorization", "rbac").use();
  spec.get("authorization").drop("garboard always authorizes with RBAC");
  dropHostContent(spec);

  const names = [spec.get("masterPublicName"), spec.get("masterInternalName"), ...spec.get("additionalSans").items()];
  draft.addNames(names.flatMap((name) => name.text() ?? []));
  readNetwork(draft, spec);
  readProxy(draft, spec.get("egressProxy"));
  readMirrors(draft, spec.get("containerd"));
  const unavailable = spec.get("rollingUpdate", "maxUnavailable");
  if (/^0%?$/.test(unavailable.peek() ?? "")) unavailable.drop("garboard adds no machine during an upgrade");
  else draft.set("upgrade.maxUnavailable", unavailable.text());

  const groups = others.filter((other) => formatOf(other.value) === "kops" && kindOf(other) === "InstanceGroup");
  limitHosts(groups.length, draft.source);
  if (groups.length === 0) {
    const hint = "give the files of its groups too. `kops get all -o yaml` prints everything.";
    draft.problems.push({ message: "the cluster has no InstanceGroup", at: draft.source.at, hint });
  }
  for (const group of groups) readGroup(draft, group, makesServers);
  readComponents(draft, spec);
  const message = "the labels that kops gives nodes by itself, such as kops.k8s.io/instancegroup, are not carried over";
  draft.note(spec, message, "if pods select them, add them to the group's `labels`.");
}

function dropCloud(draft: Draft, spec: Field): void {
  const why =
    draft.cloud?.value === "openstack" ? "and --hosts names the machines" : "for which garboard has no provider";
  for (const key of CLOUD) spec.get(key).drop(`it describes the cloud, ${why}`);
  draft.note(spec, "kops does not say whom to log in as", "write user@host in --hosts, or set ssh.user.");
}

function dropHostContent(spec: Field): void {
  spec.get("fileAssets").drop(MAYBE_SECRET[0], "list the files in the group's `files`.");
  spec.get("hooks").drop("garboard runs no hooks", "use the group's `files` and `scripts`.");
}

const NO_GPU_DRIVERS = [
  "garboard installs no drivers",
  "install them and NVIDIA's toolkit, and give the group `runtimes: {nvidia: {binary: /usr/bin/nvidia-container-runtime}}`.",
] as const;

function readGroup(draft: Draft, group: Field, makesServers: boolean): void {
  const [metadata, spec] = [group.get("metadata"), group.get("spec")];
  const owner = metadata.get("labels", "kops.k8s.io/cluster");
  if (owner.isSet && owner.peek() !== draft.source.get("metadata", "name").peek()) {
    throw owner.error("names another cluster", "import one cluster at a time, with its own groups.");
  }
  const role = ROLES.get(spec.get("role").need().toLowerCase().replace("-", ""));
  if (!role || (role === "bastion" && !makesServers)) {
    if (makesServers) group.drop("its role is not Master, Node or Bastion");
    else group.drop("its role is neither Master nor Node", "to log in through a bastion, set ssh.jump.");
    return;
  }
  for (const field of [group.get("apiVersion"), group.get("kind"), owner, spec.get("role")]) field.use();
  for (const key of ["creationTimestamp", "generation"]) metadata.get(key).use();
  for (const key of makesServers ? [] : MACHINE) spec.get(key).drop(...NO_MACHINES);
  spec.get("maxSize").drop("garboard does not scale a group by itself");
  spec
    .get("manager")
    .usual("CloudGroup")
    .drop(...NO_MACHINES);
  dropHostContent(spec);
  spec.get("containerd", "nvidiaGPU").drop(...NO_GPU_DRIVERS);
  const name = metadata.get("name").required();
  const machines = makesServers ? { servers: readServers(draft, group, role) } : { size: spec.get("minSize") };
  const common = { field: group, name, role, hosts: [], ...machines };
  if (role === "bastion") {
    for (const key of ["taints", "nodeLabels", "sysctlParameters", "kubelet"])
      spec.get(key).drop("a bastion is no node");
    draft.groups.push(common);
    return;
  }
  draft.groups.push({
    ...common,
    taints: spec.get("taints").texts(),
    settings: {
      labels: spec.get("nodeLabels").textMap(),
      sysctls: readSysctls([draft.source.get("spec"), spec]),
    },
  });
}

function readSysctls(specs: Field[]): Tree {
  const sysctls: Tree = Object.create(null);
  for (const item of specs.flatMap((spec) => spec.get("sysctlParameters").items())) {
    const [name = "", ...value] = item.need().split("=");
    if (value.length === 0) throw item.error("has no value", "write name=value.");
    put(sysctls, [name.trim()], item.as(value.join("=").trim()));
  }
  return sysctls;
}

function readNetwork(draft: Draft, spec: Field): void {
  const [whole, pods] = [spec.get("nonMasqueradeCIDR"), spec.get("podCIDR")];
  const cidr = whole.peek() ?? "100.64.0.0/10";
  const range = parseRange(cidr);
  whole.drop("garboard masquerades all that leaves the pod range");
  if (pods.isSet) draft.set("network.pods", pods.text());
  else if (range?.bits === 32) {
    // kops gives pods the upper half.
    draft.set(
      "network.pods",
      whole.as(`${nthAddress(cidr, 2 ** (31 - Math.min(range.prefix, 31)))}/${range.prefix + 1}`),
    );
  } else throw whole.error("is not an IPv4 range, so it gives no pod range", "set podCIDR beside it.");
  const services = range?.bits === 128 ? "fd00:5e4f:ce::/108" : "100.64.0.0/13";
  draft.set("network.services", spec.get("serviceClusterIPRange").text(services));
  draft.set("network.dnsDomain", spec.get("clusterDNSDomain").text());

  const networking = spec.get("networking");
  const own = networking.get("cni").value === undefined ? networking.get("external") : networking.get("cni");
  if (own.value !== undefined) {
    draft.set("network.plugin", own.as("none"));
    draft.note(own, "the cluster has no pod network until you install one", "for garboard's, take out network.plugin.");
  } else if (networking.entries().length > 0) for (const [, one] of networking.entries()) one.drop(...OTHER_NETWORK);
  else readPlugin(draft, networking.get("kubenet"), "kubenet");
}

function readProxy(draft: Draft, proxy: Field): void {
  const [host, port] = [proxy.get("httpProxy", "host"), proxy.get("httpProxy", "port")];
  if (!host.isSet) return;
  const url = `${host.need().includes("://") ? "" : "http://"}${host.need()}${port.isSet ? `:${port.read()}` : ""}`;
  const value = url.includes("@") ? draft.secret(host, "PROXY_URL") : host.as(url);
  if (url.includes("@")) draft.note(host, "PROXY_URL must hold the proxy's whole URL, with its scheme and port");
  const excludes = proxy.get("excludes");
  const noProxy = itemsOf(excludes.peek()).filter(Boolean);
  draft.spec.proxy = { http: value, https: value, noProxy: noProxy.map((one) => excludes.as(one)) };
}

function readMirrors(draft: Draft, containerd: Field): void {
  containerd.drop(...OWN_RUNTIME);
  containerd.get("nvidiaGPU").drop(...NO_GPU_DRIVERS);
  for (const [host, mirrors] of containerd.get("registryMirrors").entries()) {
    if (host === "*") mirrors.drop("garboard takes mirrors for named registries", "list each in `registries`.");
    else put(draft.spec, ["registries", host, "mirrors"], mirrors.texts().filter(isPrintable));
  }
}
