import assert from "node:assert/strict";

export const BUSYBOX = "localhost/garboard/busybox:1";

const SERVE = `
  mkdir -p /www/cgi-bin && hostname >/www/index.html && hostname
  head -c 30000000 /dev/urandom >/www/large
  printf '#!/bin/sh\\necho; echo $REMOTE_ADDR\\n' >/www/cgi-bin/caller && chmod +x /www/cgi-bin/caller
  exec httpd -f -p 8080 -h /www`;

function manifests(namespace) {
  const labels = { app: "web" };
  const container = {
    name: "web",
    image: BUSYBOX,
    command: ["sh", "-ec", SERVE],
    readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
  };
  const pod = { tolerations: [{ operator: "Exists" }], terminationGracePeriodSeconds: 1, containers: [container] };
  const metadata = { name: "web", namespace };
  const template = { metadata: { labels }, spec: pod };
  const items = [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    { apiVersion: "apps/v1", kind: "DaemonSet", metadata, spec: { selector: { matchLabels: labels }, template } },
    {
      apiVersion: "v1",
      kind: "Service",
      metadata,
      spec: { selector: labels, ports: [{ port: 80, targetPort: 8080 }] },
    },
  ];
  return JSON.stringify({ apiVersion: "v1", kind: "List", items });
}

/** Tells a DNS that is away from one that has not heard of the new Service. */
async function describeDns(kubectl, pod, domain) {
  const list = ["get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-dns", "-o"];
  const servers = await kubectl([...list, "jsonpath={.items[*].status.podIP}"]);
  const lookups = await pod.sh(`for server in "" ${servers}; do for name in kubernetes.default web.${pod.namespace}; do
    timeout 3 nslookup -type=a $name.svc.${domain}. $server 2>&1 || true; done; done`);
  return `a pod on ${pod.node} does not reach the Service by name\n${await kubectl([...list, "wide"])}\n${lookups}`;
}

let checks = 0;

/**
 * Puts a web server on every node. From each, checks its log, every other by address, the Service by name, a large
 * download, and that callers keep their address. `more` gets a way to run commands in the pods. Returns their nodes.
 * The new Service gets `lag` tries, a second apart.
 */
export async function checkWorkload(kubectl, { domain = "cluster.local", more, timeout = 120, lag = 4 } = {}) {
  const namespace = `check-${process.pid}-${checks++}`;
  const inside = (...args) => kubectl(["--namespace", namespace, ...args]);
  await kubectl(["apply", "-f", "-"], manifests(namespace));
  await inside("rollout", "status", "daemonset/web", `--timeout=${timeout}s`);
  const pods = JSON.parse(await inside("get", "pods", "-o", "json")).items.map(({ metadata, spec, status }) => ({
    name: metadata.name,
    namespace,
    node: spec.nodeName,
    address: status.podIP,
    url: `http://${status.podIP.includes(":") ? `[${status.podIP}]` : status.podIP}:8080`,
    sh: async (script) => (await inside("exec", metadata.name, "--", "sh", "-ec", script)).trim(),
  }));

  await Promise.all(
    pods.map(async (pod, i) => {
      const next = pods[(i + 1) % pods.length];
      assert.equal((await inside("logs", pod.name)).trim(), pod.name);
      const answers = await pod.sh(pods.map(({ url }) => `timeout 10 wget -qO- ${url}`).join(";"));
      assert.deepEqual(
        answers.split("\n"),
        pods.map(({ name }) => name),
      );
      // kube-proxy takes a moment to hear of a new Service.
      const byName = `timeout 4 wget -qO- http://web.${namespace}.svc.${domain}.`;
      const answer = await pod.sh(`for i in $(seq ${lag}); do ${byName} && exit; sleep 1; done; true`);
      if (!/^web-/.test(answer)) assert.fail(await describeDns(kubectl, pod, domain));
      assert.equal(
        await pod.sh(`timeout 60 wget -qO- ${next.url}/large | md5sum`),
        await next.sh("md5sum </www/large"),
      );
      const caller = await pod.sh(`timeout 10 wget -qO- ${next.url}/cgi-bin/caller`);
      assert.equal(caller.replace(/^\[(::ffff:)?|\]$/g, ""), pod.address);
    }),
  );
  await more?.(pods);
  await kubectl(["delete", "namespace", namespace, "--wait=false"]);
  return pods.map(({ node }) => node).sort();
}
