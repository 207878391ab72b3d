import { setting } from "../../spec/starter.ts";
import type { ProviderDefinition, StarterChoices } from "../provider.ts";
import { sshProvider } from "./provider.ts";

/** The machines are the hosts that the file lists. `spec.ssh` is not its own: every provider logs in with that. */
export const ssh = {
  name: "ssh",
  machines: "listed",
  schemas: {},
  starter: {
    choices: {
      user: { value: "user", help: "the login", question: "SSH user, if ~/.ssh/config names none" },
      identityFile: { value: "file", help: "its private key", isPath: true },
    },
    example: "--name prod --user ops --control-planes 192.0.2.11",
    check({ controlPlanes, workers }) {
      if (Array.isArray(controlPlanes) && typeof workers !== "number") return undefined;
      return {
        message: "provider ssh needs the addresses of its hosts",
        hint: "give them as in --control-planes 192.0.2.11,192.0.2.12. For machines on this one, add --provider local.",
      };
    },
    lines: ({ user, identityFile }: StarterChoices<"user" | "identityFile">) => [
      `  ${user === undefined && identityFile === undefined ? "# " : ""}ssh:  # what is left out comes from ~/.ssh/config and the agent`,
      setting(4, "user", user, "ops", "any but root needs sudo"),
      setting(4, "identityFile", identityFile, "~/.ssh/id_ed25519", "a private key"),
      "    # sudoPassword: { env: SUDO_PASSWORD }",
    ],
  },
  open: async ({ cluster }) => sshProvider(cluster),
} as const satisfies ProviderDefinition;
