import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { stringify } from "yaml";
import { resolveAddons } from "../../src/addons/resolve.ts";
import { guardCa, guardFile } from "../../src/cluster/checks/guards.ts";
import { planCluster } from "../../src/cluster/plan/cluster.ts";
import { ON_CONTROL_PLANES } from "../../src/cluster/plan/node/certificates.ts";
import { nodeUpdate } from "../../src/cluster/steps/node.ts";
import { wantedSystemObjects } from "../../src/cluster/system-objects/digests.ts";
import { wantedRuntimeClasses } from "../../src/cluster/system-objects/runtime-classes.ts";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { refuse } from "../../src/errors.ts";
import { onlyExtras } from "../../src/image/extras.ts";
import { SERVICES } from "../../src/node/components/index.ts";
import { makeNodeConfig, readUserContent } from "../../src/node/config.ts";
import { etcdCertificatesOf } from "../../src/node/etcd-certificates.ts";
import { etcdVersion, nodeConfiguration } from "../../src/node/kubeadm.ts";
import { seedsOf } from "../../src/node/registry.ts";
import { sha256 } from "../../src/os/files.ts";
import { DAY, issue } from "../../src/pki/certificates.ts";
import { trustBundle } from "../../src/pki/keys.ts";
import { registryKeys } from "../../src/pki/registry.ts";
import { readCa } from "../../src/pki/supplied.ts";
import { withImageStore } from "../../src/reconcile/image-store.ts";
import { extrasOf } from "../../src/spec/platform.ts";
import { isEtcdHost, isEtcdMember } from "../../src/spec/roles.ts";
import { Secrets } from "../../src/spec/secrets.ts";
import { newRecord } from "../../src/state/state.ts";
import { blankFacts, keys as clusterKeys, imageOf, recordOf, withExtraLayers } from "./world.js";

// A cluster whose hosts hold exactly what one file asks for, and the real planner's answer to another file.

export const keys = { ...clusterKeys, registry: await registryKeys(undefined, Date.now()) };

/** The image that a file names. As in a real one, a layer's digest follows its source and its release. */
function imageFor({ image, kubernetes, source, versions = {}, platform }) {
  const etcd = { local: { imageTag: `${versions.etcd ?? "3.5.16"}-0` } };
  const made = imageOf(image ? basename(image) : kubernetes, {
    cluster: { etcd, dns: { imageTag: versions.coredns } },
  });
  const [variant] = made.variants;
  const content = { size: 1e6 };
  for (const name of ["keepalived", "registry", "helm"])
    variant.layers.push({ name, digest: `sha256:${name}`, content });
  variant.layers.push({ name: "cni-plugins", digest: `sha256:cni-${versions.cni}`, content });
  for (const layer of variant.layers) {
    layer.digest += `${source}${versions[layer.name]}${layer.name === "containerd" && versions.runc}`;
    if (layer.name === "pause-image" && versions.pause) layer.container.reference = `r.test/pause:${versions.pause}`;
  }
  variant.components = [];
  return onlyExtras(withExtraLayers(made), extrasOf({ platform }));
}

/** A provider's machines get addresses here, as the listed hosts have. */
export function membersOf({ spec }) {
  return spec.groups.flatMap((group, i) => {
    const made = Array.from({ length: group.size ?? 0 }, (_, n) => ({
      ...group,
      name: undefined,
      address: `10.0.0.${10 * i + n + 1}`,
    }));
    return [...group.hosts, ...made].map((host) => ({
      group: group.name,
      role: group.role,
      host,
      target: { address: host.address, ssh: host.ssh },
      dialled: host.address,
      direct: true,
    }));
  });
}

/** Every host has a spare address of each family. */
export function bareFacts(address) {
  const number = address.split(".").at(-1);
  const addresses = [address, `10.0.1.${number}`, `fd00::${number}`, `fd00::1:${number}`];
  return blankFacts(address, {
    addresses: addresses.map((one) => ({ address: one, device: "eth0", mtu: 1500, onDefaultRoute: true })),
    hugePageSizes: ["2048kB", "1048576kB"],
  });
}

