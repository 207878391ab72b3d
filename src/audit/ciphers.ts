import { STRONG_CIPHERS } from "../node/hardening.ts";
import { formatList } from "../os/format.ts";

const OF_TLS_13 = /^TLS_(AES_\d+_GCM|CHACHA20_POLY1305)_SHA\d+$/;

/** What is wrong with a server's cipher suites, if anything. */
export function weakCiphers(suites: string[], minVersion: unknown): string | false {
  if (minVersion === "VersionTLS13") return false;
  if (suites.length === 0) return "it takes Go's default suites, which include CBC";
  const isStrong = (suite: string): boolean =>
    OF_TLS_13.test(suite) || STRONG_CIPHERS.includes(suite.replace(/(?<=POLY1305)_SHA256$/, ""));
  const weak = suites.filter((suite) => !isStrong(suite));
  return weak.length > 0 && `it takes ${formatList(weak)}`;
}
