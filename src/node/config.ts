import { readFile } from "node:fs/promises";
import { ADDED } from "../image/format.ts";
import { readCaFile } from "../image/http.ts";
import type { Layer } from "../image/image.ts";
import { toYaml } from "../kube/yaml.ts";
import { memoize } from "../os/memoize.ts";
import { readClientIdentity } from "../pki/supplied.ts";
import { type Cluster, isStacked, type NodeSettings, ownRegistry } from "../spec/cluster.ts";
import type { Secrets } from "../spec/secrets.ts";
import { containerdFiles } from "./containerd.ts";
import { etcdFiles } from "./etcd.ts";
import {
  COMPONENTS,
  CONFIG,
  contentOf,
  file,
  type HostProfile,
  type NodeFile,
  type NodeInput,
  SCRIPTS,
  type UserContent,
} from "./input.ts";
import { keyFiles } from "./key-files.ts";
import { controlPlaneDocuments } from "./kubeadm.ts";
import { kubeletFiles } from "./kubelet.ts";
import { networkFiles } from "./network.ts";
import { overrideFiles, withOverrides } from "./overrides.ts";
import { mirrorFiles, registryFiles } from "./registry.ts";
import { removedHostFiles } from "./removed-host.ts";
import { systemFiles } from "./system.ts";
import { trustFiles } from "./trust.ts";
import { type FileUse, userFiles } from "./user-files.ts";
import { virtualIpFiles } from "./virtual-ip.ts";

export { isOwnPath } from "./user-files.ts";

/** All that a node must hold. No worker appears in another node's bundle. */
export interface NodeConfig extends FileUse {
  files: NodeFile[];
  layers: Layer[];
}

export const HOOKS = ["beforeJoin", "afterJoin"] as const;

/** Pure: the same input gives the same bytes. */
export function makeNodeConfig(given: NodeInput): NodeConfig {
  const input = withOverrides(given);
  const isControlPlane = input.node.role === "control-plane";
  const own = [
    ...systemFiles(input),
    ...containerdFiles(input),
    ...networkFiles(input),
    ...registryFiles(input),
    ...mirrorFiles(input),
    ...kubeletFiles(input),
    ...removedHostFiles(),
    ...trustFiles(input.cluster, input.keys, input.node.role),
    ...(isControlPlane ? controlPlaneFiles(input) : []),
    ...overrideFiles(given),
    ...hookFiles(input),
  ];
  const { files, ...use } = userFiles(input, own, given.cluster.kubeadm);
  return { files: [...own, ...files], layers: layersFor(input), ...use };
}

export function packageKind({ os }: Pick<HostProfile, "os">): "deb" | "rpm" {
  return [os.id, ...os.like].some((family) => family === "debian" || family === "ubuntu") ? "deb" : "rpm";
}

function layersFor({ cluster, variant, node, profile, usesHelm, enrolledIn }: NodeInput): Layer[] {
  const hasRegistry = ownRegistry(cluster) !== undefined;
  const isUnused: Record<string, boolean> = {
    keepalived: !cluster.spec.api.virtualIP || enrolledIn !== undefined,
    "etcd-image": !isStacked(cluster),
    registry: !hasRegistry,
    helm: !usesHelm,
  };
  // With a registry in the cluster, a node pulls only the applications that it runs.
  const unwanted = [
    `${ADDED.packages}${packageKind(profile) === "deb" ? "rpm" : "deb"}-`,
    ...(hasRegistry ? [ADDED.image] : []),
  ];
  return variant.layers.filter(
    ({ name, isAddon, controlPlaneOnly }) =>
      (node.role === "control-plane" || !controlPlaneOnly) &&
      !(isAddon || isUnused[name] === true || unwanted.some((prefix) => name.startsWith(prefix))),
  );
}

function controlPlaneFiles(input: NodeInput): NodeFile[] {
  return [
    ...etcdFiles(input),
    ...virtualIpFiles(input),
    ...keyFiles(input.keys),
    ...QUICK_PROBES,
    file(`${CONFIG}/kubeadm.yaml`, controlPlaneDocuments(input), 0o600, "control-plane"),
  ];
}

/** kubeadm's probe first looks after ten seconds, and then every ten. This one is as patient, and notices sooner. */
function quickStartupProbe(name: string): NodeFile {
  const startupProbe = { initialDelaySeconds: 1, periodSeconds: 2, failureThreshold: 125 };
  const patch = toYaml({ spec: { containers: [{ name, startupProbe }] } });
  return file(`${CONFIG}/patches/${name}+strategic.yaml`, patch, 0o644, "control-plane");
}

const QUICK_PROBES = COMPONENTS.map(quickStartupProbe);

const scriptOf = memoize((written: string | Buffer): string => {
  const text = (typeof written === "string" ? written : new TextDecoder().decode(written)).replaceAll("\r\n", "\n");
  return text.startsWith("#!") ? text : `#!/bin/sh -e\n${text}`;
});

function hookFiles({ settings, content }: NodeInput): NodeFile[] {
  return HOOKS.flatMap((name) => {
    const script = settings.scripts[name];
    if (script === undefined) return [];
    const written = typeof script === "string" ? script : contentOf(content, script.file);
    return [file(`${SCRIPTS}/${name}`, scriptOf(written), 0o700)];
  });
}

/** Reads, once, the files and secrets that bundles are made from. */
export async function readUserContent(cluster: Cluster, secrets: Secrets): Promise<UserContent> {
  const pathsOf = ({ files, scripts }: NodeSettings): string[] => [
    ...files.flatMap((extra) => extra.from ?? []),
    ...Object.values(scripts).flatMap((script) => (typeof script === "object" ? script.file : [])),
  ];
  const files = new Map<string, Buffer>();
  for (const path of new Set(cluster.spec.groups.flatMap((group) => [group, ...group.hosts].flatMap(pathsOf)))) {
    files.set(path, await readFile(path));
  }
  const { proxy, etcd } = cluster.spec;
  const etcdClient = etcd?.external && (await readClientIdentity(etcd.external));
  const registries: UserContent["registries"] = {};
  for (const [host, { caFile, password }] of Object.entries(cluster.spec.registries ?? {})) {
    registries[host] = { ca: caFile && (await readCaFile(caFile)), password: await secrets.reveal(password) };
  }
  return {
    files,
    registries,
    etcdClient,
    httpProxy: await secrets.reveal(proxy?.http),
    httpsProxy: await secrets.reveal(proxy?.https),
  };
}