export async function intentOf(folder, documents, adjust) {
  const path = join(folder, "cluster.yaml");
  writeFileSync(path, documents.map((document) => stringify(document)).join("---\n"));
  const file = await loadCluster(path);
  const image = imageFor(file.cluster.spec);
  adjust?.(image.variants[0]);
  const addons = await withImageStore({ home: folder }, {}, (imageStore) => resolveAddons(imageStore, file, image));
  const content = await readUserContent(file.cluster, new Secrets());
  return {
    file,
    image,
    keys,
    content,
    addons,
    later: [],
    seededHosts: ["r.test"],
    backupFolder: "/b",
    now: Date.now(),
  };
}

const leaves = new Map();

function leaf(signer, names) {
  const key = `${signer} ${names}`;
  const request = { commonName: "leaf", usage: "server", names, lifetime: 365 * DAY };
  if (!leaves.has(key)) leaves.set(key, issue(keys[signer], request));
  return leaves.get(key).then(({ cert }) => cert);
}

async function certificatesOf(input) {
  const { apiServer, etcd } = nodeConfiguration(input);
  const domain = input.cluster.spec.network.dnsDomain;
  const names = {
    kubelet: [input.node.nodeAddress],
    apiserver: ["", ".default", ".default.svc", `.default.svc.${domain}`]
      .map((end) => `kubernetes${end}`)
      .concat(apiServer?.certSANs ?? []),
    "etcd/server": etcd.local?.serverCertSANs,
    "etcd/peer": etcd.local?.peerCertSANs,
  };
  const others = Object.entries(ON_CONTROL_PLANES).filter(([name, signer]) =>
    signer === "etcdCa" ? etcdCertificatesOf(input.node, input).includes(name) : input.node.role === "control-plane",
  );
  const signers = { kubelet: "ca", "kubelet.conf": "ca", ...Object.fromEntries(others) };
  const issued = Object.entries(signers).map(async ([name, signer]) => [name, await leaf(signer, names[name] ?? [])]);
  return Object.fromEntries(await Promise.all(issued));
}

export async function installedFacts(input, image, members) {
  const { node, cluster } = input;
  const { files, layers } = makeNodeConfig(input);
  const isControlPlane = node.role === "control-plane";
  const hasMember = isEtcdMember(node, input);
  const trusting = [
    "ca.crt",
    ...["kubelet", "admin", "super-admin", "controller-manager", "scheduler"].map((name) => `${name}.conf`),
  ];
  const installation = {
    ...{ clusterId: input.clusterId, clusterName: "prod", node: node.name, role: node.role },
    markers: ["claimed", "joined", "verified", "beforeJoin", "afterJoin"].map((name) => `done/${name}`),
    files: files.map(({ path, restarts, content, mode }) => {
      return { path, restarts, installed: sha256(content), digest: sha256(content), mode, installedMode: mode };
    }),
    texts: Object.fromEntries(
      files.filter(({ path }) => /bootstrap\/kube\w+\.yaml$/.test(path)).map(({ path, content }) => [path, content]),
    ),
    layers: Object.fromEntries(layers.map(({ name, digest }) => [name, digest])),
    containers: Object.fromEntries(
      layers.flatMap(({ container }) => (container ? [[container.reference, container.digest]] : [])),
    ),
    seeds: Object.fromEntries(
      (isControlPlane && cluster.spec.registry?.enabled ? seedsOf(image) : []).map(({ layer }) => [
        layer.digest,
        "served",
      ]),
    ),
    ...{ staged: {}, added: [], edits: [], drift: [], versions: {}, members: hasMember ? members : undefined },
    certificates: await certificatesOf(input),
    trusts: Object.fromEntries(trusting.map((name) => [name, trustBundle(keys)])),
  };
  const tunnel = { address: "10.244.0.0", device: "garboard0", mtu: cluster.spec.network.mtu ?? 1450 };
  return {
    ...input.profile,
    addresses: [...input.profile.addresses, tunnel],
    listening: { tcp: isControlPlane ? [22, 6443, 10257, 10259] : [22], udp: [] },
    traces: [
      ...(hasMember ? ["/var/lib/etcd/member/wal"] : []),
      ...(isControlPlane ? ["/etc/kubernetes/manifests/kube-apiserver.yaml"] : []),
    ],
    activeUnits: SERVICES.map(({ unit }) => unit),
    enabledUnits: SERVICES.map(({ unit }) => unit),
    installation,
  };
}

