import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { writeTree } from "./images.js";
import { makeCertificate } from "./openssl.js";
import { run } from "./run.js";
import { BUSYBOX } from "./workload.js";

/** Production's nodes have this image, as if they had pulled it. The cluster image lacks it. */
export const PULLED = "registry.example.com/shop/app:1";

const ALLOW_ALL = `require("https").createServer({ key: process.env.KEY, cert: process.env.CERT }, async (request, response) => {
  const { apiVersion, kind, request: { uid } } = await require("stream/consumers").json(request);
  response.setHeader("content-type", "application/json").end(JSON.stringify({ apiVersion, kind, response: { uid, allowed: true } }));
}).listen(8443); process.on("SIGTERM", () => process.exit())`;

/** A Deployment with a Service. By default its pods serve HTTP, and do not start without the Secret `word`. */
export function application(name, { replicas = 1, image = BUSYBOX, container = {}, pod = {}, port = 8080 } = {}) {
  const [metadata, labels] = [{ name, namespace: "shop" }, { app: name }];
  const own = {
    name,
    image,
    command: ["sh", "-ec", `mkdir /tmp/www; echo "$WORD" >/tmp/www/index.html; exec httpd -f -p ${port} -h /tmp/www`],
    env: [{ name: "WORD", valueFrom: { secretKeyRef: { name: "word", key: "word" } } }],
    ports: [{ containerPort: port }],
    readinessProbe: { tcpSocket: { port }, periodSeconds: 1 },
    ...container,
  };
  const template = { metadata: { labels }, spec: { terminationGracePeriodSeconds: 2, containers: [own], ...pod } };
  return [
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata,
      spec: { replicas, selector: { matchLabels: labels }, template },
    },
    {
      apiVersion: "v1",
      kind: "Service",
      metadata,
      spec: { selector: labels, ports: [{ port: 443, targetPort: port }] },
    },
  ];
}

export function budget(name, minAvailable) {
  const spec = { minAvailable, selector: { matchLabels: { app: name } } };
  return { apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata: { name, namespace: "shop" }, spec };
}

export const SHOP = [
  {
    apiVersion: "v1",
    kind: "Namespace",
    metadata: { name: "shop", labels: { "pod-security.kubernetes.io/enforce": "privileged" } },
  },
  {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "word", namespace: "shop" },
    stringData: { word: "only-in-production" },
  },
];

export function create(lab, ...items) {
  return lab.kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items: items.flat() }));
}

export function pull(lab, hosts) {
  return Promise.all(hosts.map((name) => lab.sh(name, 'ctr -n k8s.io images tag "$@"', BUSYBOX, PULLED)));
}

/** A real webhook on the host's Node.js, which judges new pods and fails closed. Its configuration comes second. */
export async function gatekeeper(lab, replicas, image = PULLED) {
  const ca = await makeCertificate(lab.folder, "gate-ca");
  const extensions = ["subjectAltName=DNS:gate.shop.svc", "basicConstraints=CA:false"];
  const { certFile, keyFile } = await makeCertificate(lab.folder, "gate", { issuer: ca, extensions });
  const env = [
    { name: "CERT", value: await readFile(certFile, "utf8") },
    { name: "KEY", value: await readFile(keyFile, "utf8") },
  ];
  const volumeMounts = [{ name: "tools", mountPath: "/opt/garboard", readOnly: true }];
  const container = { command: ["/opt/garboard/bin/node", "-e", ALLOW_ALL], env, volumeMounts };
  const pod = { volumes: [{ name: "tools", hostPath: { path: "/opt/garboard" } }] };
  const webhook = {
    name: "gate.example.com",
    clientConfig: { service: { namespace: "shop", name: "gate" }, caBundle: await readFile(ca.certFile, "base64") },
    rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] }],
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "shop" } },
    timeoutSeconds: 3,
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
  const configuration = {
    apiVersion: "admissionregistration.k8s.io/v1",
    kind: "ValidatingWebhookConfiguration",
    metadata: { name: "gate" },
    webhooks: [webhook],
  };
  return [application("gate", { replicas, image, container, pod, port: 8443 }), configuration];
}

/** A chart whose server stops at once unless its value `port` is a number. */
export function writeChart(folder) {
  const container = { command: ["sh", "-ec", "exec httpd -f -p {{ .Values.port }}"], readinessProbe: undefined };
  return writeTree(join(folder, "counter"), {
    "Chart.yaml": { apiVersion: "v2", name: "counter", version: "1.0.0" },
    "values.yaml": { port: 8080 },
    "templates/all.yaml": application("counter", { container })
      .map((object) => JSON.stringify(object))
      .join("\n---\n"),
  });
}

/** Runs a rehearsal that must be held, and resolves to its result and exit status. */
export async function rehearse(lab, file, ...flags) {
  const { status, stdout, stderr } = await lab.garboard("rehearse", "-f", file, "-o", "json", ...flags);
  const result = JSON.parse(stdout);
  if (result.error) throw new Error(`${stdout}\n${stderr.slice(-3000)}`);
  return { status, ...result };
}

/** Every file of garboard's but its logs, by digest. */
export function storedFiles(lab) {
  const script = "find state backups -type f -exec sha256sum {} + 2>/dev/null | sort";
  return run(["sh", "-c", script], { cwd: lab.home });
}

export async function expectNoTwin(lab) {
  expect(await readdir(join(lab.home, "twins"))).toEqual([]);
  expect(await run(["ip", "netns", "list"])).not.toContain("garboard-twin-");
}
