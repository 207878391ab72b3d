import { createSign } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { parse } from "yaml";
import { etcdctl } from "./hosts.js";
import { start } from "./run.js";
import { KUBECTL } from "./setup.js";
import { BUSYBOX } from "./workload.js";

const PKI = "/etc/kubernetes/pki";
const TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token";
export const ROBOT = "system:serviceaccount:keys:robot";

function manifests(worker) {
  const named = (name, more) => ({ name, namespace: "keys", ...more });
  // Like a program that reads its token only when it starts.
  const container = { name: "main", image: BUSYBOX, command: ["sh", "-ec", `cp ${TOKEN} /first; exec sleep 9999`] };
  const spec = {
    serviceAccountName: "robot",
    terminationGracePeriodSeconds: 1,
    tolerations: [{ operator: "Exists" }],
    nodeSelector: { "node-role.kubernetes.io/control-plane": "" },
    containers: [container],
  };
  const labels = { app: "reader" };
  const annotations = { "kubernetes.io/service-account.name": "robot" };
  const items = [
    { kind: "Namespace", metadata: { name: "keys" } },
    { kind: "ServiceAccount", metadata: named("robot") },
    { kind: "Secret", metadata: named("plain"), stringData: { word: "plain" } },
    { kind: "Secret", metadata: named("fixed"), stringData: { word: "fixed" }, immutable: true },
    { kind: "Secret", metadata: named("legacy", { annotations }), type: "kubernetes.io/service-account-token" },
    { kind: "Pod", metadata: named("lone"), spec },
    ...(worker
      ? [{ kind: "Pod", metadata: named(worker), spec: { ...spec, nodeSelector: {}, nodeName: worker } }]
      : []),
    {
      ...{ apiVersion: "apps/v1", kind: "Deployment", metadata: named("reader") },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    },
  ];
  return JSON.stringify({ apiVersion: "v1", kind: "List", items: items.map((one) => ({ apiVersion: "v1", ...one })) });
}

/** Makes a request again and again while `change` runs. Resolves to the numbers of those that worked, and the longest gap in seconds. */
export async function during(change, request) {
  const [answered, times] = [[], [Date.now()]];
  let isOver = false;
  const end = () => {
    isOver = true;
  };
  change.then(end, end);
  for (let i = 0; !isOver; i++) {
    const works = await request(i).then(
      () => true,
      () => false,
    );
    if (works) answered.push(i);
    if (works) times.push(Date.now());
    await sleep(works ? 2000 : 200);
  }
  return { answered, gap: Math.max(...[...times.slice(1), Date.now()].map((at, i) => at - times[i])) / 1000 };
}

/** Secrets and holders of tokens in a lab cluster, and checks of them that use none of garboard's code. */
export class KeyWitness {
  constructor(lab, planes) {
    Object.assign(this, { lab, planes });
  }

  kubectl = (...args) => this.lab.kubectl(["--namespace", "keys", ...args]);

  /** `worker` gets a pod of its own name. */
  async deploy(worker) {
    await this.lab.kubectl(["apply", "-f", "-"], manifests(worker));
    await this.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s");
    await this.kubectl("rollout", "status", "deployment/reader", "--timeout=120s");
    this.lone = (await this.lab.get("--namespace=keys", "pod", "lone")).metadata.uid;
    await this.noteKeys();
  }

