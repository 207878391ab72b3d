import { join } from "node:path";
import { planCertificates, stageSteps } from "../../src/cluster/plan/certificates.ts";
import { planKeyStage } from "../../src/cluster/plan/key-rotation.ts";
import { planNode } from "../../src/cluster/plan/node/nodes.ts";
import { planReboot } from "../../src/cluster/plan/reboot.ts";
import { blockName } from "../../src/cluster/steps/removed-hosts.ts";
import { COMPONENTS } from "../../src/node/components/index.ts";
import { advanceKeyRotation, beginKeyRotation, startOver } from "../../src/pki/key-rotation.ts";
import { advanceRotation, beginRotation } from "../../src/pki/keys.ts";
import { Ufw } from "../model/ufw.js";
import { graphText } from "./graph-text.js";
import { siteOf } from "./plan-site.js";
import { bareFacts } from "./settled.js";

// Each scenario has a golden graph in test/unit/golden/plans/. Between them, every ordering rule makes a difference.
// `from` and `to` are as for `siteOf`. `arrange` damages the site, and `only` picks the steps that are shown.

const ONE = { control: [1], workers: [4] };
const THREE = { control: [1, 2, 3], workers: [4, 5] };
const HOOKS = { settings: { scripts: { beforeJoin: "true", afterJoin: "true" } } };
const SERVICES = { api: { virtualIP: "10.0.0.100" }, registry: {} };
const OWN_NETWORK = { network: { plugin: "none" } };
const EXTERNAL_ETCD = {
  etcd: {
    external: { endpoints: ["https://10.0.0.31:2379"], caFile: "ca.crt", certFile: "ca.crt", keyFile: "ca.key" },
  },
};
const RECIPE = { layers: ["files-motd", "packages-deb-nfs"] };
const addon = (name) => ({ name, namespace: name, objects: [], needs: [], wait: true, timeout: "1m", origin: name });
/** A file that restarts nothing, and one that takes a rolling update. */
const [HARMLESS, RISKY] = ["registration.env", "containerd/config.toml"];
const without = (...keys) => ({
  documents: [
    {
      ...{ apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration" },
      ...Object.fromEntries(keys.map((key) => [key, { disabled: true }])),
    },
  ],
});

/** Plans a stage of a CA rotation, on hosts that have none of it yet. */
const rotation = (stage, more) => async (site) => {
  let keys = await beginRotation(site.intent.keys, undefined, Date.now());
  while (keys.rotation.stage !== stage) keys = advanceRotation(keys);
  Object.assign(keys.rotation, more);
  const policy = { cluster: site.record.cluster, keys, now: Date.now() };
  return () => planCertificates(site.record, policy, site.ownHosts(), stageSteps(keys, false));
};

/** Plans a stage of `keys rotate`, on hosts that have none of it yet. `holder` has a pod with an old token. */
const keyRotation = (stage, holder) => async (site) => {
  let keys = await beginKeyRotation(site.intent.keys, true);
  while (keys.keyRotation.stage !== stage) keys = advanceKeyRotation(keys, "2030-01-01T00:00:00Z");
  const policy = { cluster: site.record.cluster, keys, now: Date.now() };
  const files = new Map([[holder, [{ pod: { metadata: {} }, signer: "old", age: 0 }]]]);
  return () => planKeyStage(site.record, policy, site.ownHosts(), false, holder && { files, isFederated: true });
};

const reboot = (site) => {
  const { cluster, hosts } = site.record;
  const nodes = hosts.map((host) => ({
    host,
    cluster,
    pods: [],
    daemonPodsWithData: [],
    daemonSets: ["ingress/entry"],
  }));
  return () => planReboot(site.record, nodes, site.ownHosts());
};

/** Plans one blank control plane with no rule between nodes, as a machine that enrols does. */
const enrolment = ({ intent: { file, image, keys, content }, record }) => {
  const { cluster } = file;
  const [settings, facts] = [cluster.spec.groups[0].hosts[0], bareFacts("10.0.0.7")];
  const node = { name: "h7", role: "control-plane", nodeAddress: "10.0.0.7", settings, facts };
  const shared = { cluster, keys, content, status: {}, clusterId: record.id, controlPlanes: record.hosts };
  const input = { ...shared, variant: image.variants[0], node, settings, profile: facts };
  const context = { cluster, keys, record, live: null, peers: [], has: {} };
  return () => planNode(node, input, context, { etcdPath: "learner", seeds: [], now: Date.now() });
};

function withFirewalls(site) {
  for (const n of [7, 9]) site.blank(n);
  for (const n of [1, 4, 5, 7, 9]) site.host(n).facts.firewall = new Ufw().facts();
  const { spec, status } = site.host(1).live;
  const labels = { "garboard/enrolled": "control", "node-role.kubernetes.io/control-plane": "" };
  const addresses = [{ type: "InternalIP", address: "10.0.0.20" }];
  site.api.nodes.push({
    metadata: { name: "h20", labels },
    spec,
    status: { ...status, addresses, nodeInfo: { ...status.nodeInfo, machineID: "h20" } },
  });
}

const CREATE = {
  create: { about: "Three control planes and two workers, on blank hosts.", to: THREE },
  "create-with-everything": {
    about: "With scripts, a virtual IP, a registry, a runtime, a recipe's layers and an add-on.",
    to: {
      ...{ ...ONE, ...SERVICES, ...RECIPE },
      settings: { ...HOOKS.settings, runtimes: { crun: { binary: "/usr/bin/crun" } } },
    },
    arrange: (site) => site.intent.addons.push(addon("app")),
  },
  "create-without-probes": {
    about: "With scripts, and without the port probes, whose own order would hide the scripts'.",
    to: { ...ONE, ...HOOKS, preflight: { ignore: ["firewall"] } },
    arrange: (site) => site.intent.addons.push(addon("garboard-storage")),
  },
  "create-with-recipe": {
    about: "Without a script before the join, etcd waits only for what it needs.",
    to: { control: [1], ...RECIPE },
    only: /copy|packages|etcd|apiserver/,
  },
  "create-with-external-etcd": {
    about: "The kubelet starts where etcd would.",
    to: { ...ONE, ...EXTERNAL_ETCD },
    only: /h1.(claim-etcd|kubelet|kube-apiserver)$/,
  },
  "create-with-own-network": {
    about: "The pod network is an add-on, and kube-proxy is off.",
    to: { ...ONE, ...OWN_NETWORK, ...without("proxy") },
    arrange: (site) => site.intent.addons.push(addon("cni")),
    only: /^cluster|pod-network|finish|probes/,
  },
  "create-with-relay": {
    about: "Hosts pass the layers on, of which two are shown. h1 serves four hosts, and h2 the rest.",
    to: { control: [1], workers: [2, 3, 4, 5, 6], copies: "relay" },
    only: /share|hold.(base|containerd)|copy.base/,
  },
  "create-resumed-before-etcd": {
    about: "The hosts were prepared, but for h1's base layer. h5 has been dropped from the file since.",
    from: { control: [1], workers: [4, 5] },
    to: ONE,
    arrange(site) {
      site.beforeBootstrap();
      site.host(1).loseLayers("base");
    },
  },
  "create-resumed-after-etcd": {
    about: "etcd runs, and no API server yet. h3 has died, and h7 takes its place.",
    from: { control: [1, 2, 3] },
    to: { control: [1, 2, 7] },
    arrange(site) {
      for (const n of [1, 2]) site.host(n).unjoin();
      site.host(3).powerOff();
      site.api = undefined;
    },
    only: /api$|etcd$|expel|admit|promote|h3/,
  },
};

const SCALE = {
  scale: {
    about: "h7 and h8 join etcd, and h9 joins as a worker. h3 and h5 are removed.",
    from: THREE,
    to: { control: [1, 2, 7, 8], workers: [4, 9] },
  },
  "scale-down": {
    about: "h2 is dead, and h3 is not.",
    from: THREE,
    to: { control: [1] },
    arrange: (site) => site.host(2).powerOff(),
  },
  "scale-down-workers": {
    about: "h5 is removed. h4 has yet to reload its proxy.",
    from: { control: [1], workers: [4, 5] },
    to: ONE,
    arrange: (site) => site.host(4).mark("dirty/backends"),
  },
  "scale-with-firewalls": {
    about: "Every host has ufw on, and h20 is an enrolled control plane. h7 and h9 join, and h5 is removed.",
    from: { control: [1], workers: [4, 5] },
    to: { control: [1, 7], workers: [4, 9] },
    arrange: withFirewalls,
    only: /firewall|ports|announce|withdraw|removed|claim|admit|join$|label|forget/,
  },
  "scale-with-firewalls-unprobed": {
    about: "The same with the probes off, and h5 dead.",
    from: { control: [1], workers: [4, 5] },
    to: { control: [1, 7], workers: [4, 9], preflight: { ignore: ["firewall"] } },
    arrange(site) {
      withFirewalls(site);
      site.host(5).powerOff();
    },
    only: /close-firewall|admit|join$/,
  },
  "scale-resumed-behind-a-firewall": {
    about: "h2 was powered off after it had been added to etcd, and has had ufw turned on.",
    from: { control: [1, 2] },
    arrange(site) {
      site.host(2).unjoin().stop("kubelet").facts.firewall = new Ufw().facts();
    },
    only: /firewall|ports|etcd$/,
  },
  "scale-with-virtual-ip": {
    about: "A second control plane joins.",
    from: { control: [1], api: SERVICES.api },
    to: { control: [1, 7] },
    only: /virtual-ip/,
  },
  "scale-resumed-with-virtual-ip": {
    about: "h7 has joined and not yet started keepalived, and h1's has yet to get its new settings.",
    from: { control: [1, 7], api: SERVICES.api },
    arrange(site) {
      site.host(7).stop("garboard-virtual-ip");
      site.host(1).edit("keepalived.conf");
    },
    only: /virtual-ip/,
  },
  "scale-down-with-virtual-ip": {
    about: "h3 stands in while h1's API server restarts, and not once h1 has stopped listing it.",
    from: { control: [1, 2, 3], api: SERVICES.api },
    to: { control: [1, 2] },
    only: /virtual-ip/,
  },
  "scale-down-to-one-with-virtual-ip": {
    about: "Only h3 stays, and h2's member is dead.",
    from: { control: [1, 2, 3], api: SERVICES.api },
    to: { control: [3] },
    arrange: (site) => site.host(2).breakEtcd(),
    only: /virtual-ip|reset/,
  },
  "replace-with-virtual-ip": {
    about: "h7 takes over from h1, which will never list it.",
    from: { control: [1], api: SERVICES.api },
    to: { control: [7] },
    only: /virtual-ip/,
  },
  "repair-with-virtual-ip": {
    about: "Both get new settings. h1's keepalived is not running, and cannot wait, since h1 is updated first.",
    from: { control: [1, 2], api: SERVICES.api },
    arrange(site) {
      site.host(1).edit(RISKY).stop("garboard-virtual-ip");
      site.host(2).edit("keepalived.conf");
    },
    only: /virtual-ip/,
  },
  "scale-with-relay": {
    about: "h7 has an etcd member to remove and h4 is reset first, so h8 passes the layers on.",
    from: { ...ONE, copies: "relay" },
    to: { control: [1, 7], workers: [4, 8] },
    arrange: (site) => site.host(4).unjoin().note({ leaving: true }),
    only: /(hold|copy).base/,
  },
  "scale-by-enrolment": {
    about: "A control plane that plans its own join.",
    from: { control: [1] },
    planner: enrolment,
    only: /expel|admit|etcd$|promote/,
  },
  "replace-the-only-control-plane": {
    about: "h7 takes over from h1, which has the only backup, on a disk that a provider will destroy.",
    from: { control: [1] },
    to: { control: [7] },
    arrange(site) {
      site.host(1).facts.backups = { names: ["20260101T000000Z.tar"] };
      site.madeByProvider();
    },
    only: /^cluster|^h1/,
  },
  rejoin: {
    about:
      "h2 was being removed, and h3 has lost its etcd data. h4 was removed while it was off, and h5 is reinstalled.",
    from: THREE,
    arrange(site) {
      site.host(2).note({ leaving: true });
      site.host(3).loseEtcdData();
      site.api.blocks = [blockName(site.host(4).edit(HARMLESS).record)];
      site.blank(5);
    },
    only: /^h[34]|drain|expel|reset|claim|admit|delete-node|join$/,
  },
  "rejoin-reinstalled-control-plane": {
    about: "h3 is blank, and its Node and its etcd member are still there.",
    from: { control: [1, 2, 3] },
    arrange: (site) => site.blank(3),
    only: /expel|claim|admit|etcd$|promote|apiserver$|delete-node|proxy/,
  },
};

const UPDATE = {
  update: {
    about: "containerd restarts everywhere. h3's update was interrupted, and h5 is not Ready.",
    from: { ...THREE, workers: [4, 5, 6] },
    arrange(site) {
      for (const n of [1, 2, 3, 4, 5, 6]) site.host(n).edit(RISKY);
      site.host(3).mark("dirty/turn");
      site.host(5).notReady();
    },
    only: /^cluster|-turn/,
  },
  "update-everything": {
    about: "One node on which every component restarts. A file was given its new content by hand.",
    from: { control: [1], ...SERVICES, ...RECIPE },
    arrange(site) {
      const host = site.host(1);
      host.mark(...COMPONENTS.map(({ name }) => `dirty/${name}`)).loseCertificates("kubelet", "kubelet.conf");
      host.loseLayers("base", "containerd", "pause-image", ...RECIPE.layers);
      host.installation.files.find(({ path }) => path.endsWith(RISKY)).installed = "old";
    },
  },
  "update-system-objects": {
    about: "Nodes on which nothing else changes are verified too.",
    from: { ...THREE, workers: [4] },
    arrange(site) {
      site.outdate("config", "kube-proxy");
      site.host(1).edit(HARMLESS);
      site.host(2).stop("garboard-proxy");
      site.host(3).loseLayers("kubeadm");
    },
  },
  "update-coredns": {
    about: "Only CoreDNS changes.",
    from: { control: [1] },
    arrange: (site) => site.outdate("coredns"),
  },
  "update-turning-objects-off": {
    about: "The file turns kube-proxy and CoreDNS off.",
    from: { control: [1] },
    to: without("proxy", "dns"),
  },
  "update-dropping-a-layer": {
    about: "An add-on changes, and the image has dropped a layer.",
    from: { control: [1] },
    arrange(site) {
      site.intent.addons.push(addon("app"));
      site.api.addons.push({ name: "old", items: [], needs: [] });
      site.host(1).installation.added.push("app-old");
    },
  },
  "repair-members": {
    about: "etcd is unhealthy on h2 and h3.",
    from: { control: [1, 2, 3] },
    arrange(site) {
      site.host(1).edit(RISKY);
      for (const n of [2, 3]) site.host(n).breakEtcd().mark("dirty/control-plane");
    },
    only: /-turn|control-plane/,
  },
  "repair-without-api": {
    about: "Each control plane is down for a reason of its own. h4 needs an update, and h5 is dead and dropped.",
    from: THREE,
    to: { workers: [4] },
    arrange(site) {
      site.host(1).breakEtcd().stop("kubelet");
      site.host(2).breakEtcd().stop("containerd");
      site.host(3).breakEtcd().mark("dirty/control-plane");
      site.host(4).edit(RISKY);
      site.host(5).powerOff();
      site.api = undefined;
    },
    only: /^cluster|^h5|begin-turn/,
  },
  reboot: { about: "A rolling reboot.", from: ONE, planner: reboot },
};

const UPGRADE = {
  upgrade: {
    about: "From 1.33 to 1.34, with two workers at a time.",
    from: { control: [1, 2, 3], workers: [4, 5, 6], kubernetes: "1.33.4", upgrade: { maxUnavailable: 2 } },
    to: { kubernetes: "1.34.3" },
  },
  "upgrade-while-scaling": {
    about: "h2, h3 and h5 are removed, and h9 joins.",
    from: { ...THREE, kubernetes: "1.34.1" },
    to: { control: [1], workers: [4, 9], kubernetes: "1.34.3" },
    only: /^cluster|drain|begin-turn|join$/,
  },
  "upgrade-with-registry": {
    about: "The registry is seeded while the node runs.",
    from: { control: [1], registry: {}, kubernetes: "1.34.1" },
    to: { kubernetes: "1.34.3" },
    only: /seed|copied/,
  },
  "upgrade-while-shrinking": {
    about: "The control plane h2 is removed first, and then the worker h4.",
    from: { control: [1, 2], workers: [4], kubernetes: "1.34.1" },
    to: { control: [1], workers: [], kubernetes: "1.34.3" },
    only: /capacity|upgraded|drain/,
  },
  "upgrade-to-another-patch": {
    about: "An upgrade to 1.34.2 left h2 broken, and the file now asks for 1.34.3.",
    from: { control: [1, 2, 3], kubernetes: "1.33.4" },
    to: { kubernetes: "1.34.3" },
    arrange(site) {
      site.record.upgrade = { kubernetes: "1.34.2" };
      site.host(2).breakEtcd().mark("dirty/turn");
    },
    only: /drain/,
  },
  "upgrade-that-hosts-have": {
    about: "Only the state has the old version. h1 lacks a file, and h2 has not finished joining.",
    from: { control: [1, 2] },
    arrange(site) {
      site.record.kubernetes = "1.34.1";
      site.host(1).edit(HARMLESS);
      site.host(2).unjoin();
    },
    only: /^cluster/,
  },
};

const ROTATION = {
  rotation: { about: "The first stage of a CA rotation.", from: THREE, planner: rotation("trust") },
  "keys-rewrite": {
    about: "Secrets are rewritten once all API servers have the keys.",
    from: THREE,
    planner: keyRotation("rewrite"),
  },
  "keys-tokens": { about: "A kubelet holds an old token.", from: THREE, planner: keyRotation("tokens", "h4") },
  "keys-drop": { about: "The last stage of a rotation of the keys.", from: THREE, planner: keyRotation("drop") },
  "rotation-of-expired-cas": {
    about: "A single stage, in a cluster that lacks garboard's RBAC.",
    from: ONE,
    arrange: (site) => delete site.api.systemObjects.access,
    planner: rotation("drop", { isAbrupt: true }),
    only: /^cluster|probes/,
  },
  "rotation-with-own-network": {
    about: "The stage that restarts pods, with another pod network.",
    from: { control: [1], ...OWN_NETWORK },
    planner: rotation("clients"),
    only: /^cluster|pod-network/,
  },
};

const RESTORE = {
  "restore-1-stop": {
    about:
      "The first pass of a restore. h3 leaves, and a new host takes the name of h2, which has a backup and an audit log to save.",
    from: THREE,
    to: { control: [1, 7] },
    arrange(site) {
      site.host(2).facts.backups = { names: ["20260101T000000Z.tar"] };
      site.madeByProvider();
      site.restoring({ stopped: false });
      site.blank(7, { hostname: "h2" });
    },
  },
  "restore-2-start": {
    about: "The second pass of a restore.",
    from: THREE,
    arrange: (site) => site.restoring({ stopped: true }),
  },
  "restore-onto-etcd-hosts": {
    about: "The second pass, with an etcd host.",
    from: { control: [1], etcdHosts: [7] },
    arrange: (site) => site.restoring({ stopped: true }),
    only: /prune|join$/,
  },
  "restore-older-keys": {
    about: "The backup is from before a rotation of the keys.",
    from: ONE,
    arrange(site) {
      site.restoring({ stopped: true });
      site.intent.keys = startOver(site.intent.keys, []);
    },
    only: /^cluster/,
  },
  "restore-resumed": {
    about: "The restored API is up. h9 joins, and h4 is dead and dropped.",
    from: ONE,
    to: { workers: [9] },
    arrange(site) {
      site.restoring({ stopped: false });
      site.record.restore.stopped = true;
      site.host(4).powerOff();
    },
    only: /^cluster|drain/,
  },
};

const DEDICATED = { control: [1, 2], workers: [4], etcdHosts: [7, 8, 9] };
const MEMBERSHIP = /^cluster|expel|admit|etcd$|promote|stand-down|-turn|drain|join$/;

const ETCD_HOSTS = {
  "etcd-hosts-create": { about: "Three etcd hosts, two control planes and a worker, on blank hosts.", to: DEDICATED },
  "etcd-hosts-scale": {
    about: "h8 is dead and h9 is not. h5 and h6 take their places, and h3 is a new control plane.",
    from: DEDICATED,
    to: { control: [1, 2, 3], etcdHosts: [5, 6, 7] },
    arrange: (site) => site.host(8).powerOff(),
    only: new RegExp(`${MEMBERSHIP.source}|proxy|backends`),
  },
  "etcd-hosts-repair": {
    about: "h8 has lost its data, and etcd is unhealthy on h9.",
    from: { ...DEDICATED, etcdHosts: [5, 6, 7, 8, 9] },
    arrange(site) {
      site.host(8).loseEtcdData();
      site.host(9).breakEtcd().mark("dirty/control-plane");
      for (const n of [1, 7]) site.host(n).edit(RISKY);
    },
    only: MEMBERSHIP,
  },
  "etcd-hosts-reinstalled": {
    about: "h9 is blank, and its Node is still there. h3 takes the place of both control planes.",
    from: DEDICATED,
    to: { control: [3] },
    arrange: (site) => site.blank(9),
    only: /api$|h9.(promote|delete-node|proxy)/,
  },
  "etcd-hosts-upgrade-without-api": {
    about: "An upgrade that was interrupted on h1 is resumed while etcd is down on every host.",
    from: { ...DEDICATED, kubernetes: "1.33.4" },
    to: { kubernetes: "1.34.3" },
    arrange(site) {
      site.record.upgrade = { kubernetes: "1.34.3" };
      site.host(1).mark("dirty/turn");
      for (const n of [7, 8, 9]) site.host(n).breakEtcd();
      site.api = undefined;
    },
    only: /upgraded|control-plane/,
  },
  "etcd-hosts-upgrade": {
    about: "From 1.33 to 1.34, while h6 takes the place of h9.",
    from: { ...DEDICATED, kubernetes: "1.33.4" },
    to: { etcdHosts: [6, 7, 8], kubernetes: "1.34.3" },
    only: new RegExp(`${MEMBERSHIP.source}|proxy`),
  },
  "etcd-hosts-rotation": {
    about: "The stage of a CA rotation that reissues every certificate.",
    from: DEDICATED,
    planner: rotation("reissue"),
    only: /^cluster|-turn|etcd-certificates|control-plane/,
  },
  "move-to-etcd-hosts": {
    about: "The first pass of a move from the control planes.",
    from: { ...DEDICATED, etcdHosts: [] },
    to: DEDICATED,
    only: MEMBERSHIP,
  },
  "move-to-etcd-hosts-resumed": {
    about: "h1 has left etcd, and still has its data. h2 has yet to leave.",
    from: DEDICATED,
    arrange(site) {
      site.host(2).holdMember(true);
      site.host(1).note({ etcdStarted: true, admitting: true }).facts.traces.push("/var/lib/etcd/member/wal");
    },
    only: MEMBERSHIP,
  },
  "move-to-etcd-hosts-with-changes": {
    about: "Meanwhile kube-proxy and kubeadm's settings change, h4 and h7 are updated, h6 joins, and h5 is removed.",
    from: { ...DEDICATED, workers: [4, 5] },
    to: { workers: [4, 6] },
    isMoving: true,
    arrange(site) {
      for (const n of [1, 2]) site.host(n).holdMember(true);
      for (const n of [4, 7]) site.host(n).edit(RISKY);
      site.outdate("config", "kube-proxy");
    },
    only: new RegExp(`${MEMBERSHIP.source}|probes`),
  },
  "move-to-etcd-hosts-with-broken-members": {
    about: "etcd is unhealthy on h1, which has no steps of its own, and on h2, which has yet to be verified.",
    from: { ...DEDICATED, control: [1, 2, 3] },
    isMoving: true,
    arrange(site) {
      for (const n of [1, 2, 3]) site.host(n).holdMember(true);
      site.host(1).breakEtcd();
      site.host(2).breakEtcd().unmark("done/verified");
    },
    only: /expel|stand-down|probes/,
  },
  "move-to-etcd-hosts-without-api": {
    about: "h1 and h2 have left etcd, and still have their data. h1's update was interrupted.",
    from: DEDICATED,
    isMoving: true,
    arrange(site) {
      for (const n of [1, 2]) site.host(n).breakEtcd().note({ etcdStarted: true }).mark("dirty/control-plane");
      site.host(1).mark("dirty/turn");
      site.api = undefined;
    },
    only: /expel|stand-down|-turn|control-plane/,
  },
  "move-to-control-planes": {
    about: "The first pass of a move back. The etcd hosts are removed in the next.",
    from: DEDICATED,
    to: { etcdHosts: [] },
    only: MEMBERSHIP,
  },
  "move-to-control-planes-resumed": {
    about: "h2 has been promoted, which the state does not know yet.",
    from: DEDICATED,
    to: { etcdHosts: [] },
    arrange: (site) => site.host(2).holdMember(true).note({ etcdStarted: undefined, admitting: true }),
    only: MEMBERSHIP,
  },
  "move-to-control-planes-with-learner": {
    about: "h2 is a learner, and its kubelet has stopped.",
    from: DEDICATED,
    to: { etcdHosts: [] },
    isMoving: true,
    arrange(site) {
      site.host(1).holdMember(false);
      site.host(2).holdLearner().stop("kubelet");
    },
    only: /expel|stand-down|admit|promote|kubelet$|probes/,
  },
  "move-to-control-planes-without-api": {
    about: "The only control plane is a learner, and has new settings to take.",
    from: { control: [1], etcdHosts: [7] },
    to: { etcdHosts: [] },
    isMoving: true,
    arrange(site) {
      site.host(1).holdLearner().mark("dirty/control-plane");
      site.api = undefined;
    },
    only: /expel|stand-down|admit|promote|control-plane|probes/,
  },
};

export const SCENARIOS = { ...CREATE, ...SCALE, ...UPDATE, ...UPGRADE, ...ROTATION, ...RESTORE, ...ETCD_HOSTS };

export function goldenFile(name) {
  return join(import.meta.dirname, `../unit/golden/plans/${name}.txt`);
}

/** Resolves to functions that plan the scenario afresh each time. `folder` is for its cluster file. */
export async function prepare({ about, arrange, only, planner, ...files }, folder) {
  const site = await siteOf(folder, files);
  arrange?.(site);
  const plan = (await planner?.(site)) ?? (() => site.plan());
  return { steps: () => plan().steps, text: () => `# ${about}\n\n${graphText(plan().steps, only)}` };
}
