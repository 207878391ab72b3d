import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { gunzipSync } from "node:zlib";
import { filesIn, withScratch } from "../../dist/os/files.js";
import { run, start, succeeded } from "./run.js";

/** Makes a lab cluster's bundles, and carries them to hosts without SSH. */
export class Enrolment {
  count = 0;

  constructor(lab, name) {
    this.lab = lab;
    this.name = name;
  }

  async bundle(group, ...flags) {
    const out = join(this.lab.folder, `bundle-${this.count++}`);
    const result = await this.lab.garboard("bundle", this.name, "--group", group, "--out", out, ...flags, "-o", "json");
    return { ...JSON.parse(succeeded(result)), stderr: result.stderr };
  }

  copy(host, file, to) {
    return run([
      "sh",
      "-c",
      'exec "$@" <"$0"',
      file,
      ...this.lab.machines.get(host).inside("sh", "-c", 'cat >"$0"', to),
    ]);
  }

  /** Runs bootstrap.sh: of this bundle, or without one, of the host's last. */
  async run(host, file, ...flags) {
    if (file) {
      const unpack = this.lab.machines
        .get(host)
        .inside("sh", "-c", "rm -rf '/root/a bundle'; mkdir '/root/a bundle'; tar -xC '/root/a bundle'");
      await start(["sh", "-c", 'exec "$@" <"$0"', file, ...unpack]).done;
    }
    return this.lab.attempt(host, `echo $$ >/root/bootstrap.pid; exec '/root/a bundle/bootstrap.sh' "$@"`, ...flags);
  }

  /** Runs bootstrap.sh, and ends it as soon as the shell condition holds on the host. */
  async interrupt(host, condition, file, ...flags) {
    const kill = `for _ in $(seq 3000); do if ${condition}; then exec kill "$(cat /root/bootstrap.pid)"; fi; sleep 0.1; done`;
    return (await Promise.all([this.run(host, file, ...flags), this.lab.sh(host, kill)]))[0];
  }
}

/** The bytes, and all that can be decoded from them: base64 at any depth, and gzip. */
function* decodings(bytes, depth = 0) {
  const text = bytes.toString("latin1");
  yield text;
  if (depth === 3) return;
  if (text.startsWith("\x1f\x8b")) yield* decodings(gunzipSync(bytes), depth + 1);
  if (bytes.length > 1e6) return;
  for (const [word] of text.matchAll(/[A-Za-z0-9+/]{16,}={0,2}/g)) {
    const inner = Buffer.from(word, "base64");
    if (/^[\s\x20-\x7e]*$/.test(inner.toString("latin1"))) yield* decodings(inner, depth + 1);
  }
}

/** The names of the secrets that an unpacked bundle holds in any form. A key is looked for by its last full line. */
export function findSecrets(bundle, secrets) {
  return withScratch(dirname(bundle), async (folder) => {
    await run(["tar", "-xf", bundle, "-C", folder]);
    const needles = Object.entries(secrets).map(([name, text]) => [
      name,
      text.includes("-----") ? text.trim().split("\n").at(-3) : text,
    ]);
    const found = new Set();
    for (const name of await filesIn(folder)) {
      for (const text of decodings(await readFile(join(folder, name)))) {
        for (const [secret, needle] of needles) if (text.includes(needle)) found.add(secret);
      }
    }
    return [...found];
  });
}
