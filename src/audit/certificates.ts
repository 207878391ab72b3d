import { X509Certificate } from "node:crypto";

function certificatesIn(pem = ""): X509Certificate[] {
  return (pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap((block) => {
    try {
      return [new X509Certificate(block)];
    } catch {
      return [];
    }
  });
}

/** A kubelet that finds no certificate makes a CA named HOST-ca@TIME. Undefined if the text has no certificate. */
export function isSelfMade(pem: string | undefined): boolean | undefined {
  const [leaf] = certificatesIn(pem);
  return leaf && (leaf.issuer === leaf.subject || /-ca@\d+$/.test(leaf.issuer));
}

export function publicKeysIn(pem: string | undefined): string[] {
  return certificatesIn(pem).map(({ publicKey }) => String(publicKey.export({ type: "spki", format: "pem" })));
}
