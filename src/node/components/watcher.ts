import { asset } from "../../os/files.ts";
import { ownRegistry, rangesOf } from "../../spec/cluster.ts";
import { runsApiServer } from "../../spec/roles.ts";
import { everywhere, type NodeService } from "../component.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, SCRIPTS } from "../input.ts";

const APPROVER = `${SCRIPTS}/approver.sh`;
const VXLAN_PORT = 8472;

/** Keeps the pod routes, and the API proxy's list of servers, current. */
export const watcher: NodeService<"watcher"> = {
  name: "watcher",
  unit: "garboard-watcher",
  label: "the route watcher",
  title: "start the route watcher",
  stage: "network",
  impact: "verify",
  runsOn: everywhere,
  layers: ["nodejs"],
  files: watcherFiles,
  ports: ({ cluster }) => (cluster.spec.network.plugin === "vxlan" ? [{ number: VXLAN_PORT, protocol: "udp" }] : []),
  firewall: ({ cluster }) => (cluster.spec.network.plugin === "vxlan" ? [`${VXLAN_PORT}/udp`] : []),
  definition: () => ({
    description: "Pod routes and control-plane list",
    after: ["garboard-proxy.service"],
    service: [`ExecStart=/bin/sh ${SCRIPTS}/watcher.sh`],
  }),
};

function watcherFiles({ cluster, node }: NodeInput): NodeFile[] {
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
    file(`${SCRIPTS}/watcher.sh`, asset("node/watcher.sh"), 0o755, "watcher"),
    ...(runsApiServer(node) ? [file(APPROVER, asset("node/approver.sh"), 0o755, "watcher")] : []),
  ];
}
