import { generateKeyPair, randomBytes } from "node:crypto";
import { promisify } from "node:util";
import { createCa, type KeyPair } from "./certificates.ts";

/** Everything secret that all control planes share. */
export interface ClusterKeys {
  ca: KeyPair;
  etcdCa: KeyPair;
  frontProxyCa: KeyPair;
  serviceAccount: { publicKey: string; privateKey: string };
  /** Encrypts Secrets in etcd. 32 bytes, in base64. */
  encryption: string;
}

export async function createKeys(): Promise<ClusterKeys> {
  const [ca, etcdCa, frontProxyCa, serviceAccount] = await Promise.all([
    createCa("kubernetes"),
    createCa("etcd-ca"),
    createCa("front-proxy-ca"),
    // RSA, because every outside verifier of service-account tokens takes RS256.
    promisify(generateKeyPair)("rsa", {
      modulusLength: 2048,
      publicKeyEncoding: { type: "spki", format: "pem" },
      privateKeyEncoding: { type: "pkcs1", format: "pem" },
    }),
  ]);
  return { ca, etcdCa, frontProxyCa, serviceAccount, encryption: randomBytes(32).toString("base64") };
}
