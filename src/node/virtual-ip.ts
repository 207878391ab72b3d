import { asset, sha256 } from "../os/files.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, SCRIPTS } from "./input.ts";
import { unitFile } from "./units.ts";

/** An enrolled control plane never holds it: the others would not send to it, and it would take them for dead. */
function addressFor({ cluster, node, enrolledIn }: NodeInput): string | undefined {
  return node.role === "control-plane" && !enrolledIn ? cluster.spec.api.virtualIP : undefined;
}

/** For haproxy: tells keepalived whether this node's own API server is ready, which haproxy checks anyway. */
export function healthFrontend(input: NodeInput): string {
  if (!addressFor(input)) return "";
  return lines(
    "",
    "frontend own from health",
    "  mode http",
    `  bind 127.0.0.2:${input.cluster.spec.api.proxyPort}`,
    "  monitor-uri /",
    `  monitor fail if !{ srv_is_up(api/${input.node.nodeAddress}) }`,
  );
}

/** VRRP by unicast, which also works where multicast does not. */
export function virtualIpFiles(input: NodeInput): NodeFile[] {
  const { cluster, node, controlPlanes, profile } = input;
  const address = addressFor(input);
  if (!address) return [];
  const device = profile.addresses.find((own) => own.address === node.nodeAddress)?.device;
  const others = controlPlanes.filter(({ name }) => name !== node.name).map(({ nodeAddress }) => nodeAddress);
  // With no peer keepalived would multicast, so a lone control plane talks to the address that it holds.
  const peers = others.length > 0 ? others : [address];
  // Of equal priorities, all take the address in the same instant, and neighbours may be left with a loser's MAC address.
  const rank = controlPlanes.filter(({ name }) => name < node.name).length;
  const priority = 250 - rank * Math.floor(200 / (others.length + 1));
  const config = lines(
    "global_defs {",
    "  vrrp_version 3",
    "  script_user root",
    "  max_auto_priority -1",
    "}",
    "vrrp_script api {",
    `  script "${SCRIPTS}/serves-api.sh ${node.nodeAddress} ${cluster.spec.api.port} ${cluster.spec.api.proxyPort}"`,
    "  interval 1",
    "  timeout 4",
    "  init_fail",
    "}",
    "vrrp_instance api {",
    "  state BACKUP",
    "  nopreempt",
    `  interface ${device}`,
    `  virtual_router_id ${(Number.parseInt(sha256(address).slice(0, 4), 16) % 255) + 1}`,
    `  priority ${priority}`,
    "  advert_int 0.5",
    ...["  garp_master_delay 1", "  garp_lower_prio_delay 1"],
    `  unicast_src_ip ${node.nodeAddress}`,
    ...["  unicast_peer {", ...peers.map((peer) => `    ${peer}`), "  }"],
    ...["  virtual_ipaddress {", `    ${address}${address.includes(":") ? "/128 preferred_lft 0" : "/32"}`, "  }"],
    ...["  track_script {", "    api", "  }"],
    "}",
  );
  const pids = "--pid /run/garboard-keepalived.pid --vrrp_pid /run/garboard-vrrp.pid";
  return [
    file(`${CONFIG}/keepalived.conf`, config, 0o644, "virtual-ip"),
    // Debian's build does not start without this file, and only ever prints it.
    file("/etc/keepalived/keepalived.config-opts", "\n", 0o644),
    file(`${SCRIPTS}/serves-api.sh`, asset("node/serves-api.sh"), 0o755),
    unitFile("virtual-ip", {
      description: "The API's virtual IP",
      after: ["garboard-proxy.service"],
      service: [
        `ExecStart=/opt/garboard/bin/keepalived --dont-fork --log-console --no-syslog --vrrp ${pids} -f ${CONFIG}/keepalived.conf`,
        "KillMode=mixed",
      ],
    }),
  ];
}
