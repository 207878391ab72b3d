import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { GarboardError } from "../errors.ts";
import { readSource } from "../spec/yaml.ts";
import { type KeyPair, signingAlgorithm } from "./certificates.ts";

// Certificates and keys that users bring. Each is encoded again, so that hosts get plain PEM whatever was around it.

function unusable(file: string, message: string, hint: string): GarboardError {
  return new GarboardError("invalid-file", message, { at: { file, line: 1, column: 1 }, hint });
}

async function readBlocks(path: string, kind: string): Promise<string[]> {
  const blocks = (await readSource(path)).match(new RegExp(`-----BEGIN ${kind}-----[^]*?-----END ${kind}-----`, "g"));
  return (blocks ?? []).map((block) => block.replace(/\s*[\r\n]\s*/g, "\n"));
}

async function readCertificates(path: string): Promise<[X509Certificate, ...X509Certificate[]]> {
  const [first = "", ...rest] = await readBlocks(path, "CERTIFICATE");
  try {
    return [new X509Certificate(first), ...rest.map((block) => new X509Certificate(block))];
  } catch {
    throw unusable(path, "this is not a whole certificate in PEM", "`openssl x509 -in FILE` writes one.");
  }
}

/** The certificates alone, even if the file also holds a key. */
export async function readCaBundle(path: string): Promise<string> {
  return (await readCertificates(path)).join("");
}

async function readKey(path: string): Promise<KeyObject> {
  const [block = ""] = await readBlocks(path, "[A-Z ]*PRIVATE KEY");
  if (block.includes("ENCRYPTED")) {
    throw unusable(path, "this key has a passphrase", "`openssl pkey -in FILE` writes it without one.");
  }
  try {
    return createPrivateKey(block);
  } catch {
    throw unusable(path, "this is not a whole private key in PEM", "`openssl pkey -in FILE` writes one.");
  }
}

interface PairFiles {
  certFile: string;
  keyFile: string;
}

/** The certificate file may hold a chain, in any order. */
async function readPair({
  certFile,
  keyFile,
}: PairFiles): Promise<{ own: X509Certificate; chain: string; key: KeyObject }> {
  const [certificates, key] = await Promise.all([readCertificates(certFile), readKey(keyFile)]);
  const own = certificates.find((certificate) => certificate.checkPrivateKey(key));
  if (!own) throw unusable(keyFile, `this is not the key of ${certFile}`, "name a certificate and its own key.");
  return { own, key, chain: [own, ...certificates.filter((other) => other !== own)].join("") };
}

function toPem(key: KeyObject): string {
  return key.export({ type: "pkcs8", format: "pem" }).toString();
}

/** Leaves out the CAs above it: whatever they signed would otherwise be trusted too. */
export async function readCa(files: PairFiles): Promise<KeyPair> {
  const { own, key } = await readPair(files);
  if (!own.ca) throw unusable(files.certFile, "this is not a CA's certificate", "use one with CA:TRUE.");
  if (!signingAlgorithm(key)) {
    throw unusable(files.keyFile, "kubeadm cannot sign with this kind of key", "use RSA, or ECDSA on a NIST curve.");
  }
  return { cert: own.toString(), key: toPem(key) };
}

/** One file may hold both the certificate and its key. */
export async function readClientIdentity(
  files: PairFiles & { caFile: string },
): Promise<Record<keyof typeof files, string>> {
  const [{ chain, key }, caFile] = await Promise.all([readPair(files), readCaBundle(files.caFile)]);
  return { caFile, certFile: chain, keyFile: toPem(key) };
}
