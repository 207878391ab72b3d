import { createHash, createPublicKey } from "node:crypto";
import { sha256 } from "../os/files.ts";
import { configOf, localKeysIn, withOnlyKey, withReadingKey, withWritingKey } from "./encryption.ts";
import { type ClusterKeys, createSharedKeys, type KeyRotation } from "./keys.ts";

// The stages of `keys rotate`. At each one, `serviceAccount` and `encryptionConfig` are exactly what a control plane must
// hold, so a node's config, a bundle and a backup need to know nothing of it. Control planes of two neighbouring stages
// can run side by side.

/** Ends sa.pub during a rotation, so that a state that is rebuilt from a host or a backup knows of it. PEM readers skip it. */
const UNFINISHED = "# garboard: a rotation of the keys is unfinished\n";

export function isMarkedUnfinished(publicKey: string | undefined): boolean {
  return publicKey?.includes(UNFINISHED) ?? false;
}

function marked(publicKey: string, added = ""): string {
  return `${publicKey.replace(UNFINISHED, "").trimEnd()}\n${added}${UNFINISHED}`;
}

/** Of sa.pub, sa.key and encryption.yaml. */
export function keyDigests(keys: Pick<ClusterKeys, "serviceAccount" | "encryption" | "encryptionConfig">): string[] {
  const { publicKey, privateKey } = keys.serviceAccount;
  return [publicKey, privateKey, configOf(keys) ?? []].flat().map((text) => sha256(text));
}

/** The `kid` of the tokens that this key signs. */
export function keyIdOf({ privateKey }: ClusterKeys["serviceAccount"]): string {
  const der = createPublicKey(privateKey).export({ type: "spki", format: "der" });
  return createHash("sha256").update(der).digest("base64url");
}

/** `retired`, with the keys for Secrets that `keys` has. */
export function retiring(keys: ClusterKeys): string[] | undefined {
  const [config, { retired }] = [configOf(keys), keys];
  const known = new Set(retired?.flatMap(localKeysIn).map(({ secret }) => secret));
  const isKnown = localKeysIn(config).every(({ secret }) => known.has(secret));
  return config === undefined || isKnown ? retired : [...(retired ?? []), config];
}

/** Without `withEncryption`, the keys for Secrets stay as they are. */
export async function beginKeyRotation(keys: ClusterKeys, withEncryption: boolean): Promise<ClusterKeys> {
  const { serviceAccount, encryption } = await createSharedKeys();
  const config = withEncryption ? configOf(keys) : undefined;
  return {
    ...keys,
    serviceAccount: {
      ...keys.serviceAccount,
      publicKey: marked(keys.serviceAccount.publicKey, serviceAccount.publicKey),
    },
    ...(config && { encryptionConfig: withReadingKey(config, encryption) }),
    keyRotation: {
      stage: "trust",
      former: keyDigests(keys),
      next: { serviceAccount, encryption: config ? encryption : undefined },
    },
  };
}

/** The keys for the stage after any but `align`. `now` is the API server's time. */
export function advanceKeyRotation(keys: ClusterKeys, now: string): ClusterKeys {
  const { stage, next, since } = keys.keyRotation ?? {};
  if (!next) return { ...keys, keyRotation: undefined };
  const { serviceAccount, encryption } = next;
  const config = configOf(keys) ?? "";
  const at = (to: KeyRotation["stage"], changes: Partial<ClusterKeys> = {}): ClusterKeys => ({
    ...keys,
    ...changes,
    keyRotation: { stage: to, former: keyDigests(keys), next, since: to === "clients" ? now : since },
  });
  switch (stage) {
    case "trust":
      return at("switch", {
        serviceAccount: { ...keys.serviceAccount, privateKey: serviceAccount.privateKey },
        ...(encryption && { encryption, encryptionConfig: withWritingKey(config, encryption) }),
      });
    case "switch":
      return at("rewrite");
    case "rewrite":
      return at("clients");
    case "clients":
      return at("tokens");
    case "tokens":
      return at("drop", {
        serviceAccount,
        ...(encryption && { encryptionConfig: withOnlyKey(config, encryption), retired: retiring(keys) }),
      });
    default:
      return { ...keys, keyRotation: undefined };
  }
}

/**
 * For a rotation whose progress no longer counts: after a restore, or with the state rebuilt. Every control plane is
 * brought to these keys, and then a whole rotation follows. `former` are the digests of what they may hold until then.
 */
export function startOver(keys: ClusterKeys, former: string[]): ClusterKeys {
  return {
    ...keys,
    serviceAccount: { ...keys.serviceAccount, publicKey: marked(keys.serviceAccount.publicKey) },
    keyRotation: {
      stage: "align",
      former: [...new Set([...(keys.keyRotation?.former ?? []), ...keyDigests(keys), ...former])],
    },
  };
}
