import { rm, writeFile } from "node:fs/promises";
import { GarboardError, hasCode } from "../errors.ts";
import { quoted, sshOptions } from "./ssh-config.ts";

const ALIAS = "garboard-machine";

/**
 * Gives ssh a login key, and has it trust these host keys and no others. Clouds reuse IP addresses, so the
 * user's known_hosts is neither read nor written. The files, named after `stem`, last only for the login.
 */
export async function withPinnedKeys(
  stem: string,
  { hostKeys, privateKey }: { hostKeys: string[]; privateKey: string },
  logIn: (options: string[]) => Promise<void>,
): Promise<void> {
  const [identity, known] = [`${stem}.key`, `${stem}.hosts`];
  try {
    await writeFile(identity, privateKey, { mode: 0o600 });
    await writeFile(known, hostKeys.map((key) => `${ALIAS} ${key}\n`).join(""), { mode: 0o600 });
    await logIn(
      sshOptions({
        IdentityFile: quoted(identity),
        IdentitiesOnly: "yes",
        PreferredAuthentications: "publickey",
        HostKeyAlias: ALIAS,
        HostKeyAlgorithms: "ssh-ed25519",
        UserKnownHostsFile: quoted(known),
        GlobalKnownHostsFile: "/dev/null",
        StrictHostKeyChecking: "yes",
        CheckHostIP: "no",
        UpdateHostKeys: "no",
      }),
    );
  } catch (error) {
    if (!hasCode(error, "host-key")) throw error;
    throw new GarboardError("host-key", "it does not show the host key that garboard gave it", {
      hint: "someone may be posing as it. If it was rebuilt, delete its server: apply then makes another.",
    });
  } finally {
    await Promise.all([identity, known].map((path) => rm(path, { force: true })));
  }
}
