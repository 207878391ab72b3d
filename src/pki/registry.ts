import { randomBytes } from "node:crypto";
import { createCa, DAY, inspect, issue, type KeyPair } from "./certificates.ts";

export const REGISTRY_USER = "garboard";

/** For the cluster's own registry. Its CA signs one certificate and is then forgotten, so no rotation involves it. */
export interface RegistryKeys {
  ca: string;
  server: KeyPair;
  password: string;
  /** The password's bcrypt hash. */
  hash: string;
}

/** Keeps the `present` keys, unless their certificate expires within 180 days. */
export async function registryKeys(present: RegistryKeys | undefined, now: number): Promise<RegistryKeys> {
  if (present && (inspect(present.server.cert)?.expires.getTime() ?? 0) - now > 180 * DAY) return present;
  const ca = await createCa("garboard-registry-ca");
  // containerd reaches it through the node's own proxy, whose health check goes by the other name.
  const server = await issue(ca, {
    commonName: "registry",
    usage: "server",
    names: ["127.0.0.1", "registry"],
    lifetime: Infinity,
  });
  const password = present?.password ?? randomBytes(24).toString("hex");
  // The registry hashes on every request, and 192 random bits need no slow hash.
  return { ca: ca.cert, server, password, hash: present?.hash ?? (await (await import("bcryptjs")).hash(password, 4)) };
}
