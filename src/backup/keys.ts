import { parse } from "yaml";
import type { Problem } from "../errors.ts";
import { secretsIn } from "../pki/encryption.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Backup } from "./archive.ts";

type EncryptionKeys = Pick<ClusterKeys, "encryption" | "encryptionConfig">;

function secretsOf({ encryption, encryptionConfig }: EncryptionKeys): string[] {
  return encryptionConfig === undefined
    ? [encryption].filter(Boolean)
    : secretsIn(parse(encryptionConfig, { logLevel: "silent" }));
}

/** A restore uses the state's keys. Secrets that were encrypted with a key which has been dropped since would be unreadable. */
export async function guardBackupKeys(
  state: EncryptionKeys,
  backup: Backup,
  identity: string | undefined,
): Promise<Problem[]> {
  // A bare snapshot has no keys, and encrypted ones are needed only where the state is lost.
  if (!backup.about || (backup.hasEncryptedKeys && !identity)) return [];
  const known = secretsOf(state);
  if (secretsOf(await backup.keys(identity)).every((secret) => known.includes(secret))) return [];
  return [
    {
      message: `${backup.path} may hold Secrets that are encrypted with a key which the cluster no longer has`,
      hint: "add the key from the backup's keys.json to encryption.yaml on every control plane, and run `garboard state refresh`.",
    },
  ];
}
