import type { KeyObject } from "node:crypto";
import { readFile, stat } from "node:fs/promises";
import { GarboardError, hasCode, type Location } from "../errors.ts";
import { ifExists, wholeFile } from "../os/files.ts";
import { isImageName, isPem } from "../spec/places.ts";
import { parseReference } from "../spec/reference.ts";
import { imageName } from "./cache.ts";
import { parsePublicKey, type Signature, signaturesIn, signsFile, signsImage } from "./cosign.ts";
import type { ClusterImage } from "./image.ts";
import type { ImageStore } from "./store.ts";

// Refuses a cluster image that none of the file's `imageKeys` has signed.

/** Each is a path, or the key itself. */
export function readImageKeys(written: readonly string[], locate: (index: number) => Location): Promise<KeyObject[]> {
  const read = async (one: string, index: number): Promise<KeyObject> => {
    const pem = isPem(one) ? one : await ifExists(readFile(one, "utf8"));
    const key = parsePublicKey(pem ?? "");
    if (key) return key;
    const problem = pem === undefined ? "does not exist" : "is not one ECDSA P-256 or RSA public key in PEM";
    throw new GarboardError("invalid-file", `${isPem(one) ? "this" : one} ${problem}`, {
      at: locate(index),
      hint: "name the cosign.pub that `cosign generate-key-pair` or `cosign public-key` writes.",
    });
  };
  return Promise.all(written.map(read));
}

/** `place` is where `image` was found. `at` is where the file asks for signatures. */
export async function requireSignature(
  imageStore: ImageStore,
  place: string,
  image: ClusterImage,
  keys: KeyObject[],
  at: Location,
): Promise<void> {
  const refusal = await (isImageName(place) ? checkName(imageStore, place, image, keys) : checkArchive(place, keys));
  if (refusal) throw new GarboardError("bad-image", refusal.message, { at, hint: refusal.hint });
}

type Refusal = { message: string; hint: string } | undefined;

async function checkArchive(path: string, keys: KeyObject[]): Promise<Refusal> {
  if ((await stat(path)).isDirectory()) {
    const hint = "write an archive with `garboard image save`, or push it to a registry, and sign that.";
    return { message: `${path} is a folder, which cannot be signed`, hint };
  }
  const beside = [`${path}.sigstore.json`, `${path}.sig`].map((one) => ifExists(readFile(one, "utf8")));
  const written = (await Promise.all(beside)).filter((text) => text !== undefined);
  const sign = `\`cosign sign-blob --key cosign.key --bundle ${path}.sigstore.json ${path}\``;
  if (written.length === 0)
    return { message: `${path} has no signature beside it`, hint: `if you trust it, run ${sign}.` };
  if (await signsFile(written, await wholeFile(path), keys)) return undefined;
  return {
    message: `${path} has changed since it was signed, or was signed with none of imageKeys`,
    hint: `copy it again with its signature, or if you trust it, run ${sign}.`,
  };
}

/** The cache keeps a signature that has passed, so the registry is asked only once. It is checked anew each time. */
async function checkName(
  imageStore: ImageStore,
  place: string,
  { digest }: ClusterImage,
  keys: KeyObject[],
): Promise<Refusal> {
  const { cache } = imageStore;
  const known = (await cache.recall<Signature[]>(["signatures", digest])) ?? [];
  if (known.some((one) => signsImage(one, digest, keys))) return undefined;
  const reference = parseReference(imageName(place));
  if (!reference?.host) {
    const hint = "name a signed archive, or an image in a registry.";
    return { message: `${place} is only in this machine's cache, and has no signature there`, hint };
  }
  let isSigned = false;
  try {
    const found = await imageStore.pull(reference, async (repository) => {
      for await (const one of signaturesIn(repository, digest)) {
        if (signsImage(one, digest, keys)) return one;
        isSigned = true;
      }
      // The next mirror may have one.
      throw new GarboardError("not-found", "no signature");
    });
    await cache.keep(["signatures", digest], [...known, found]);
    return undefined;
  } catch (error) {
    if (!hasCode(error, "not-found")) throw error;
    const pinned = `${reference.host}/${reference.repository}@${digest}`;
    return {
      message: `${place} ${isSigned ? "was signed with none of imageKeys" : "has no signature"}`,
      hint: `if its tag has moved, run \`garboard image pull ${place}\`. If you trust it, run \`cosign sign --key cosign.key ${pinned}\`.`,
    };
  }
}
