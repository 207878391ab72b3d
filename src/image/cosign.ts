import { createPublicKey, createVerify, type KeyObject, verify } from "node:crypto";
import { z } from "zod";
import { hasCode } from "../errors.ts";
import { type FileSlice, readChunks } from "../os/files.ts";
import { tryJson } from "../os/json.ts";
import { type Descriptor, indexSchema, LARGEST_DOCUMENT, manifestSchema } from "./format.ts";
import { readBody, refusal } from "./http.ts";
import type { Repository } from "./repository.ts";

// Reads and checks what cosign writes when it signs with a key: version 2's signatures, and version 3's Sigstore bundles.

const SIGNATURE = "dev.cosignproject.cosign/signature";
const BUNDLE = "application/vnd.dev.sigstore.bundle";
const IN_TOTO = "application/vnd.in-toto+json";
const MOST_REFERRERS = 100;

/** A statement about an image, and its signature, both in base64. Only a DSSE envelope has a `payloadType`. */
export interface Signature {
  payload: string;
  payloadType?: string;
  signature: string;
}

const simpleSigning = z.object({
  critical: z.object({
    type: z.literal("cosign container image signature"),
    image: z.object({ "docker-manifest-digest": z.string() }),
  }),
});

/** Any other predicate is an attestation, such as a scan's result, which is no approval. */
const statement = z.object({
  predicateType: z.literal("https://sigstore.dev/cosign/sign/v1"),
  subject: z.array(z.object({ digest: z.object({ sha256: z.string() }) })),
});

const imageBundle = z.object({
  dsseEnvelope: z.object({
    payload: z.string(),
    payloadType: z.string(),
    signatures: z.array(z.object({ sig: z.string() })),
  }),
});

const blobBundle = z.union([
  z
    .object({ messageSignature: z.object({ signature: z.string() }) })
    .transform((one) => one.messageSignature.signature),
  z.object({ base64Signature: z.string() }).transform((one) => one.base64Signature),
]);

/** Undefined unless it is a public key of a kind with which cosign signs a SHA-256 digest. */
export function parsePublicKey(pem: string): KeyObject | undefined {
  try {
    const key = createPublicKey(pem);
    const fits = key.asymmetricKeyType === "rsa" || key.asymmetricKeyDetails?.namedCurve === "prime256v1";
    // Node would also take a private key or a certificate.
    return fits && pem.match(/-----BEGIN .*/g)?.join() === "-----BEGIN PUBLIC KEY-----" ? key : undefined;
  } catch {
    return undefined;
  }
}

/** Whether one of the keys has signed the image with this digest. */
export function signsImage({ payload, payloadType, signature }: Signature, digest: string, keys: KeyObject[]): boolean {
  const body = Buffer.from(payload, "base64");
  const prefix = payloadType === undefined ? "" : `DSSEv1 ${IN_TOTO.length} ${IN_TOTO} ${body.length} `;
  const signed = Buffer.concat([Buffer.from(prefix), body]);
  if (!keys.some((key) => verify("sha256", signed, key, Buffer.from(signature, "base64")))) return false;
  if (payloadType === undefined)
    return tryJson(simpleSigning, body.toString())?.critical.image["docker-manifest-digest"] === digest;
  return !!tryJson(statement, body.toString())?.subject.some((one) => `sha256:${one.digest.sha256}` === digest);
}

/** `written` is what `cosign sign-blob` wrote: a bare signature, or a bundle. */
export async function signsFile(written: string[], file: FileSlice, keys: KeyObject[]): Promise<boolean> {
  const checks = written.flatMap((text) =>
    keys.map((key) => ({ key, signature: tryJson(blobBundle, text) ?? text, verifier: createVerify("sha256") })),
  );
  for await (const chunk of readChunks(file)) for (const { verifier } of checks) verifier.update(chunk);
  return checks.some(({ key, signature, verifier }) => verifier.verify(key, Buffer.from(signature, "base64")));
}

/** All that a repository offers as signatures of that image. None has been checked. */
export async function* signaturesIn(repository: Repository, digest: string): AsyncGenerator<Signature> {
  const tag = digest.replace(":", "-");
  for (const layer of await layersOf(repository, `${tag}.sig`)) {
    const signature = layer.annotations?.[SIGNATURE];
    if (signature) yield { signature, payload: (await blobOf(repository, layer)).toString("base64") };
  }
  // A registry without the referrers API keeps the same list under a tag.
  const index = (await repository.referrers(digest)) ?? (await manifestOf(repository, tag));
  for (const referrer of tryJson(indexSchema, String(index))?.manifests.slice(0, MOST_REFERRERS) ?? []) {
    for (const layer of await layersOf(repository, referrer.digest)) {
      if (!layer.mediaType.startsWith(BUNDLE)) continue;
      const bundle = tryJson(imageBundle, String(await blobOf(repository, layer)));
      if (!bundle) continue;
      const { signatures, ...envelope } = bundle.dsseEnvelope;
      for (const { sig } of signatures) yield { ...envelope, signature: sig };
    }
  }
}

function manifestOf(repository: Repository, version: string): Promise<Buffer | undefined> {
  return repository.manifest(version).then(
    ({ bytes }) => bytes,
    (error: unknown) => (hasCode(error, "not-found") ? undefined : Promise.reject(error)),
  );
}

/** Without any that is too large to be a signature, as a list of an image's contents may be. */
async function layersOf(repository: Repository, version: string): Promise<Descriptor[]> {
  const layers = tryJson(manifestSchema, String(await manifestOf(repository, version)))?.layers ?? [];
  return layers.filter(({ size }) => size <= LARGEST_DOCUMENT);
}

async function blobOf(repository: Repository, { digest }: Descriptor): Promise<Buffer> {
  const response = await repository.blob(digest, {});
  if (response.status !== 200) throw await refusal(response);
  return readBody(response, LARGEST_DOCUMENT);
}
