import { randomBytes } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { KubeClient, parse, routeTo } from "../../../dist/kube/client.js";
import { startApiServer } from "../api-server.js";
import { closedNetwork } from "../namespace.js";
import { run, start, succeeded } from "../run.js";
import { namespace } from "./draw.js";
import { startProber } from "./prober.js";

// A real API server, the real kernel and the agent's own code, with namespaces for the nodes and their pods. The node a is
// a control plane, and b a worker. Whatever a kubelet would do, the caller does.

const own = (path) => fileURLToPath(new URL(path, import.meta.url));
const PLUGIN = own("../../../assets/node/cni-policy.sh");
/** As the agent's unit has them. */
const NODE_FLAGS = ["--max-semi-space-size=1", "--v8-pool-size=1"];
const NUMBER = { a: 1, b: 2 };

/** The sysctls that would show bridged packets to nftables are off, and protocols have no names: the agent must need neither. */
const NODE = `
  mount -t tmpfs run /run; mount -t tmpfs lib /var/lib; mkdir -p /var/lib/cni/results
  [ ! -e /etc/protocols ] || mount --bind /dev/null /etc/protocols
  cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding; echo 0 >ipv6/conf/default/accept_dad
  for file in bridge/bridge-nf-call-ip*tables; do echo 0 >$file; done
  ip link set lo up; ip link add cni0 address 02:00:00:00:00:0$0 up type bridge
  ip address add 10.244.$0.1/24 dev cni0; ip address add fd00:1:0:$0::1/64 dev cni0
  echo ready >&2; exec sleep infinity`;

const LINK = `
  ip link set eth0 up; ip address add 10.0.0.$0/24 dev eth0; ip address add fd00::$0/64 dev eth0
  ip route add 10.244.$1.0/24 via 10.0.0.$1; ip route add fd00:1:0:$1::/64 via fd00::$1`;

const POD = `
  echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  ip link add eth0 up address $5 type veth peer $0 netns $1
  ip address add $2/24 dev eth0; ip address add $3/64 dev eth0
  ip route add default via 10.244.$4.1; ip route add default via fd00:1:0:$4::1`;

export class Rig {
  holders = {};
  agents = {};
  cleanUps = [];
  connections = new Set();
  isApiUp = true;

  async start(folder) {
    this.server = await startApiServer(folder);
    const { port, token, caFile } = this.server;
    const credentials = { ca: readFileSync(caFile), token: () => token, serverName: "127.0.0.1" };
    const limits = { sockets: 16, timeout: 60_000 };
    const { signal } = new AbortController();
    setMaxListeners(0, signal);
    this.api = new KubeClient([routeTo(`127.0.0.1:${port}`)], credentials, signal, limits);
    this.socket = join(folder, "api");
    const relay = createServer((near) => {
      if (!this.isApiUp) return near.destroy();
      const far = connect(port, "127.0.0.1");
      for (const [one, other] of [
        [near, far],
        [far, near],
      ]) {
        this.connections.add(one);
        one.on("error", () => {}).on("close", () => this.connections.delete(one) && other.end());
        one.pipe(other);
      }
    }).listen(this.socket);
    this.cleanUps.push(() => relay.close());

    await this.api.apply(namespace("garboard-network"));
    for (const [name, n] of Object.entries(NUMBER)) {
      const holder = start(["unshare", "--net", "--mount", "sh", "-ec", NODE, String(n)]);
      this.cleanUps.push(() => holder.child.kill("SIGKILL"));
      await holder.until(/ready/);
      this.holders[name] = String(holder.child.pid);
      await this.addNode(name, n);
    }
    await this.sh("a", "ip link add eth0 type veth peer eth0 netns $0", this.holders.b);
    await Promise.all([this.sh("a", LINK, "1", "2"), this.sh("b", LINK, "2", "1")]);
    for (const name of Object.keys(NUMBER)) this.startAgent(name);
    return this;
  }

  async stop() {
    await Promise.all(Object.keys(this.agents).map((name) => this.stopAgent(name)));
    this.setApi(false);
    for (const cleanUp of this.cleanUps) cleanUp();
    this.api?.close();
    await this.server?.stop();
  }

  kubectl = async (args, input) => succeeded(await this.server.kubectl(args, input));

  inside(node, ...command) {
    return ["nsenter", "--target", this.holders[node], "--net", "--mount", ...command];
  }

