import { stringify } from "yaml";
import type { MachineKeys } from "../pki/machines.ts";

/** The login that garboard creates for itself, so that it need not know the image's. */
export const LOGIN = "garboard";

/**
 * The cloud-init configuration of a new machine. Everything else reaches it over SSH. Its first-boot host key is
 * derived from `nonce`, which must be random and stored with the machine.
 */
export function userData(keys: MachineKeys, nonce: string): string {
  const hostKey = keys.firstBoot(nonce);
  const own = {
    name: LOGIN,
    shell: "/bin/sh",
    sudo: "ALL=(ALL) NOPASSWD:ALL",
    ssh_authorized_keys: [keys.login().publicKey],
  };
  const config = {
    users: ["default", own],
    ssh_deletekeys: true,
    ssh_genkeytypes: ["ed25519"],
    ssh_keys: { ed25519_private: hostKey.privateKey, ed25519_public: hostKey.publicKey },
  };
  return `#cloud-config\n${stringify(config, { lineWidth: 0 })}`;
}
