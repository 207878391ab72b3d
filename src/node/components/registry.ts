import { toYaml } from "../../kube/yaml.ts";
import { REGISTRY_USER } from "../../pki/registry.ts";
import { hostPort } from "../../spec/addresses.ts";
import { type Cluster, ownRegistry } from "../../spec/cluster.ts";
import { runsApiServer } from "../../spec/roles.ts";
import type { NodeService } from "../component.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput } from "../input.ts";

const FOLDER = `${CONFIG}/registry`;
const FILES = ["config.yaml", "htpasswd", "server.crt", "server.key"] as const;
/** The registry runs as nobody, and reads its own copies of the files from here. */
const RUNNING = "/run/garboard-registry";

/** The cluster's own registry. The API proxy sends pulls to the nodes that it sends API requests to. */
export const registry: NodeService<"registry"> = {
  name: "registry",
  unit: "garboard-registry",
  label: "the registry",
  title: "set up the registry",
  stage: "optional",
  setting: "`registry`",
  impact: "disruptive",
  runsOn: ({ cluster, node }) => runsApiServer(node) && ownRegistry(cluster) !== undefined,
  layers: ["registry"],
  files: registryFiles,
  ports: ({ cluster }) => [{ number: portOf(cluster), setting: "registry.port" }],
  firewall: ({ cluster }) => [{ protocol: "tcp", port: portOf(cluster), from: "nodes" }],
  definition: () => ({
    description: "The cluster's registry",
    after: [],
    service: [
      "User=nobody",
      "NoNewPrivileges=yes",
      "RuntimeDirectory=garboard-registry",
      "RuntimeDirectoryMode=0700",
      "Environment=GODEBUG=netdns=go",
      `ExecStartPre=+/usr/bin/install -o nobody -m 400 ${FILES.map((name) => `${FOLDER}/${name}`).join(" ")} ${RUNNING}`,
      `ExecStart=/opt/garboard/bin/docker-registry serve ${RUNNING}/config.yaml`,
    ],
  }),
  probe: (cluster, { nodeAddress }) => ({
    title: "reach the registry",
    address: nodeAddress,
    port: portOf(cluster),
    failure: "the registry did not start",
  }),
};

function portOf(cluster: Cluster): number {
  return Number(ownRegistry(cluster)?.port);
}

function registryFiles({ cluster, keys, node }: NodeInput): NodeFile[] {
  if (!keys.registry) return [];
  const { server, hash } = keys.registry;
  const config = {
    version: "0.1",
    log: { level: "warn", accesslog: { disabled: true } },
    // The copies on the control planes know nothing of each other, so a push to one would be lost.
    storage: {
      filesystem: { rootdirectory: "/var/lib/garboard-registry" },
      maintenance: { readonly: { enabled: true }, uploadpurging: { enabled: false } },
    },
    auth: { htpasswd: { realm: "garboard", path: `${RUNNING}/htpasswd` } },
    http: {
      addr: hostPort(node.nodeAddress, portOf(cluster)),
      tls: { certificate: `${RUNNING}/server.crt`, key: `${RUNNING}/server.key` },
    },
  };
  const contents = {
    "config.yaml": toYaml(config),
    htpasswd: lines(`${REGISTRY_USER}:${hash}`),
    "server.crt": server.cert,
    "server.key": server.key,
  };
  return FILES.map((name) => file(`${FOLDER}/${name}`, contents[name], 0o600, "registry"));
}
