import { toYaml } from "../kube/yaml.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { file, type NodeFile, PKI } from "./input.ts";

export const ENCRYPTION_FILE = `${PKI}/encryption.yaml`;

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
