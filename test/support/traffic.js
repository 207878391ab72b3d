import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { start } from "./run.js";
import { BUSYBOX } from "./workload.js";

export const VIRTUAL_IP = "10.77.0.100";

const CLIENT = fileURLToPath(new URL("traffic-client.js", import.meta.url));
const NODE_PORT = 30080;

/** Two replicas, set up as one would for production: a probe, a budget, and a moment to stop in. */
function manifests() {
  const metadata = { name: "shop", namespace: "traffic" };
  const labels = { app: "shop" };
  const container = {
    name: "shop",
    image: BUSYBOX,
    command: ["sh", "-ec", "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"],
    readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
  };
  const template = { metadata: { labels }, spec: { terminationGracePeriodSeconds: 3, containers: [container] } };
  const selector = { matchLabels: labels };
  const ports = [{ port: 80, targetPort: 8080, nodePort: NODE_PORT }];
  const items = [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: "traffic" } },
    { apiVersion: "v1", kind: "ServiceAccount", metadata },
    { apiVersion: "apps/v1", kind: "Deployment", metadata, spec: { replicas: 2, selector, template } },
    { apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata, spec: { minAvailable: 1, selector } },
    { apiVersion: "v1", kind: "Service", metadata, spec: { type: "NodePort", selector: labels, ports } },
  ];
  return JSON.stringify({ apiVersion: "v1", kind: "List", items });
}

/** A writer of numbered ConfigMaps, through the virtual IP, and a caller of a Service. Neither uses garboard's code. */
export class Traffic {
  constructor(lab) {
    this.lab = lab;
    this.log = join(lab.folder, "traffic");
  }

  async deploy() {
    const { kubectl } = this.lab;
    await kubectl(["apply", "-f", "-"], manifests());
    await kubectl("-n traffic create rolebinding shop --clusterrole=admin --serviceaccount=traffic:shop".split(" "));
    await kubectl("-n traffic rollout status deployment/shop --timeout=120s".split(" "));
  }

  /** The Service is called at the worker `through`, and the CAs are the ones that it trusts at that moment. */
  async start(through) {
    const { lab } = this;
    await this.deploy();
    await writeFile(this.log, "");
    const TOKEN = (await lab.kubectl("-n traffic create token shop --duration=6h".split(" "))).trim();
    const ca = join(lab.machines.get(through).folder, "upper/etc/kubernetes/pki/ca.crt");
    const args = [this.log, `${VIRTUAL_IP}:6443`, ca, `http://${lab.address(through)}:${NODE_PORT}/`];
    this.client = start(lab.network.inside(process.execPath, CLIENT, ...args), { env: { TOKEN } });
    await sleep(2000);
  }

  async stop() {
    this.client?.child.kill();
    await this.client?.done;
  }

  async answers(kind) {
    const lines = (await readFile(this.log, "utf8")).split("\n").map((line) => line.split(" "));
    return lines.filter(([which]) => which === kind).map(([, n, at]) => ({ n, at: Number(at) }));
  }

  /** The longest time without an answer while `change` runs, in seconds. */
  async gapsDuring(change) {
    const from = Date.now();
    await change();
    await sleep(1000);
    const to = Date.now();
    const longest = async (kind) => {
      const times = [from, ...(await this.answers(kind)).map(({ at }) => at).filter((at) => at > from && at < to), to];
      return Math.max(...times.slice(1).map((at, i) => at - times[i])) / 1000;
    };
    return { api: await longest("api"), service: await longest("service") };
  }

  /** How many calls of the Service get no answer while `change` runs. */
  async callsLostDuring(change) {
    const before = (await this.answers("service")).length;
    await this.gapsDuring(change);
    const ended = Date.now();
    // Calls are numbered, so a loss at the end shows only in the next answer.
    while ((await this.answers("service")).at(-1).at < ended) {
      assert(Date.now() < ended + 60_000, "the Service no longer answers");
      await sleep(250);
    }
    const answered = (await this.answers("service")).slice(before - 1).map(({ n }) => Number(n));
    assert(answered.length > 40, `only ${answered.length} calls were answered`);
    return answered.at(-1) - answered[0] + 1 - answered.length;
  }

  /** How many writes were acknowledged, and those of them that kubectl does not find. */
  async audit() {
    const acknowledged = (await this.answers("api")).map(({ n }) => `configmap/write-${n}`);
    const stored = new Set((await this.lab.kubectl("-n traffic get configmaps -o name".split(" "))).split("\n"));
    return { acknowledged: acknowledged.length, lost: acknowledged.filter((name) => !stored.has(name)) };
  }
}
