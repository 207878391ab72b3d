import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { planCluster } from "../../src/cluster/plan/cluster.ts";
import { sha256 } from "../../src/os/files.ts";
import { newRecord } from "../../src/state/state.ts";
import { bareFacts, intentOf, membersOf, settle } from "./settled.js";
import { DOWN, keys } from "./world.js";

// A cluster as the planner sees it, which a test can damage before it asks for a plan. Host 7 is h7, at 10.0.0.7.

/** Fixed here, so that a new layer in the stock image changes no golden graph. */
const LAYERS = [
  ...["base", "containerd", "kubeadm", "kubelet", "kubectl", "nodejs", "etcd-tools", "keepalived", "registry"],
  ...["pause-image", "etcd-image", "kube-apiserver-image"],
];

const WAL = "/var/lib/etcd/member/wal";

function documentsOf({ control, workers = [], etcdHosts = [], settings, documents = [], layers: _, ...spec }) {
  const group = (name, role, hosts) => ({ name, role, hosts: hosts.map((n) => `10.0.0.${n}`), ...settings });
  const groups = [group("control", "control-plane", control), group("workers", "worker", workers)];
  if (etcdHosts.length > 0) groups.push(group("etcd", "etcd", etcdHosts));
  const head = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" } };
  return [{ ...head, spec: { kubernetes: "1.34.3", copies: "direct", groups, ...spec } }, ...documents];
}

/** `layers` are added to the image, as a recipe would. */
function imageAdjuster({ layers = [] }) {
  return (variant) => {
    const added = layers.map((name) => ({ name, content: { size: 1e6 } }));
    variant.layers = [...variant.layers.filter(({ name }) => LAYERS.includes(name)), ...added];
    for (const layer of variant.layers) layer.digest = `sha256:${sha256(layer.name + variant.kubernetes)}`;
  };
}

class Host {
  constructor(site, number) {
    this.site = site;
    this.name = `h${number}`;
    this.address = `10.0.0.${number}`;
    this.facts = site.facts[this.address];
    this.installation = this.facts?.installation;
    this.record = site.record.hosts.find(({ name }) => name === this.name);
    this.live = site.api?.nodes.find(({ metadata }) => metadata.name === this.name);
  }

  powerOff() {
    this.site.off.add(this.address);
    return this.notReady();
  }

  notReady() {
    if (this.live) this.live.status.conditions = [{ type: "Ready", status: "Unknown" }];
    return this;
  }

  unregister() {
    if (this.site.api) this.site.api.nodes = this.site.api.nodes.filter((node) => node !== this.live);
    return this;
  }

  cordon() {
    if (this.live) this.live.metadata.annotations = { ...this.live.metadata.annotations, "garboard/cordoned": "" };
    return this;
  }

  stop(...units) {
    this.facts.activeUnits = this.facts.activeUnits.filter((unit) => !units.includes(unit));
    return this;
  }

  mark(...markers) {
    this.installation.markers.push(...markers);
    return this;
  }

  unmark(...markers) {
    this.installation.markers = this.installation.markers.filter((marker) => !markers.includes(marker));
    return this;
  }

  /** Somebody has changed the file whose path ends so. */
  edit(end) {
    this.installation.files.find(({ path }) => path.endsWith(end)).digest = "edited";
    return this;
  }

  loseLayers(...names) {
    const { layers, containers } = this.installation;
    for (const name of names) {
      delete layers[name];
      const image = Object.keys(containers).find((reference) => reference.includes(`/${name.replace("-image", ":")}`));
      if (name.endsWith("-image")) delete containers[image];
    }
    return this;
  }

  loseCertificates(...names) {
    for (const name of names) delete this.installation.certificates[name];
    return this;
  }

  /** Its etcd member no longer answers. */
  breakEtcd() {
    this.installation.members = undefined;
    return this;
  }

  loseEtcdData() {
    this.facts.traces = [];
    return this.breakEtcd();
  }

  /** While etcd moves, a control plane has the member that etcd lists, or has given it up. */
  holdMember(isHeld) {
    const { facts, installation, name, address, site } = this;
    const all = Object.values(site.facts).flatMap((one) => (one.installation?.members ? one.installation : []));
    const others = all[0].members.filter((member) => member.name !== name);
    const members = isHeld ? [...others, { id: name, name, peerUrl: `https://${address}:2380` }] : others;
    for (const one of all) one.members = members;
    installation.members = isHeld ? members : undefined;
    facts.traces = facts.traces.filter((path) => path !== WAL).concat(isHeld ? WAL : []);
    return this.note({ etcdStarted: isHeld || undefined });
  }

