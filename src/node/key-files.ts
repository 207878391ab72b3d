import { toYaml } from "../kube/yaml.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, PKI } from "./input.ts";

export const ENCRYPTION_FILE = `${PKI}/encryption.yaml`;

export const EXTERNAL_ETCD = {
  caFile: `${PKI}/external-etcd/ca.crt`,
  certFile: `${PKI}/external-etcd/client.crt`,
  keyFile: `${PKI}/external-etcd/client.key`,
} as const;

/** The EncryptionConfiguration of a cluster that has one key. */
export function encryptionConfigFor(secret: string): string {
  const providers = [{ secretbox: { keys: [{ name: "key-1", secret }] } }, { identity: {} }];
  return toYaml({
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers }],
  });
}

/** A control plane's keys, apart from the CAs. */
export function keyFiles({ serviceAccount, encryption, encryptionConfig }: ClusterKeys): NodeFile[] {
  return [
    file(`${PKI}/sa.pub`, serviceAccount.publicKey, 0o644),
    file(`${PKI}/sa.key`, serviceAccount.privateKey, 0o600),
    ...(encryption ? [file(ENCRYPTION_FILE, encryptionConfig ?? encryptionConfigFor(encryption), 0o600)] : []),
  ];
}

/** What a control plane reaches an external etcd with. */
export function externalEtcdFiles({ cluster, content: { etcdClient } }: NodeInput): NodeFile[] {
  const external = cluster.spec.etcd?.external;
  if (!external || !etcdClient) return [];
  return [
    file(EXTERNAL_ETCD.caFile, etcdClient.caFile, 0o644, "components"),
    file(EXTERNAL_ETCD.certFile, etcdClient.certFile, 0o644, "components"),
    file(EXTERNAL_ETCD.keyFile, etcdClient.keyFile, 0o600, "components"),
    file(`${CONFIG}/etcd-endpoints`, lines(external.endpoints.join()), 0o644),
  ];
}