  sh(node, script, ...args) {
    return run(this.inside(node, "sh", "-ec", script, ...args));
  }

  /** For the agents alone. */
  setApi(isUp) {
    this.isApiUp = isUp;
    if (!isUp) for (const connection of this.connections) connection.destroy();
  }

  addNode(name, n) {
    const spec = { podCIDRs: [`10.244.${n}.0/24`, `fd00:1:0:${n}::/64`] };
    return this.api.apply({ apiVersion: "v1", kind: "Node", metadata: { name }, spec });
  }

  startAgent(name) {
    const role = name === "a" ? "control-plane" : "worker";
    const settings = { name, role, hasOverlay: true, families: [{ version: 4 }, { version: 6 }] };
    const { token, caFile } = this.server;
    const env = { AGENT: JSON.stringify({ settings, socket: this.socket, token, caFile }) };
    this.agents[name] = start(this.inside(name, process.execPath, ...NODE_FLAGS, own("agent-main.js")), {
      env,
      detached: true,
    });
    this.agents[name].child.stderr.on("data", (text) => this.onLog?.(`${name}: ${text}`));
  }

  async stopAgent(name) {
    const { child } = this.agents[name];
    delete this.agents[name];
    // With its monitors.
    process.kill(-child.pid, "SIGKILL");
    await once(child, "exit");
  }

  async host(name) {
    const prober = await startProber(this.inside(name, process.execPath));
    this.cleanUps.push(prober.stop);
    return { name, node: name, prober, addresses: [`10.0.0.${NUMBER[name]}`, `fd00::${NUMBER[name]}`] };
  }

  async create(object) {
    const path = `/api/v1/namespaces/${object.metadata.namespace}/pods`;
    return parse(await this.api.send({ method: "POST", path, body: object }), path);
  }

  report({ metadata }, addresses) {
    const status = { phase: "Running", podIP: addresses[0], podIPs: addresses.map((ip) => ({ ip })) };
    return this.api.patch(`/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/status`, { status });
  }

  /**
   * Makes the Pod and its network, at the address that ends in `last`. `add` calls the CNI plugin, and `note` leaves only
   * what the runtime notes of a pod that is older than the plugin.
   */
  async attach(object, last) {
    const pod = await this.create(object);
    const { name, namespace, uid } = pod.metadata;
    const [node, n] = [pod.spec.nodeName, NUMBER[pod.spec.nodeName]];
    const addresses = [`10.244.${n}.${last}`, `fd00:1:0:${n}::${last}`];
    const device = `veth${randomBytes(4).toString("hex")}`;
    const { inside, stop } = await closedNetwork();
    this.cleanUps.push(stop);
    // One MAC address for each IP address, so that no neighbour has to learn of a new owner.
    await run(
      inside("sh", "-ec", POD, device, this.holders[node], ...addresses, String(n), `02:00:00:00:0${n}:${last}`),
    );
    await this.sh(node, "ip link set $0 master cni0 up", device);

    const interfaces = [{ name: "cni0" }, { name: device }, { name: "eth0", sandbox: "/var/run/netns/cni-0" }];
    const result = { cniVersion: "1.0.0", interfaces, ips: addresses.map((address) => ({ address: `${address}/24` })) };
    const cniArgs = Object.entries({ K8S_POD_NAMESPACE: namespace, K8S_POD_UID: uid });
    const plugin = (CNI_COMMAND) => {
      const env = { CNI_COMMAND, CNI_CONTAINERID: uid, CNI_ARGS: cniArgs.map((pair) => pair.join("=")).join(";") };
      return run(this.inside(node, "sh", PLUGIN), { env, input: JSON.stringify({ prevResult: result }) });
    };
    const prober = await startProber(inside(process.execPath));
    this.cleanUps.push(prober.stop);
    return {
      ...{ name, node, pod, addresses, prober, inside, result },
      add: () => plugin("ADD"),
      note: () =>
        this.sh(node, 'echo "$1" >/var/lib/cni/results/garboard-$0-eth0', uid, JSON.stringify({ cniArgs, result })),
      detach: () => Promise.all([plugin("DEL"), this.sh(node, "ip link delete $0", device)]),
    };
  }

  async run(object, last) {
    const actor = await this.attach(object, last);
    await actor.add();
    await this.report(actor.pod, actor.addresses);
    return actor;
  }
}
