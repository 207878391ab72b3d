import { parse } from "yaml";
import type { Problem } from "../errors.ts";
import { secretsIn } from "../pki/encryption.ts";
import type { ClusterKeys } from "../pki/keys.ts";

type EncryptionKeys = Pick<ClusterKeys, "encryption" | "encryptionConfig">;

function secretsOf({ encryption, encryptionConfig }: EncryptionKeys): string[] {
  return encryptionConfig === undefined
    ? [encryption].filter(Boolean)
    : secretsIn(parse(encryptionConfig, { logLevel: "silent" }));
}

/** A restore uses the state's keys. Secrets that were encrypted with a key which has been dropped since would be unreadable. */
export function guardBackupKeys(state: EncryptionKeys, backup: EncryptionKeys, path: string): Problem[] {
  const known = secretsOf(state);
  if (secretsOf(backup).every((secret) => known.includes(secret))) return [];
  return [
    {
      message: `${path} may hold Secrets that are encrypted with a key which the cluster no longer has`,
      hint: "restore it with an empty --state, which takes every key from the backup. Or add the key, from the backup's keys.json, to encryption.yaml on every control plane, and run `garboard state refresh`.",
    },
  ];
}
