import assert from "node:assert/strict";
import { setImmediate as tick } from "node:timers/promises";
import { forUnlisted } from "../../src/agent/peer-rules.ts";
import { GarboardError } from "../../src/errors.ts";
import { compareRules } from "../../src/node/firewall/changes.ts";
import { peersOf } from "../../src/node/firewall/peers.ts";
import { minorOf } from "../../src/spec/versions.ts";
import { Objects } from "./api.js";
import { Etcd } from "./etcd.js";
import { Host, snapshotBytes } from "./host.js";
import { Keys } from "./keys.js";

const down = () => new GarboardError("unreachable", "cannot connect", { transient: true });

/**
 * Hosts, their etcd and their API, for the real operations to run against. It checks the rules after every change, and
 * can end a run just before or after any one of them.
 */
export class Site {
  hosts = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].map((number) => new Host(number));
  etcd = new Etcd(this.hosts);
  objects = new Objects();
  keys = new Keys(this);
  documents = new Map();
  violations = [];

  /** Begins a run, which is killed at its `killAt`th change, where a half means just after. */
  begin(killAt, mayStopEtcd) {
    Object.assign(this, {
      killAt,
      mayStopEtcd,
      changes: 0,
      steps: 0,
      sleepers: 0,
      idle: 0,
      stop: new AbortController(),
    });
    // What a failure shows: this run's plans, and what its unfinished steps last waited for.
    Object.assign(this, { plans: [], waits: {} });
    const onEvent = ({ type, plan, step, reason }) => {
      if (plan) this.plans.push(plan.changes.map(({ subject, reasons }) => `${subject}: ${reasons.join("; ")}`));
      if (type === "step-started" || type === "step-waiting") this.waits[step.id] = reason ?? "";
      if (type === "step-done") delete this.waits[step.id];
      this.steps += { "step-started": 1, "step-done": -1, "step-failed": -1 }[type] ?? 0;
    };
    return { signal: this.stop.signal, onEvent, wait: 0, yes: true };
  }

  /** Stands in for every timer. A run in which all steps only wait is stuck. */
  async sleep() {
    this.sleepers++;
    await tick();
    if (this.sleepers-- >= this.steps && ++this.idle > 100) this.stop.abort(new GarboardError("deadline", "stuck"));
    this.stop.signal.throwIfAborted();
  }

  async change(make) {
    const kill = (point) => {
      if (point === this.killAt) this.stop.abort(new GarboardError("interrupted", "killed"));
      this.stop.signal.throwIfAborted();
    };
    const point = ++this.changes;
    kill(point);
    try {
      const [before, serving] = [this.etcd.working, this.hosts.filter((host) => this.serves(host))];
      await make();
      const now = this.etcd.working;
      const isTooSmall = before && this.etcd.voters(before).length <= 2 && this.hosts.some((host) => host.isRestarting);
      assert.ok(!before || now === before || isTooSmall || this.mayStopEtcd, "etcd lost its quorum");
      const isCutOff = (host) => host.isUp && host.apiRuns && !this.serves(host);
      const isRestarting = this.hosts.some((host) => host.isRestarting);
      assert.ok(
        !serving.some(isCutOff) || isRestarting || this.mayStopEtcd,
        "an API server lost every member that it dials",
      );
      this.keys.check();
    } catch (error) {
      this.violations.push(error);
      throw error;
    }
    this.idle = 0;
    kill(point + 0.5);
  }

  async until(condition) {
    while (!condition()) await this.sleep();
  }

  host(address) {
    return this.hosts.find((host) => host.address === address);
  }

  serves(host) {
    return host.apiRuns && this.reachesEtcd(host, host.dialled);
  }

  reachesEtcd(host, addresses = host.asked) {
    const isOpen = (other) => other === host || (other.firewall?.admits(host.address, "tcp", 2379) ?? true);
    return (
      host.isUp && addresses.some((address) => this.etcd.isHealthy(this.host(address)) && isOpen(this.host(address)))
    );
  }

  store() {
    return {
      location: "the model",
      read: async (_, key) => this.documents.get(key),
      write: (_, key, content) => this.change(() => this.documents.set(key, content)),
      remove: async (_, key) => this.documents.delete(key),
      keys: async () => [...this.documents.keys()],
      list: async () => [],
      holder: async () => this.holder,
      lock: async () => ({ release() {} }),
    };
  }

  client(servers) {
    return this.objects.client(async (writes, action) => {
      this.stop.signal.throwIfAborted();
      if (!servers.some(({ nodeAddress }) => this.serves(this.host(nodeAddress)))) {
        throw new GarboardError("api", "no API server answers", { transient: true });
      }
      return writes ? this.change(action) : action();
    }, this.keys);
  }

  facts(address) {
    const host = this.host(address);
    if (!host.isUp) throw down();
    return host.facts(this.etcd.isHealthy(host) ? this.etcd.working.members : undefined);
  }

  async perform(address, { script, args = [], input, output }) {
    const host = this.host(address);
    await tick();
    this.stop.signal.throwIfAborted();
    if (!host.isUp) throw down();
    const isAsking = ["members", "end-grants"].includes(script);
    if (isAsking ? !this.reachesEtcd(host) : script === "cluster" && !this.reachesEtcd(host, host.dialled)) {
      throw new GarboardError("command-failed", "no quorum", { transient: true });
    }
    if (script === "members" && args[0] === "survey") return this.etcd.survey();
    if (script === "snapshot" && args[0] === "encryption-file") return host.text("/etc/kubernetes/pki/encryption.yaml");
    if (script === "backups") return host.tendBackups(args, output);
    if (script === "audit-log") return output.write(`requests to ${address}`);
    if (script === "snapshot") {
      if (!host.asked.some((address) => this.host(address).isUp && this.host(address).data))
        throw new GarboardError("command-failed", "no etcd");
      return output ? output.write(snapshotBytes(Object.values(this.keys.stored).join())) : "1";
    }
    if (script === "started") return "0";
    if (script === "tokens") return this.keys.tokenFiles(host);
    if (script === "found" || script === "end-grants") return "";
    if (script === "ports") return this.probe(host, ...args);
    if (script === "firewall" && args[0] === "show") return host.firewall?.show() ?? "";
    if (script === "reach-etcd") return this.until(() => this.reachesEtcd(host));
    if (script === "start") return this.start(host, args[0]);
    if (script === "reconfigure") return this.reconfigure(host, args[0]);
    if (script === "join") this.checkAdmitted(host);
    if (script === "join") await this.until(() => this.hosts.some((other) => this.serves(other)));
    const effect = this.effects(host, input?.[0])[script];
    assert.ok(effect, `the model does not know the script ${script}`);
    await this.change(() => effect(...args));
    return "";
  }

  startKubelet(host, registers) {
    host.units.add("kubelet");
    host.kubelet = host.layers.kubelet.replace(/.*-/, "v");
    host.clean("kubelet");
    host.token = undefined;
    const servers = this.hosts
      .filter((other) => other.versions["kube-apiserver"] && this.reachesEtcd(other, other.dialled))
      .map(({ versions }) => minorOf(versions["kube-apiserver"]));
    if (host.owner.role !== "control-plane" && !this.mayStopEtcd && !this.isRestoring()) {
      assert.ok(minorOf(host.kubelet) <= Math.min(...servers), "a kubelet is newer than an API server");
    }
    this.objects.register(host, registers);
  }

  isRestoring() {
    return JSON.parse(this.documents.get("cluster.json")).restore !== undefined;
  }

  /** What the node agents do about rules for hosts that are neither listed nor Nodes. */
  closeFirewalls() {
    const others = this.objects.nodes().flatMap(peersOf);
    for (const { firewall } of this.hosts.filter((host) => host.isUp && host.firewall?.settings)) {
      const settings = JSON.parse(firewall.settings);
      const { remove } = forUnlisted(compareRules(settings, others, firewall.facts()), settings, others);
      for (const rule of remove) firewall.rules.delete(rule);
    }
  }

  /** Only a firewall closes a port here. */
  probe(host, action, _, __, ...targets) {
    const outcomes = (action === "dial" ? targets : []).map((target) => {
      const [protocol, address, port] = target.split("/");
      const isOpen = this.host(address).firewall?.admits(host.address, protocol, Number(port)) ?? true;
      return `${target} ${host.address} ${isOpen ? "open" : "no answer"}`;
    });
    return outcomes.join("\n");
  }

  /** A node starts only once its firewall and those of the running nodes let each other in. */
  checkAdmitted(host) {
    const listed = JSON.parse(this.documents.get("cluster.json")).hosts.filter(({ leaving }) => !leaving);
    const isNode = (one) =>
      one.isUp && one.markers.has("done/joined") && listed.some(({ machineId }) => machineId === one.machineId);
    for (const other of this.hosts.filter((one) => one !== host && isNode(one))) {
      for (const [to, from] of [
        [host, other],
        [other, host],
      ]) {
        if (to.firewall?.admits(from.address, "udp", 8472) === false)
          this.violations.push(new Error(`${host.address} starts while ${to.address} shuts out ${from.address}`));
      }
    }
  }

  async start(host, stage) {
    if (["etcd", "learner", "member", "kubelet"].includes(stage)) this.checkAdmitted(host);
    if (stage === "join") await this.until(() => this.hosts.some((other) => this.serves(other)));
    await this.change(() => {
      if (stage === "kube-apiserver") {
        this.startApiServer(host);
      } else if (stage === "controllers" || stage === "join") {
        this.startKubelet(host, true);
        host.clean("control-plane", "etcd", "components");
        host.markers.add("done/joined");
      } else {
        if (stage === "member") assert.ok(host.units.has("kubelet"), "etcd is started without a kubelet");
        host.units.add("kubelet");
        if (stage !== "kubelet") this.startMember(host);
      }
    });
    if (stage === "etcd") await this.until(() => this.etcd.isHealthy(host));
    if (stage === "kube-apiserver" || stage === "controllers") await this.until(() => this.serves(host));
  }

  startMember(host) {
    assert.ok(host.data, "etcd is started without data");
    assert.ok(host.certificates["etcd/peer"] && host.settings().etcd.local, "etcd is started without its files");
    host.etcdRuns = true;
    host.versions.etcd = "3.5.16-0";
    if (host.owner.role === "etcd") host.applied = host.settings().kubernetesVersion;
    Object.assign(host.data.member, { hasRun: true, clientUrl: host.address });
  }

  startApiServer(host) {
    const dialled = host.etcdServers;
    if (!host.apiRuns || host.markers.has("dirty/components") || dialled.join() !== host.dialled.join())
      this.keys.load(host);
    Object.assign(host, { apiRuns: true, dialled });
    host.versions["kube-apiserver"] = host.applied = host.settings().kubernetesVersion;
  }

  async reconfigure(host, target) {
    if (target === "kubelet") return this.change(() => this.startKubelet(host, true));
    const { kubernetesVersion, etcd } = host.settings();
    const isServer = host.owner.role === "control-plane";
    if (host.hasMember && !etcd.local) this.violations.push(new Error(`${host.address} has a member and no manifest`));
    if (host.hasMember && (host.markers.has("dirty/etcd") || host.applied !== kubernetesVersion)) {
      // The script's own wait for a member to spare is left out, so that only the plan's order protects the quorum.
      try {
        await this.change(() => Object.assign(host, { isRestarting: true, apiRuns: false }));
        for (let i = 0; i < 20; i++) await tick();
      } finally {
        host.isRestarting = false;
      }
    }
    await this.until(() => this.reachesEtcd(host) && this.reachesEtcd(host, host.etcdServers));
    await this.change(() => {
      if (isServer) this.startApiServer(host);
      host.applied = kubernetesVersion;
      host.clean("control-plane", "etcd", "components");
    });
  }

  effects(host, input) {
    const certificate = () => /^.*END CERTIFICATE-----\n/s.exec(input)?.[0];
    return {
      claim(clusterId, clusterName, node, role) {
        host.owner ??= { clusterId, clusterName, node, role };
        host.markers.add("done/claimed");
      },
      reset: () => {
        const live = this.objects.all[`/api/v1/nodes/${host.owner?.node}`];
        const hasPods = host.units.has("kubelet") && live?.status.nodeInfo.machineID === host.machineId;
        const canDrain = this.hosts.some((other) => this.serves(other)) && !this.isRestoring();
        assert.ok(!hasPods || !canDrain || live.spec.unschedulable, `${host.owner?.node} is reset without a drain`);
        host.reset();
      },
      firewall: (...args) => host.firewall?.change(...args),
      files: () => host.writeFiles(input),
      layer(name, digest, _, targets, mode) {
        host.staged[name] = digest;
        if (mode === "stage") return;
        delete host.staged[name];
        host.layers[name] = digest;
        host.dirty(targets);
      },
      container: (_, reference, digest) => Object.assign(host.containers, { [reference]: digest }),
      service(target, unit) {
        host.units.add(unit);
        host.clean(target, target === "proxy" && "backends");
      },
      generation(id, since, ...known) {
        if (host.owner?.clusterId !== id) return;
        for (const marker of [...host.markers].filter((one) => one.startsWith("done/generation-"))) {
          const at = marker.replace(/.*-/, "");
          assert.ok(known.includes(at) || Number(at) <= Number(since), "an older state writes to a host");
          host.markers.delete(marker);
        }
        host.markers.add(`done/generation-${known.at(-1)}`);
      },
      restarts: (targets) => host.dirty(targets),
      backends: () => host.clean("backends"),
      share: (what) => void host.markers[what === "open" ? "add" : "delete"]("done/sharing"),
      hold() {},
      "serving-certificate"() {
        host.certificates.kubelet = certificate();
        host.dirty("kubelet");
      },
      "kubelet-identity"() {
        host.certificates["kubelet.conf"] = certificate() ?? host.certificates["kubelet.conf"];
        host.trustAsKubelet();
        host.dirty("kubelet");
      },
      render: (scope, _, ...names) => scope !== "all" || host.render(names),
      "etcd-certificates": (_, ...names) => host.installEtcdCertificates(input, names),
      "seed-etcd": (...args) => {
        const known = this.etcd.clusters.size;
        if (!host.versions.etcd) this.etcd.seed(host, ...args);
        if (args[0] === "snapshot" && this.etcd.clusters.size > known) this.keys.restore();
      },
      compact() {},
      members: (...args) => this.etcd.change(args),
      "stand-down"(what) {
        if (what === "lead") return;
        host.clean("turn");
        if (what === "etcd") return host.stopMember();
        host.apiRuns = false;
        if (what === "api") return;
        for (const marker of ["done/joined", "done/verified"]) host.markers.delete(marker);
        host.standDown();
      },
      join: async () => {
        host.certificates["kubelet.conf"] = await this.hosts.find((other) => this.serves(other)).leaf("ca");
        host.trustAsKubelet();
        this.startKubelet(host, true);
        host.markers.add("done/joined");
      },
      update: (what) => (what === "begin" ? host.dirty("turn") : host.clean("turn")),
      cluster: (object, _, how) => how === "print" || this.objects.install(object, host.trusts["super-admin.conf"]),
      verify: (what) => host.markers[{ begin: "delete", done: "add" }[what] ?? "has"]("done/verified"),
      "keep-found"() {},
    };
  }
}