  /** Signs a token with the key that the cluster has now. */
  async noteKeys() {
    const { lab, planes } = this;
    const issued = (await this.kubectl("create", "token", "robot", "--duration=6h")).trim().split(".");
    const claims = { ...JSON.parse(Buffer.from(issued[1], "base64url")), jti: undefined };
    const signed = `${issued[0]}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
    const key = await lab.sh(planes[0], `cat ${PKI}/sa.key`);
    this.token = `${signed}.${createSign("RSA-SHA256").update(signed).sign(key, "base64url")}`;
    this.prefixes = await this.keyPrefixes(planes[0]);
    expect(await this.usersOf(this.token)).toEqual(planes.map(() => ROBOT));
  }

  async keyPrefixes(plane) {
    const { providers } = parse(await this.lab.sh(plane, `cat ${PKI}/encryption.yaml`)).resources[0];
    return providers
      .flatMap(({ secretbox }) => secretbox?.keys ?? [])
      .map(({ name }) => `k8s:enc:secretbox:v1:${name}:`);
  }

  /** Whom each API server takes this token for. */
  async usersOf(token) {
    const { lab, planes } = this;
    const ca = join(lab.folder, "witness-ca.crt");
    await writeFile(ca, await lab.sh(planes[0], `cat ${PKI}/ca.crt`));
    const ask = async (plane) => {
      const flags = ["--kubeconfig=/dev/null", `--server=https://${lab.address(plane)}:6443`, `--token=${token}`];
      const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
      const command = [KUBECTL, ...flags, `--certificate-authority=${ca}`, "create", "--raw", path, "-f", "-"];
      const input = JSON.stringify({ apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" });
      const { status, stdout, stderr } = await start(lab.network.inside(...command), { input }).done;
      if (status === 0) return JSON.parse(stdout).status.userInfo.username;
      return /Unauthorized|must be logged in/.test(stderr) ? "refused" : stderr;
    };
    return Promise.all(planes.map(ask));
  }

  /** Whom each API server takes this pod for. */
  async usersOfPod(name) {
    return this.usersOf(await this.kubectl("exec", name, "--", "cat", TOKEN));
  }

  /** Writes Secrets through each API server in turn until `change` ends, and finds them all. Resolves to the longest gap in seconds. */
  async checkWrites(change) {
    const { lab, planes } = this;
    const { answered, gap } = await during(change, (i) => {
      const server = [`--server=https://${lab.address(planes[i % planes.length])}:6443`, "--request-timeout=3s"];
      return this.kubectl(...server, "create", "secret", "generic", `write-${i}`, "--from-literal=a=b");
    });
    console.log(`${answered.length} Secrets were written, at most ${gap} s apart`);
    await change;
    const stored = (await this.kubectl("get", "secrets", "-o", "name")).split("\n");
    expect.soft(stored).toEqual(expect.arrayContaining(answered.map((i) => `secret/write-${i}`)));
    return gap;
  }

  async checkSecrets() {
    for (const name of ["plain", "fixed"]) {
      expect.soft(atob((await this.lab.get("--namespace=keys", "secret", name)).data.word)).toBe(name);
    }
  }

  async checkOldTokenIsRefused() {
    expect.soft(await this.usersOf(this.token)).toEqual(this.planes.map(() => "refused"));
  }

  /** After a rotation: the old keys open nothing, and all that had a token has one that works. */
  async checkRotated({ keptPods = false } = {}) {
    const { lab, planes } = this;
    await this.checkOldTokenIsRefused();
    await this.checkSecrets();

    const [prefix, ...others] = await this.keyPrefixes(planes[0]);
    expect.soft([others, this.prefixes.includes(prefix)]).toEqual([[], false]);
    const { kvs } = JSON.parse(await etcdctl(lab, planes[0], "get", "--prefix", "/registry/secrets/", "-w", "json"));
    expect.soft([...new Set(kvs.map(({ value }) => atob(value).slice(0, prefix.length)))]).toEqual([prefix]);
    for (const plane of planes) {
      const found = await lab.sh(
        plane,
        "grep -aoE 'k8s:enc:secretbox:v1:[^:]+:' /var/lib/etcd/member/snap/db | sort -u",
      );
      expect.soft(found.trim(), `the database of ${plane}`).toBe(prefix);
    }

    await this.kubectl("rollout", "status", "deployment/reader", "--timeout=120s");
    const tokens = {
      "the Secret": atob((await lab.get("--namespace=keys", "secret", "legacy")).data.token),
      "the pod without a controller": await this.kubectl("exec", "lone", "--", "cat", TOKEN),
      "the Deployment": await this.kubectl("exec", "deployment/reader", "--", "cat", keptPods ? TOKEN : "/first"),
    };
    for (const [holder, token] of Object.entries(tokens)) {
      expect.soft(await this.usersOf(token), holder).toEqual(planes.map(() => ROBOT));
    }
    const { metadata, status } = await lab.get("--namespace=keys", "pod", "lone");
    expect.soft([metadata.uid, status.containerStatuses[0].restartCount]).toEqual([this.lone, 0]);
  }
}
