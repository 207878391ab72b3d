import { randomBytes } from "node:crypto";
import { posix } from "node:path";
import { parse } from "yaml";
import type { Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import { secretsIn } from "../pki/encryption.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { parseEndpoint } from "../spec/addresses.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { KubeadmSettings } from "../spec/kubeadm-documents.ts";
import { runsApiServer } from "../spec/roles.ts";
import type { Status } from "../spec/status.ts";
import type { BackupDocuments } from "./archive.ts";

// What a state that was lost gets back from a backup.

const FLAG = "encryption-provider-config";

function secretsOf(configuration = ""): string[] {
  return secretsIn(parse(configuration, { logLevel: "silent" }));
}

/**
 * An adopted cluster's EncryptionConfiguration was on its hosts alone, as is a key that somebody added there. The new
 * control planes need it before they start, so it becomes part of the keys.
 */
export function withEncryptionFile(keys: ClusterKeys, { encryptionFile }: BackupDocuments): ClusterKeys {
  if (!encryptionFile) return keys;
  const [known, found] = [[keys.encryption, ...secretsOf(keys.encryptionConfig)], secretsOf(encryptionFile)];
  if (keys.encryption && found.every((secret) => known.includes(secret))) return keys;
  // With a KMS alone there is no such key, and one that nothing uses stands in.
  const own = found.find((secret) => Buffer.from(secret, "base64").length === 32) ?? randomBytes(32).toString("base64");
  return { ...keys, encryption: own, encryptionConfig: encryptionFile };
}

export function recoveredStatus(backup: BackupDocuments, { spec }: Cluster): { status: Status; warnings: Problem[] } {
  const { status = {}, adopted, controlPlanes = [] } = backup.about ?? {};
  if (!adopted) return { status, warnings: [] };
  const kubeadm = backup.encryptionFile ? withoutEncryptionFile(adopted.kubeadm) : adopted.kubeadm;

  const host = adopted.address ?? parseEndpoint(adopted.endpoint)?.host;
  const named = controlPlanes.find(({ name, nodeAddress }) => host === name || host === nodeAddress);
  const listed = spec.groups.filter(runsApiServer).flatMap(({ hosts }) => hosts);
  if (!named || listed.some((one) => (one.nodeAddress ?? one.address) === named.nodeAddress)) {
    return { status: { ...status, adopted: { ...adopted, kubeadm } }, warnings: [] };
  }
  const message = `the cluster's endpoint ${adopted.endpoint} was ${named.name}, whose address the file does not have`;
  const endpoint = `127.0.0.1:${spec.api.proxyPort}`;
  return {
    status: { ...status, adopted: { ...adopted, kubeadm, endpoint, address: undefined, localProxy: undefined } },
    warnings: [{ message, hint: "nodes will reach the API through their own proxy. Hand out new kubeconfigs." }],
  };
}

/** Takes out the flag, and a volume that was there for its file alone, so that garboard's own file is used. */
export function withoutEncryptionFile(kubeadm: KubeadmSettings): KubeadmSettings {
  const apiServer = (dig(kubeadm.cluster, "apiServer") ?? {}) as {
    extraArgs?: { name: string; value: string }[];
    extraVolumes?: { mountPath: string }[];
  };
  const { extraArgs: flags = [], extraVolumes: volumes } = apiServer;
  const path = flags.findLast(({ name }) => name === FLAG)?.value;
  if (!path) return kubeadm;
  const extraArgs = flags.filter(({ name }) => name !== FLAG);
  const extraVolumes = volumes?.filter(
    ({ mountPath }) =>
      ![path, posix.dirname(path)].includes(mountPath.replace(/\/$/, "")) ||
      extraArgs.some(({ value }) => String(value).startsWith(mountPath)),
  );
  const changed = { ...apiServer, extraArgs, ...(extraVolumes && { extraVolumes }) };
  return { ...kubeadm, cluster: { ...kubeadm.cluster, apiServer: changed } };
}