export function nodeObject(node, kubernetes) {
  const status = {
    conditions: [{ type: "Ready", status: "True" }],
    addresses: [node.nodeAddress, node.secondAddress ?? []].flat().map((address) => ({ type: "InternalIP", address })),
    nodeInfo: { kubeletVersion: `v${kubernetes}` },
  };
  const { patch } = nodeUpdate(node, { metadata: { name: node.name }, spec: {}, status });
  return { metadata: { name: node.name, ...patch.metadata }, spec: patch.spec ?? {}, status };
}

/** `documents` are written to `folder`, from which their paths lead. `adjust` may change the image. */
export async function settle(folder, documents, adjust, status = {}) {
  const intent = await intentOf(folder, documents, adjust);
  const { file, image, content } = intent;
  const { cluster } = file;
  const [variant] = image.variants;
  const members = membersOf(cluster).map((member) => ({ ...member, facts: bareFacts(member.target.address) }));
  const empty = newRecord(cluster, image.kubernetes, etcdVersion({ cluster, variant }));
  const record = await recordOf(planCluster({ ...intent, status, record: empty }, { members, others: {} }));
  // A new cluster's plan knows of no move.
  if (status.movingEtcd) record.status = { ...record.status, ...status };
  const controlPlanes = record.hosts.filter(({ role }) => role === "control-plane");
  const etcdHosts = record.hosts.filter(isEtcdHost);
  const holders = etcdHosts.length > 0 ? etcdHosts : controlPlanes;
  for (const host of holders) host.etcdStarted = true;
  const etcd = holders.map(({ name, nodeAddress }) => ({
    id: name,
    name,
    peerUrl: `https://${nodeAddress}:2380`,
  }));
  const usesHelm = intent.addons.some(({ chart }) => chart);
  const seededHosts = cluster.spec.registry?.enabled ? intent.seededHosts : [];
  const shared = {
    cluster,
    status: record.status,
    clusterId: record.id,
    keys,
    variant,
    controlPlanes,
    etcdHosts,
    content,
    seededHosts,
    usesHelm,
  };

  const [facts, nodes] = [{}, []];
  for (const { host: settings, target, facts: profile } of members) {
    const node = record.hosts.find((host) => host.target.address === target.address);
    facts[target.address] = await installedFacts({ ...shared, node, settings, profile }, image, etcd);
    nodes.push(nodeObject({ ...node, settings }, image.kubernetes));
  }
  const api = {
    nodes,
    systemObjects: wantedSystemObjects(shared),
    runtimes: { classes: wantedRuntimeClasses(cluster), users: [] },
    podsOn: {},
    volumes: [],
    addons: [],
    joiningTrust: trustBundle(keys),
  };

  /** Rejects as `plan` would. */
  async function plan(changed, adjustNext = adjust) {
    const next = await intentOf(folder, changed, adjustNext);
    const { spec } = next.file.cluster;
    refuse(guardCa(next.file, keys, spec.ca && (await readCa(spec.ca))));
    refuse(guardFile(next.file, record, next.image.kubernetes));
    const seen = membersOf(next.file.cluster).map((member) => {
      return { ...member, facts: facts[member.target.address] ?? bareFacts(member.target.address) };
    });
    const others = Object.fromEntries(record.hosts.map(({ name, target }) => [name, { facts: facts[target.address] }]));
    const planned = planCluster({ ...next, status: record.status, record }, { members: seen, others, api });
    return { ...planned, cluster: next.file.cluster };
  }
  return { cluster, facts, api, record, plan };
}