  /** A move of etcd was interrupted before it had a vote. */
  holdLearner() {
    this.holdMember(true).installation.members.at(-1).isLearner = true;
    return this.breakEtcd().note({ etcdStarted: undefined, admitting: true });
  }

  /** Its join was interrupted after the host had been prepared. */
  unjoin() {
    return this.unmark("done/joined", "done/verified").unregister();
  }

  note(changes) {
    Object.assign(this.record, changes);
    return this;
  }
}

class Site {
  off = new Set();

  constructor(intent, { facts = {}, api, record } = {}) {
    this.intent = intent;
    this.facts = facts;
    this.api = api;
    this.record = record ?? newRecord(intent.file.cluster, intent.image.kubernetes, "3.5.16-0");
    for (const { metadata, status } of api?.nodes ?? [])
      status.nodeInfo.machineID = `id-10.0.0.${metadata.name.slice(1)}`;
  }

  host(number) {
    return new Host(this, number);
  }

  /** No member has started yet, so no host has joined. */
  beforeBootstrap() {
    for (const { name } of this.record.hosts)
      this.host(name.slice(1)).unjoin().loseEtcdData().note({ etcdStarted: undefined });
    this.api = undefined;
  }

  /** A restore has begun. Once it has `stopped` them, the control planes have no etcd data. */
  restoring({ stopped }) {
    this.record.restore = { id: "r", path: "/backup.tar", digest: "d", revision: 1, dead: [], stopped };
    if (!stopped) return;
    for (const { name } of this.record.hosts.filter(({ role }) => role !== "worker"))
      this.host(name.slice(1)).unjoin().loseEtcdData().stop("kubelet").note({ etcdStarted: undefined });
    this.record.initialMembers = [];
    this.api = undefined;
  }

  /** A blank machine is at this address, in place of any that was. */
  blank(number, changes) {
    this.facts[`10.0.0.${number}`] = { ...bareFacts(`10.0.0.${number}`), ...changes };
  }

  /** Its control planes keep an audit log, on disks that their provider destroys. */
  madeByProvider() {
    const { cluster } = this.record;
    this.record.cluster = { ...cluster, spec: { ...cluster.spec, provider: "local", defaults: 1 } };
  }

  /** These system objects were made from other settings. */
  outdate(...names) {
    for (const name of names) this.api.systemObjects[name] = "old";
  }

  observe(address) {
    return this.off.has(address) ? DOWN : { facts: this.facts[address] ?? bareFacts(address) };
  }

  /** What the commands that have no cluster file see. */
  ownHosts() {
    const others = Object.fromEntries(
      this.record.hosts.map(({ name, target }) => [name, this.observe(target.address)]),
    );
    const hosts = this.record.hosts.flatMap((host) =>
      others[host.name].facts ? { ...host, ...others[host.name] } : [],
    );
    return { hosts, others, api: this.api };
  }

  plan() {
    const { intent, record, api } = this;
    const members = membersOf(intent.file.cluster).map((member) => ({
      ...member,
      ...this.observe(member.target.address),
    }));
    return planCluster({ ...intent, status: record.status, record }, { members, others: this.ownHosts().others, api });
  }
}

/**
 * `from` is the file that the cluster was made with, if it exists, and `to` what has changed in it since.
 * Each is a spec, with `control`, `workers` and `etcdHosts` as lists of numbers, and `settings` for every group.
 * With `isMoving`, the hosts have the files of a move of etcd already.
 */
export async function siteOf(folder, { from, to, isMoving }) {
  // For a file that names an external etcd.
  writeFileSync(join(folder, "ca.crt"), keys.etcdCa.cert);
  writeFileSync(join(folder, "ca.key"), keys.etcdCa.key);
  const status = isMoving ? { movingEtcd: true } : {};
  const settled = from && (await settle(folder, documentsOf(from), imageAdjuster(from), status));
  const file = { ...from, ...to };
  return new Site(await intentOf(folder, documentsOf(file), imageAdjuster(file)), settled);
}
