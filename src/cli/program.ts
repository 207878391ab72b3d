import { Command, Option } from "@commander-js/extra-typings";
import { ownVersion } from "../os/version.ts";
import { addAccessCommands } from "./access-commands.ts";
import { addAuditCommand } from "./audit-command.ts";
import { addBundleCommands } from "./bundle-commands.ts";
import { addClusterCommands } from "./cluster-commands.ts";
import { addCompletionCommands } from "./completion-command.ts";
import type { Verb } from "./console.ts";
import { addDailyCommands } from "./daily-commands.ts";
import { commandPath, examplesOf } from "./examples.ts";
import { addFederationCommands } from "./federation-commands.ts";
import { seconds, wholeNumber } from "./flags.ts";
import { addImageCommands } from "./image-commands.ts";
import { addImportCommand } from "./import-command.ts";
import { addKeysCommands } from "./keys-commands.ts";
import { formatHelpItem } from "./layout.ts";
import { addRehearseCommand, eraseAbandonedTwins } from "./rehearse-command.ts";
import { addStateCommands } from "./state-commands.ts";
import { addUpkeepCommands } from "./upkeep-commands.ts";

// Each command loads its own code when it runs, which keeps --help and validate quick.

const ONLY_FOR: Record<string, string> = { markdown: "plan", prometheus: "status" };

export const program = new Command("garboard")
  .description("Builds and runs Kubernetes clusters from one file.")
  .version(ownVersion())
  .addOption(
    new Option("-o, --output <format>", "how to print results; markdown is for plan, prometheus for status").choices([
      "text",
      "json",
      "markdown",
      "prometheus",
    ] as const),
  )
  .option("--state <store>", "a folder or s3://bucket/prefix (default: GARBOARD_STATE, else under GARBOARD_HOME)")
  .option("--state-identity <file>", "the age key file for an encrypted store (default: GARBOARD_STATE_IDENTITY)")
  .option("--lock-timeout <time>", "how long to wait for another run, in seconds or as in 10m", seconds)
  .option("--checkout <folder>", "where the cluster file is, for a command without -f (default: GARBOARD_CHECKOUT)")
  .option("--accept-new-host-keys", "trust hosts that are not in known_hosts yet")
  .option("--wait <seconds>", "how long to wait for hosts that do not answer yet", wholeNumber)
  .option("-v, --verbose", "show every log line, and raise kubeadm's log level")
  .configureHelp({
    showGlobalOptions: true,
    subcommandTerm: (command) => command.name(),
    formatItem: formatHelpItem,
    minWidthToWrap: 20,
  })
  .hook("preAction", (self, command) => {
    const { output = "text" } = self.opts();
    const owner = ONLY_FOR[output];
    if (owner && commandPath(command) !== owner) self.error(`error: -o ${output} is only for ${owner}`);
  })
  .addHelpText("afterAll", ({ command }) => examplesOf(command));

async function run<T>(verb: Verb<T>): Promise<void> {
  const afterSweep: Verb<T>["run"] = (options) => eraseAbandonedTwins(options).then(() => verb.run(options));
  await (await import("./console.ts")).runVerb(program.opts(), { ...verb, run: afterSweep });
}

const init = program.command("init").description("write a first cluster file, from flags or questions");

/** Completes `init`. Its flags come from the providers, whose schemas would make every `--help` slower. */
export async function loadInitCommand(): Promise<void> {
  (await import("./init-command.ts")).defineInitCommand(init, run);
}

addClusterCommands(program, run);
addRehearseCommand(program, run);
addAccessCommands(program.command("access").description("grant and revoke people's access"), run);
addDailyCommands(program, run);
addAuditCommand(program, run);
addUpkeepCommands(program, run);
addKeysCommands(program.command("keys").description("replace the keys for tokens and Secrets"), run);
addBundleCommands(program.command("bundle").description("enrol machines that have no SSH"), run);
addFederationCommands(
  program.command("federation").description("list federations, and build their controller's image"),
  run,
);
addStateCommands(program, run);
addImageCommands(program.command("image").description("build and move cluster images"), run);
addImportCommand(program, run);
addCompletionCommands(program);
