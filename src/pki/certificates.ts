import { createPrivateKey, type KeyObject, randomBytes, webcrypto, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { canonical } from "../spec/addresses.ts";

/** Both in PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface LeafRequest {
  commonName: string;
  organization?: string;
  /** A `peer` is both. */
  usage: "server" | "client" | "peer";
  /** As kubeadm's `encryptionAlgorithm` names it. Default: ECDSA-P256. */
  algorithm?: string;
  names?: readonly string[];
  /** Milliseconds. No certificate outlasts its CA. */
  lifetime: number;
}

export const DAY = 24 * 60 * 60_000;

/** kubeadm and the cluster's signer backdate by as much, so that a host whose clock is behind accepts a new certificate. */
export const BACKDATE = 5 * 60_000;

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

type Library = typeof import("@peculiar/x509");

async function library(): Promise<Library> {
  await import("reflect-metadata");
  return import("@peculiar/x509");
}

function generateKeys(algorithm = "ECDSA-P256"): Promise<webcrypto.CryptoKeyPair> {
  const size = Number(/\d+$/.exec(algorithm)?.[0]);
  const parameters = algorithm.startsWith("RSA")
    ? { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256", modulusLength: size, publicExponent: Uint8Array.of(1, 0, 1) }
    : { ...ALGORITHM, namedCurve: `P-${size}` };
  return webcrypto.subtle.generateKey(parameters, true, ["sign", "verify"]);
}

async function toPem(x509: Library, cert: { toString(): string }, key: webcrypto.CryptoKey): Promise<KeyPair> {
  const pkcs8 = await webcrypto.subtle.exportKey("pkcs8", key);
  return { cert: `${cert.toString()}\n`, key: `${x509.PemConverter.encode(pkcs8, "PRIVATE KEY")}\n` };
}

function serialNumber(): string {
  return `01${randomBytes(15).toString("hex")}`;
}

export async function createCa(commonName: string): Promise<KeyPair> {
  const [x509, keys] = await Promise.all([library(), generateKeys()]);
  const { keyCertSign, digitalSignature } = x509.KeyUsageFlags;
  const cert = await x509.X509CertificateGenerator.createSelfSigned({
    serialNumber: serialNumber(),
    name: [{ CN: [commonName] }],
    notBefore: new Date(Date.now() - BACKDATE),
    notAfter: new Date(Date.now() + 3650 * DAY),
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(keyCertSign | digitalSignature, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return toPem(x509, cert, keys.privateKey);
}

const CURVES: Record<string, string> = { prime256v1: "P-256", secp384r1: "P-384", secp521r1: "P-521" };

/** Undefined for a key that kubeadm could not sign with. */
export function signingAlgorithm(key: KeyObject): { name: string; hash: string; namedCurve?: string } | undefined {
  if (key.asymmetricKeyType === "rsa") return { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };
  const namedCurve = CURVES[key.asymmetricKeyDetails?.namedCurve ?? ""];
  return namedCurve ? { ...ALGORITHM, namedCurve } : undefined;
}

export async function issue(ca: KeyPair, request: LeafRequest): Promise<KeyPair> {
  const [x509, keys] = await Promise.all([library(), generateKeys(request.algorithm)]);
  const issuer = new x509.X509Certificate(ca.cert);
  const caKey = createPrivateKey(ca.key);
  const [der, algorithm] = [caKey.export({ type: "pkcs8", format: "der" }), signingAlgorithm(caKey) ?? ALGORITHM];
  const keyId = issuer.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const { serverAuth, clientAuth } = x509.ExtendedKeyUsage;
  const usages = { server: [serverAuth], client: [clientAuth], peer: [serverAuth, clientAuth] }[request.usage];
  const names = (request.names ?? []).map((value) => ({ type: isIP(value) ? "ip" : "dns", value }) as const);
  // In a plain string, the library would read quotes and backslashes as escapes.
  const commonName = { CN: [{ utf8String: request.commonName }] };
  const cert = await x509.X509CertificateGenerator.create({
    serialNumber: serialNumber(),
    subject: new x509.Name([...(request.organization ? [{ O: [request.organization] }] : []), commonName]),
    issuer: issuer.subjectName,
    notBefore: new Date(Date.now() - BACKDATE),
    notAfter: new Date(Math.min(Date.now() + request.lifetime, issuer.notAfter.getTime())),
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", der, algorithm, false, ["sign"]),
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension(usages),
      ...(keyId ? [new x509.AuthorityKeyIdentifierExtension(keyId)] : []),
      ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
    ],
  });
  return toPem(x509, cert, keys.privateKey);
}

export interface CertificateInfo {
  names: string[];
  starts: Date;
  expires: Date;
  signedBy(caCert: string): boolean;
  /** It expires no earlier than this CA, so renewing it gains nothing. */
  outlasts(caCert: string): boolean;
}

const parsed = new Map<string, X509Certificate>();
const MOST_PARSED = 500;

/** A plan looks at each certificate several times and checks all against a few CAs, and parsing takes longer than any of that. */
function parse(pem: string): X509Certificate {
  const cert = parsed.get(pem) ?? new X509Certificate(pem);
  if (parsed.size >= MOST_PARSED) parsed.clear();
  parsed.set(pem, cert);
  return cert;
}

/** Undefined if `pem` holds no certificate, as when a file on a host is damaged. */
export function inspect(pem: string | undefined): CertificateInfo | undefined {
  let cert: X509Certificate;
  try {
    cert = parse(pem ?? "");
  } catch {
    return undefined;
  }
  return {
    names: (cert.subjectAltName?.split(", ") ?? []).map((name) => canonical(name.replace(/^[^:]*:/, ""))),
    starts: new Date(cert.validFrom),
    expires: new Date(cert.validTo),
    signedBy: (caCert) => cert.verify(parse(caCert).publicKey),
    outlasts: (caCert) => Date.parse(cert.validTo) >= Date.parse(parse(caCert).validTo),
  };
}

/** Whether two texts hold the same certificates, in any order and however they are wrapped. */
export function sameCertificates(a: string, b: string): boolean {
  const bodies = (pem: string): string =>
    pem
      .replace(/\s/g, "")
      .split(/-----[A-Z]+-----/)
      .filter(Boolean)
      .sort()
      .join();
  return bodies(a) === bodies(b);
}

/** OpenSSL's note that a certificate is trusted for servers: a SEQUENCE of a SEQUENCE of the OID serverAuth. */
const TRUSTED_FOR_SERVERS = Buffer.from("300c300a06082b06010505070301", "hex");

/** The bundle's intermediate CAs, marked so that OpenSSL asks for no root above them. */
export function markIntermediates(bundle: string): string {
  const mark = (pem: string): string => {
    const cert = new X509Certificate(pem);
    if (cert.checkIssued(cert)) return "";
    const body = Buffer.concat([cert.raw, TRUSTED_FOR_SERVERS])
      .toString("base64")
      .replace(/.{1,64}/g, "$&\n");
    return `-----BEGIN TRUSTED CERTIFICATE-----\n${body}-----END TRUSTED CERTIFICATE-----\n`;
  };
  return bundle
    .split(/(?=-----BEGIN)/)
    .map(mark)
    .join("");
}
