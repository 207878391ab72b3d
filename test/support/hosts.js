// Views of a lab host from outside garboard.

const SNAPSHOT = `
  find /etc /opt /usr/local /usr/libexec /var/lib /var/log/pods /var/log/containers -xdev \\
    \\( -path /var/lib/systemd -o -path /var/lib/sudo -o -path /var/lib/wtmpdb -o -path /var/lib/containerd/'io.*' \\) \\
    -prune -o -printf '%p %y %m %u %l\\n' 2>/dev/null | sort
  find /etc -type f -exec md5sum {} + | sort -k 2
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
