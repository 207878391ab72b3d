import { asset, sha256 } from "../../os/files.ts";
import { runsApiServer } from "../../spec/roles.ts";
import type { NodeService } from "../component.ts";
import { CONFIG, file, lines, type NodeInput, SCRIPTS } from "../input.ts";
import { buildOptionsFile, GLOBAL_DEFINITIONS, KEEPALIVED_WRITES, keepalivedCommand } from "../keepalived.ts";

const VRRP_PID = "/run/garboard-vrrp.pid";

/** keepalived, which keeps the API's address on a control plane whose API server is ready. */
export const virtualIp: NodeService<"virtual-ip"> = {
  name: "virtual-ip",
  unit: "garboard-virtual-ip",
  label: "keepalived",
  title: "set up the virtual IP",
  stage: "optional",
  setting: "api.virtualIP",
  impact: "disruptive",
  // An enrolled control plane is not among the others' VRRP peers: it would hear nobody, and take the address too.
  runsOn: ({ cluster, node, enrolledIn }) => runsApiServer(node) && !!cluster.spec.api.virtualIP && !enrolledIn,
  layers: ["keepalived"],
  files: (input) => [
    file(`${CONFIG}/keepalived.conf`, keepalivedConfig(input), 0o644, "virtual-ip"),
    buildOptionsFile(),
    file(`${SCRIPTS}/serves-api.sh`, asset("node/serves-api.sh"), 0o755),
  ],
  writes: KEEPALIVED_WRITES,
  firewall: () => [{ protocol: "vrrp", from: "control-planes" }],
  definition: () => ({
    description: "The API's virtual IP",
    after: ["garboard-proxy.service"],
    service: [
      `ExecStart=${keepalivedCommand(`${CONFIG}/keepalived.conf`, "/run/garboard-keepalived.pid", VRRP_PID)}`,
      "KillMode=mixed",
    ],
  }),
  probe: ({ spec: { api } }) => ({
    title: "reach the virtual IP",
    address: api.virtualIP ?? "",
    port: api.port,
    pidFile: VRRP_PID,
    failure: `the virtual IP ${api.virtualIP} does not answer here`,
    hint: "it must be in the control planes' subnet, with VRRP allowed between them.",
  }),
};

/** For haproxy: tells keepalived whether this node's own API server is ready, which haproxy checks anyway. */
export function healthFrontend(input: NodeInput): string {
  if (!virtualIp.runsOn(input)) return "";
  return lines(
    "",
    "frontend own from health",
    "  mode http",
    `  bind 127.0.0.2:${input.cluster.spec.api.proxyPort}`,
    "  monitor-uri /",
    `  monitor fail if !{ srv_is_up(api/${input.node.nodeAddress}) }`,
  );
}

export function routerIdOf(address: string): number {
  return (Number.parseInt(sha256(address).slice(0, 4), 16) % 255) + 1;
}

/** VRRP by unicast, which also works where multicast does not. */
function keepalivedConfig({ cluster, node, controlPlanes, profile }: NodeInput): string {
  const address = cluster.spec.api.virtualIP ?? "";
  const device = profile.addresses.find((own) => own.address === node.nodeAddress)?.device;
  const others = controlPlanes.filter(({ name }) => name !== node.name).map(({ nodeAddress }) => nodeAddress);
  // With no peer keepalived would multicast, so a lone control plane talks to the address that it holds.
  const peers = others.length > 0 ? others : [address];
  // Of equal priorities, all take the address in the same instant, and neighbours may be left with a loser's MAC address.
  const rank = controlPlanes.filter(({ name }) => name < node.name).length;
  const priority = 250 - rank * Math.floor(200 / (others.length + 1));
  return lines(
    ...GLOBAL_DEFINITIONS,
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
    `  virtual_router_id ${routerIdOf(address)}`,
    `  priority ${priority}`,
    "  advert_int 0.5",
    ...["  garp_master_delay 1", "  garp_lower_prio_delay 1"],
    // A control plane that the holder does not list takes the address too. Once it is the one left, no election announces that.
    "  garp_master_refresh 2",
    `  unicast_src_ip ${node.nodeAddress}`,
    ...["  unicast_peer {", ...peers.map((peer) => `    ${peer}`), "  }"],
    ...["  virtual_ipaddress {", `    ${address}${address.includes(":") ? "/128 preferred_lft 0" : "/32"}`, "  }"],
    ...["  track_script {", "    api", "  }"],
    "}",
  );
}
