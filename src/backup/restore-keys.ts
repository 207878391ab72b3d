import { type Problem, refuse } from "../errors.ts";
import { type FileSlice, readChunks } from "../os/files.ts";
import { configOf, type LocalKey, latestNumber, localKeysIn, prefixOf, withFormerKeys } from "../pki/encryption.ts";
import { isMarkedUnfinished, keyDigests, startOver } from "../pki/key-rotation.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Backup } from "./archive.ts";
import { withEncryptionFile } from "./recover.ts";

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

interface RestoredKeys {
  keys: ClusterKeys;
  warnings: Problem[];
}

/**
 * The keys that a restored cluster runs with. The state's come first, so that a CA or a signing key that was rotated
 * out stays out. A dropped key for Secrets comes back if the snapshot needs it, and only to read.
 */
export async function keysForRestore(
  state: ClusterKeys | undefined,
  backup: Backup,
  identity: string | undefined,
): Promise<RestoredKeys> {
  const rotate = `\`garboard keys rotate ${backup.about?.name ?? "NAME"}\``;
  if (!state) return takeOver(withEncryptionFile(await backup.keys(identity), backup), rotate);

  // A bare snapshot has no keys, and encrypted ones are needed only where the state is lost.
  const carried = backup.about && !(backup.hasEncryptedKeys && !identity) ? await backup.keys(identity) : undefined;
  const config = configOf(state);
  const [present, inBackup] = [localKeysIn(config), localKeysIn(carried && configOf(carried))];
  refuse(guardOlderState(backup, present, inBackup), "bad-state");
  const isMissing = (key: LocalKey): boolean =>
    !present.some((one) => one.secret === key.secret && prefixOf(one) === prefixOf(key));
  const missing = [
    ...inBackup.filter(isMissing),
    ...(await usedIn(backup.snapshot, state.retired?.flatMap(localKeysIn).filter(isMissing) ?? [])),
  ];
  const rotateAgain = (keys: ClusterKeys, message: string, hint: string): RestoredKeys => ({
    keys: startOver(keys, keyDigests(state)),
    warnings: [{ message, hint: `run ${rotate} afterwards${hint}` }],
  });
  const isOlder = `${backup.path} is from before the keys were rotated`;
  const leak = "After a leak, the restored Secrets and permissions are those that leaked.";
  if (config !== undefined && missing.length > 0) {
    return rotateAgain(
      { ...state, encryptionConfig: withFormerKeys(config, missing) },
      `${isOlder}: an old key for Secrets comes back, only to read`,
      `, which drops it again and renews the tokens in Secrets. ${leak}`,
    );
  }
  if (carried && carried.serviceAccount.privateKey !== state.serviceAccount.privateKey) {
    return rotateAgain(
      state,
      `${isOlder}: the tokens in its Secrets are of an old key`,
      `, which renews them. ${leak}`,
    );
  }
  // What the rotation has rewritten so far may be under the old key again.
  if (state.keyRotation) return rotateAgain(state, "the unfinished rotation of the keys starts over", ".");
  return { keys: state, warnings: [] };
}

function takeOver(keys: ClusterKeys, rotate: string): RestoredKeys {
  const warning = {
    message: "with no state, the cluster gets the backup's CAs and keys, even any that have been replaced since",
    hint: `if they have leaked, run ${rotate} and \`garboard certs rotate-ca\` before anyone else can reach the cluster.`,
  };
  return { keys: isMarkedUnfinished(keys.serviceAccount.publicKey) ? startOver(keys, []) : keys, warnings: [warning] };
}

/** With the hosts gone, nothing else shows that the state is a copy whose keys a rotation has replaced. */
function guardOlderState({ path }: Backup, present: LocalKey[], inBackup: LocalKey[]): Problem[] {
  if (latestNumber(inBackup) <= latestNumber(present)) return [];
  return [
    {
      message: `this state is older than ${path}: its keys have been rotated since, and would be valid again`,
      hint: "point --state at the newer state, or at an empty store, which takes the backup's keys.",
    },
  ];
}
