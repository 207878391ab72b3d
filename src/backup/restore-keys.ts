import type { Problem } from "../errors.ts";
import { type FileSlice, readChunks } from "../os/files.ts";
import { configOf, type LocalKey, localKeysIn, prefixOf, withFormerKeys } from "../pki/encryption.ts";
import { isMarkedUnfinished, keyDigests, startOver } from "../pki/key-rotation.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Backup } from "./archive.ts";

/** Those of the keys that have encrypted something in the snapshot, going by their names. */
async function usedIn(snapshot: FileSlice, keys: LocalKey[]): Promise<LocalKey[]> {
  if (keys.length === 0) return [];
  const unseen = new Set(keys.map(prefixOf));
  const overlap = Math.max(...[...unseen].map((prefix) => Buffer.byteLength(prefix)));
  let tail = Buffer.alloc(0);
  for await (const chunk of readChunks(snapshot)) {
    const bytes = Buffer.concat([tail, chunk]);
    for (const prefix of unseen) if (bytes.includes(prefix)) unseen.delete(prefix);
    tail = bytes.subarray(-overlap);
  }
  return keys.filter((key) => !unseen.has(prefixOf(key)));
}

/**
 * The keys that a restored cluster runs with. The state's come first, so that a CA or a signing key that was rotated
 * out stays out. A dropped key for Secrets comes back if the snapshot needs it, and only to read.
 */
export async function keysForRestore(
  state: ClusterKeys | undefined,
  backup: Backup,
  identity: string | undefined,
): Promise<{ keys: ClusterKeys; warnings: Problem[] }> {
  const rotate = `\`garboard keys rotate ${backup.about?.name ?? "NAME"}\``;
  if (!state) {
    const keys = await backup.keys(identity);
    const warning = {
      message: "with no state, the cluster gets the backup's CAs and keys, even any that have been replaced since",
      hint: `if they have leaked, run \`garboard certs rotate-ca\` and ${rotate} afterwards.`,
    };
    const isUnfinished = isMarkedUnfinished(keys.serviceAccount.publicKey);
    return { keys: isUnfinished ? startOver(keys, []) : keys, warnings: [warning] };
  }

  // A bare snapshot has no keys, and encrypted ones are needed only where the state is lost.
  const isReadable = backup.about && !(backup.hasEncryptedKeys && !identity);
  const config = configOf(state);
  const present = localKeysIn(config);
  const isMissing = (key: LocalKey): boolean =>
    !present.some((one) => one.secret === key.secret && prefixOf(one) === prefixOf(key));
  const missing = [
    ...(isReadable ? localKeysIn(configOf(await backup.keys(identity))).filter(isMissing) : []),
    ...(await usedIn(backup.snapshot, state.retired?.flatMap(localKeysIn).filter(isMissing) ?? [])),
  ];
  if (config !== undefined && missing.length > 0) {
    const warning = {
      message: `${backup.path} is from before the keys were rotated: an old key for Secrets comes back, only to read`,
      hint: `run ${rotate} afterwards, which drops it again. After a leak, the restored Secrets, bootstrap tokens and permissions are those that leaked.`,
    };
    const keys = { ...state, encryptionConfig: withFormerKeys(config, missing) };
    return { keys: startOver(keys, keyDigests(state)), warnings: [warning] };
  }
  if (!state.keyRotation) return { keys: state, warnings: [] };
  // What the rotation has rewritten so far may be under the old key again.
  const warning = { message: "the unfinished rotation of the keys starts over", hint: `run ${rotate} afterwards.` };
  return { keys: startOver(state, []), warnings: [warning] };
}
