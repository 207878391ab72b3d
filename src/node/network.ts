import { asset } from "../os/files.ts";
import { ownRegistry, rangesOf } from "../spec/cluster.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, SCRIPTS } from "./input.ts";
import { unitFile } from "./units.ts";
import { healthFrontend } from "./virtual-ip.ts";

/** On control planes. It approves the serving certificates of enrolled workers. */
export const APPROVER = `${SCRIPTS}/approver.sh`;

const HAPROXY = `/opt/garboard/bin/haproxy -f ${CONFIG}/haproxy.cfg -f /var/lib/garboard/backends.cfg`;

function haproxyConfig(port: number): string {
  return lines(
    "global",
    "  maxconn 2000",
    "  nbthread 1",
    "  user nobody",
    "  # After a reload the old process checks no server, so its connections must not live on.",
    "  hard-stop-after 10s",
    "",
    "defaults health",
    "  mode tcp",
    "  balance random",
    "  retries 3",
    "  option redispatch 1",
    "  option allbackups",
    "  option tcpka",
    "  timeout connect 2s",
    "  timeout check 5s",
    "  timeout client 24h",
    "  timeout server 24h",
    "  option httpchk GET /readyz",
    "  # 401 comes from a server that is up and has anonymous requests turned off.",
    "  http-check expect status 200,401",
    `  default-server check check-ssl verify required ca-file ${CONFIG}/ca.crt verifyhost kubernetes`,
    "  # Cutting connections to a dead server makes clients move at once, not after their own timeouts.",
    "  default-server inter 2s fastinter 1s downinter 1s rise 1 fall 3 on-marked-down shutdown-sessions",
    "",
    "frontend nodes from health",
    `  bind 127.0.0.1:${port}`,
    "  default_backend api",
  );
}

/** The API proxy, and the watcher that keeps it and the pod routes current. */
export function networkFiles(input: NodeInput): NodeFile[] {
  const { cluster, node, controlPlanes } = input;
  const { api, network } = cluster.spec;
  const registry = ownRegistry(cluster);
  // The schema allows none of these values a character that means something to a shell.
  const environment = {
    NODE_NAME: node.name,
    NODE_ROLE: node.role,
    NODE_ADDRESS: node.nodeAddress,
    API_PORT: api.port,
    NETWORK_PLUGIN: network.plugin,
    POD_RANGE: rangesOf(cluster, "pods").join(),
    SERVICE_RANGE: rangesOf(cluster, "services").join(),
    POD_MTU: network.mtu ?? "",
    ...(node.secondAddress && { SECOND_ADDRESS: node.secondAddress }),
    ...(registry && { REGISTRY_PORT: registry.port, REGISTRY_PROXY_PORT: registry.proxyPort }),
  };
  const assignments = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  return [
    file(`${CONFIG}/node.env`, lines(...assignments), 0o644, "watcher", "backends"),
    file(`${CONFIG}/control-planes`, lines(...controlPlanes.map((host) => host.nodeAddress)), 0o644, "backends"),
    file(`${CONFIG}/haproxy.cfg`, haproxyConfig(api.proxyPort) + healthFrontend(input), 0o644, "proxy"),
    file(`${SCRIPTS}/backends.sh`, asset("node/backends.sh"), 0o755, "backends"),
    file(`${SCRIPTS}/watcher.sh`, asset("node/watcher.sh"), 0o755, "watcher"),
    ...(node.role === "worker" ? [] : [file(APPROVER, asset("node/approver.sh"), 0o755, "watcher")]),
    unitFile("proxy", {
      description: "Proxy to the Kubernetes API servers",
      after: [],
      service: [
        "Type=notify",
        `ExecStartPre=/bin/sh ${SCRIPTS}/backends.sh`,
        `ExecStart=${HAPROXY} -Ws`,
        `ExecReload=${HAPROXY} -c`,
        "ExecReload=/bin/sh -c 'kill -USR2 $MAINPID'",
        "KillMode=mixed",
        "SuccessExitStatus=143",
      ],
    }),
    unitFile("watcher", {
      description: "Pod routes and control-plane list",
      after: ["garboard-proxy.service"],
      service: [`ExecStart=/bin/sh ${SCRIPTS}/watcher.sh`],
    }),
  ];
}
