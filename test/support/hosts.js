import assert from "node:assert/strict";
import { createPrivateKey, X509Certificate } from "node:crypto";
import { DAY, signingAlgorithm } from "../../dist/pki/certificates.js";
import { run } from "./run.js";

// Views of a lab host from outside garboard.

const SNAPSHOT = `
  find /etc /opt /usr/local /usr/libexec /var/lib /var/log/pods /var/log/containers -xdev \\
    \\( -path /var/lib/systemd -o -path /var/lib/sudo -o -path /var/lib/wtmpdb -o -path /var/lib/containerd/'io.*' \\
    -o -path /var/lib/NetworkManager \\) -prune -o ! -name '*.xml.old' -printf '%p %y %m %u %l\\n' 2>/dev/null | sort
  find /etc -type f ! -name '*.xml.old' -exec md5sum {} + | sort -k 2
  hostname
  ip -o link | cut -d' ' -f2 | sed 's/@.*//'
  ip route
  sysctl net.ipv4.ip_forward net.core.somaxconn net.bridge.bridge-nf-call-iptables
  grep -E 'kubelet|containerd/io|netns' /proc/mounts || true
  pgrep -l 'kube|etcd|shim|haproxy|coredns|catatonit' || true
  for unit in containerd kubelet; do systemctl is-active $unit || true; done`;

/** Files, links, settings, mounts and processes, one a line. */
export async function snapshot(lab, name) {
  return (await lab.sh(name, SNAPSHOT)).split("\n");
}

/** Changes whenever a service or component of the node restarts. */
export function running(lab, name) {
  const units = "kubelet containerd garboard-proxy garboard-watcher garboard-system";
  const components = "etcd|kube-apiserver|kube-controller|kube-scheduler|kube-proxy";
  return lab.sh(name, `systemctl show -p InvocationID ${units}; pgrep -lx '${components}' 2>/dev/null`);
}

export function etcdctl(lab, name, ...args) {
  const pki = "/etc/kubernetes/pki/etcd";
  const identity = `--cacert ${pki}/ca.crt --cert ${pki}/healthcheck-client.crt --key ${pki}/healthcheck-client.key`;
  return lab.sh(name, `etcdctl ${identity} "$@"`, ...args);
}

export async function readyNodes(lab) {
  const isReady = ({ status }) => status.conditions.some((c) => c.type === "Ready" && c.status === "True");
  return (await lab.get("nodes", "--request-timeout=5s")).items.filter(isReady).map(({ metadata }) => metadata.name);
}

/** Serves, on port 8080, the address that each caller comes from. The host needs no more than its base system. */
export function serveCallerAddress(lab, name) {
  const server = `
    $listener = IO::Socket::INET->new(LocalPort => 8080, Listen => 9) or die;
    while ($peer = $listener->accept) {
      sysread $peer, $request, 9999;
      print $peer "HTTP/1.0 200 OK\\r\\n\\r\\n", $peer->peerhost;
      close $peer;
    }`;
  return lab.sh(
    name,
    'printf %s "$1" >/root/serve.pl; systemd-run --quiet perl -MIO::Socket::INET /root/serve.pl',
    server,
  );
}

/** etcd's cluster id and its members, as one control plane sees them. */
export async function etcdView(lab, name) {
  const members = (await etcdctl(lab, name, "member", "list")).trim().split("\n");
  return {
    cluster: /"ClusterID" : (\d+)/.exec(await etcdctl(lab, name, "endpoint", "status", "-w", "fields"))[1],
    // Id, status, name, peer URL, client URL, and whether it is a learner.
    members: members
      .map((line) => line.split(", "))
      .map(([id, , name, peer, , learner]) => ({ id, name, peer, learner }))
      .sort((a, b) => a.name.localeCompare(b.name)),
  };
}

/** Asserts that these hosts, and no others, are the voters of one etcd cluster. `names` are their nodes' names. */
export async function checkOneEtcd(lab, hosts, names = hosts) {
  const views = await Promise.all(hosts.map((host) => etcdView(lab, host)));
  for (const view of views) assert.deepEqual(view, views[0]);
  const expected = hosts.map((host, i) => `${names[i]} https://${lab.address(host)}:2380 false`).sort();
  assert.deepEqual(
    views[0].members.map(({ name, peer, learner }) => `${name} ${peer} ${learner}`),
    expected,
  );
  return views[0];
}

/** The certificate that a port presents. */
export async function servedCertificate(lab, name, port) {
  const script = `
    const socket = require("node:tls").connect({ host: process.argv[1], port: process.argv[2], rejectUnauthorized: false });
    socket.on("secureConnect", () => { console.log(socket.getPeerX509Certificate().toString()); process.exit(); });`;
  return new X509Certificate(
    await run(lab.network.inside(process.execPath, "-e", script, lab.address(name), String(port))),
  );
}

/** Erases a member's data, and waits until it has tried to start without. */
export async function wipeEtcd(lab, name) {
  await lab.sh(name, "rm -rf /var/lib/etcd/*; pkill -KILL -x etcd");
  await lab.sh(
    name,
    `timeout 120 sh -c "until grep -qs 'cannot fetch cluster info' /var/log/pods/*_etcd-*/etcd/*.log; do sleep 1; done"`,
  );
}

/** Signs a host's certificates from these CAs again, as a year old and with `days` left. */
export async function redate(lab, name, authorities, days) {
  await import("reflect-metadata");
  const x509 = await import("@peculiar/x509");
  const PEM = /-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----/s;
  const again = async (pem) => {
    const old = new X509Certificate(pem);
    const ca = !old.ca && authorities.find(({ cert }) => old.verify(new X509Certificate(cert).publicKey));
    if (!ca) return pem;
    const key = createPrivateKey(ca.key);
    const algorithm = signingAlgorithm(key);
    const signingKey = await crypto.subtle.importKey(
      "pkcs8",
      key.export({ type: "pkcs8", format: "der" }),
      algorithm,
      false,
      ["sign"],
    );
    const { subjectName: subject, issuerName: issuer, publicKey, extensions } = new x509.X509Certificate(pem);
    const [notBefore, notAfter] = [days - 365, days].map((offset) => new Date(Date.now() + offset * DAY));
    const fields = {
      subject,
      issuer,
      publicKey,
      extensions,
      notBefore,
      notAfter,
      signingKey,
      signingAlgorithm: algorithm,
    };
    return (await x509.X509CertificateGenerator.create(fields)).toString();
  };
  const paths = await lab.sh(name, "find /etc/kubernetes/pki /etc/kubernetes/*.conf /var/lib/kubelet/pki -type f");
  for (const path of paths.trim().split("\n")) {
    const text = await lab.sh(name, 'cat "$1"', path);
    const [plain, encoded] = [PEM.exec(text)?.[0], /client-certificate-data: (\S+)/.exec(text)?.[1]];
    const next = plain
      ? text.replace(plain, await again(plain))
      : encoded && text.replace(encoded, btoa(await again(atob(encoded))));
    if (next && next !== text) await run(lab.machines.get(name).inside("tee", path), { input: next });
  }
}
