import { existsSync } from "node:fs";
import { readFile, rm, stat, writeFile } from "node:fs/promises";
import { GarboardError, hasCode } from "../errors.ts";
import { plainLines } from "../os/files.ts";
import type { SshSettings } from "../spec/schema.ts";
import { quoted, sshOptions } from "./ssh-config.ts";

/** Copies a file that ssh would misread, for its byte-order mark or its line ends. Resolves to whether it did. */
async function copyPlain(path: string | undefined, copy: string): Promise<boolean> {
  // What is wrong with a file that cannot be read is for ssh to say.
  const info = path === undefined ? undefined : await stat(path).catch(() => undefined);
  const text = path && info?.isFile() ? await readFile(path, "utf8").catch(() => "") : "";
  const plain = plainLines(text);
  if (!info || plain === text) return false;
  // With the same mode, ssh still refuses a key that others can read.
  await writeFile(copy, plain, { mode: info.mode & 0o666 });
  return true;
}

/** Calls `logIn` with options that point ssh at normalised copies, which exist beside `socket` until it returns. */
export async function withPlainCopies<T>(
  socket: string,
  { knownHostsFile, identityFile }: SshSettings,
  logIn: (options: string[]) => Promise<T>,
): Promise<T> {
  const [known, key] = [`${socket}.plain-hosts`, `${socket}.plain-key`];
  const copied = await Promise.all([copyPlain(knownHostsFile, known), copyPlain(identityFile, key)]);
  try {
    return await logIn(
      sshOptions({
        // A new host key is added to the first file.
        UserKnownHostsFile: copied[0] ? `${quoted(knownHostsFile ?? "")} ${quoted(known)}` : undefined,
        IdentityFile: copied[1] ? quoted(key) : undefined,
      }),
    );
  } catch (error) {
    // The state may name files that were on the machine of whoever applied last.
    const setting = hasCode(error, "login-failed") ? "identityFile" : hasCode(error, "host-key") && "knownHostsFile";
    const missing = Object.entries({ identityFile, knownHostsFile }).filter(([, path]) => path && !existsSync(path));
    if (!(error instanceof GarboardError) || !missing.some(([key]) => key === setting)) throw error;
    const files = missing.map(([key, path]) => `ssh.${key} ${path}`).join(" or ");
    throw new GarboardError(error.code, `${error.message}, and this machine has no ${files}`, {
      hint: `put it there, or apply a cluster file that names this machine's own. Otherwise, ${error.hint}`,
    });
  } finally {
    await Promise.all([known, key].filter((_, i) => copied[i]).map((path) => rm(path, { force: true })));
  }
}
