import { join } from "node:path";
import { run } from "./run.js";

/** Makes NAME.crt and NAME.key in a folder: a CA, unless `extensions` say otherwise, signed by `issuer` or by itself. */
export async function makeCertificate(folder, name, { issuer, extensions = [], days = 3000 } = {}) {
  const files = { certFile: join(folder, `${name}.crt`), keyFile: join(folder, `${name}.key`) };
  await run([
    ...["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", `/CN=${name}`, "-days", String(days)],
    ...["-out", files.certFile, "-keyout", files.keyFile, ...extensions.flatMap((text) => ["-addext", text])],
    ...(issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : []),
  ]);
  return files;
}
