import { readFile } from "node:fs/promises";
import { GarboardError } from "../errors.ts";
import type { Layer } from "../image/image.ts";
import { toYaml } from "../kube/kubeconfig.ts";
import { readClientIdentity } from "../pki/supplied.ts";
import { type Cluster, isStacked, type NodeSettings } from "../spec/cluster.ts";
import type { Secrets } from "../spec/secrets.ts";
import { containerdFiles } from "./containerd.ts";
import { etcdFiles } from "./etcd.ts";
import { type BundleFile, type BundleInput, CONFIG, file, PKI, SCRIPTS, type UserContent } from "./input.ts";
import { controlPlaneDocuments } from "./kubeadm.ts";
import { kubeletFiles } from "./kubelet.ts";
import { networkFiles } from "./network.ts";
import { systemFiles } from "./system.ts";
import { trustFiles } from "./trust.ts";
import { virtualIpFiles } from "./virtual-ip.ts";

/** All that a node must hold. No worker appears in another node's bundle. */
export interface Bundle {
  files: BundleFile[];
  layers: Layer[];
}

export const HOOKS = ["beforeJoin", "afterJoin"] as const;

/** Pure: the same input gives the same bytes. */
export function makeBundle(input: BundleInput): Bundle {
  const isControlPlane = input.node.role === "control-plane";
  const own = [
    ...systemFiles(input),
    ...containerdFiles(input),
    ...networkFiles(input),
    ...kubeletFiles(input),
    ...trustFiles(input.cluster, input.keys, input.node.role),
    ...(isControlPlane ? controlPlaneFiles(input) : []),
    ...hookFiles(input),
  ];
  const unused = [!input.cluster.spec.api.virtualIP && "keepalived", !isStacked(input.cluster) && "etcd-image"];
  return {
    files: [...own, ...extraFiles(input, own)],
    layers: input.variant.layers.filter(
      (layer) => (isControlPlane || !layer.controlPlaneOnly) && !unused.includes(layer.name),
    ),
  };
}

function controlPlaneFiles(input: BundleInput): BundleFile[] {
  const { serviceAccount, encryption } = input.keys;
  const providers = [{ secretbox: { keys: [{ name: "key-1", secret: encryption }] } }, { identity: {} }];
  const encryptionConfig = {
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers }],
  };
  return [
    ...etcdFiles(input),
    ...virtualIpFiles(input),
    file(`${PKI}/sa.pub`, serviceAccount.publicKey, 0o644),
    file(`${PKI}/sa.key`, serviceAccount.privateKey, 0o600),
    file(`${PKI}/encryption.yaml`, toYaml(encryptionConfig), 0o600),
    ...["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"].map(quickStartupProbe),
    file(`${CONFIG}/kubeadm.yaml`, controlPlaneDocuments(input), 0o600, "control-plane"),
  ];
}

/** kubeadm's probe first looks after ten seconds, and then every ten. This one is as patient, and notices sooner. */
function quickStartupProbe(name: string): BundleFile {
  const startupProbe = { initialDelaySeconds: 1, periodSeconds: 2, failureThreshold: 125 };
  const patch = toYaml({ spec: { containers: [{ name, startupProbe }] } });
  return file(`${CONFIG}/patches/${name}+strategic.yaml`, patch, 0o644, "control-plane");
}

function contentOf(content: UserContent, path: string): Buffer {
  const bytes = content.files.get(path);
  if (!bytes) throw new Error(`${path} was not read`);
  return bytes;
}

function hookFiles({ settings, content }: BundleInput): BundleFile[] {
  return HOOKS.flatMap((name) => {
    const script = settings.scripts[name];
    if (script === undefined) return [];
    const written = typeof script === "string" ? script : new TextDecoder().decode(contentOf(content, script.file));
    const text = written.replaceAll("\r\n", "\n");
    return [file(`${SCRIPTS}/${name}`, text.startsWith("#!") ? text : `#!/bin/sh -e\n${text}`, 0o700)];
  });
}

const NOT_FOR_USERS =
  /^\/(etc\/hosts$|var\/lib\/(garboard|etcd)\/|var\/lib\/kubelet\/config\.yaml$|(proc|sys|dev|run)\/)/;

function extraFiles({ settings, content, node }: BundleInput, own: BundleFile[]): BundleFile[] {
  return settings.files.map(({ path, from, mode, content: text = "" }) => {
    if (NOT_FOR_USERS.test(path) || own.some((other) => other.path === path)) {
      throw new GarboardError("refused", `${node.name}: the file ${path} is not one that \`files\` can set`, {
        hint: "garboard or the kernel writes it. Choose another path, or use a script.",
      });
    }
    return file(path, from ? contentOf(content, from) : text, Number.parseInt(mode.slice(-3), 8));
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
  return {
    files,
    etcdClient,
    httpProxy: await secrets.reveal(proxy?.http),
    httpsProxy: await secrets.reveal(proxy?.https),
  };
}
