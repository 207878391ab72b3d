#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { count } from "../errors.ts";
import { formatBytes, formatDuration } from "../os/format.ts";
import type { Verb } from "./console.ts";
import { formatClusters, formatPlan, formatStatus } from "./text.ts";

// Each command loads its own code when it runs, which keeps --help and validate quick.

function wholeNumber(value: string): number {
  if (!/^\d{1,6}$/.test(value)) throw new InvalidArgumentError("Write a whole number.");
  return Number(value);
}

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };

const program = new Command("garboard")
  .description("Builds and runs Kubernetes clusters from one file.")
  .version(version)
  .addOption(new Option("-o, --output <format>", "how to print results").choices(["text", "json"] as const))
  .option("--state <folder>", "the state store (default: GARBOARD_STATE, else under GARBOARD_HOME)")
  .option("--accept-new-host-keys", "trust hosts that are not in known_hosts yet")
  .option("--wait <seconds>", "how long to wait for hosts that do not answer yet", wholeNumber)
  .option("-v, --verbose", "show every log line, and raise kubeadm's log level")
  .configureHelp({ showGlobalOptions: true });

async function run<T>(verb: Verb<T>): Promise<void> {
  await (await import("./console.ts")).runVerb(program.opts(), verb);
}

const FILE = ["-f, --file <file>", "the cluster file"] as const;
const YES = ["-y, --yes", "do not ask"] as const;

program
  .command("validate")
  .description("check a cluster file, touching no host; with -o json, print it completed")
  .requiredOption(...FILE)
  .action(({ file }) =>
    run({
      run: async (options) => (await import("../operations/validate.ts")).validate({ ...options, file }),
      json: ({ cluster }) => cluster,
      text({ cluster: { metadata, spec } }) {
        const hosts = spec.groups.reduce((sum, group) => sum + (group.size ?? group.hosts.length), 0);
        return `${metadata.name} is valid: ${count(hosts, "host")} in ${count(spec.groups.length, "group")}`;
      },
    }),
  );

program
  .command("plan")
  .description("show what would change and why (exit 0: nothing, 2: changes, 1: error)")
  .requiredOption(...FILE)
  .action(({ file }) =>
    run({
      run: async (options) => (await import("../operations/apply.ts")).plan({ ...options, file }),
      text: formatPlan,
      status: ({ changes }) => (changes.length > 0 ? 2 : 0),
    }),
  );

program
  .command("apply")
  .description("show the plan, ask, and make the cluster match the file")
  .requiredOption(...FILE)
  .option(...YES)
  .action((flags) =>
    run({
      changes: true,
      run: async (options) => (await import("../operations/apply.ts")).apply({ ...options, ...flags }),
      text({ cluster, changes, unreachable }) {
        const rest = unreachable.length > 0 ? `, apart from ${unreachable.join(", ")} (unreachable)` : "";
        if (changes.length === 0) return `${cluster}: no changes${rest}`;
        const next = `For kubectl: garboard kubeconfig ${cluster} --merge`;
        return `${cluster} is ready after ${formatDuration(performance.now())}${rest}. ${next}`;
      },
    }),
  );

program
  .command("status")
  .description("show the health of nodes, etcd and certificates")
  .argument("<name>")
  .action((name) =>
    run({
      run: async (options) => (await import("../operations/status.ts")).status({ ...options, name }),
      text: formatStatus,
      status: ({ api }) => (api ? 0 : 1),
    }),
  );

program
  .command("list")
  .description("list the clusters in the state store")
  .action(() =>
    run({ run: async (options) => (await import("../operations/status.ts")).list(options), text: formatClusters }),
  );

program
  .command("kubeconfig")
  .description("print an admin kubeconfig, or merge it into yours")
  .argument("<name>")
  .option("--merge", "add it to KUBECONFIG or ~/.kube/config, and make it current")
  .option("--days <days>", "how long the credential lasts (default: 365)", wholeNumber)
  .action(async (name, flags) => {
    const { toYaml } = await import("../kube/kubeconfig.ts");
    await run({
      run: async (options) => (await import("../operations/kubeconfig.ts")).kubeconfig({ ...options, ...flags, name }),
      json: ({ config, merged }) => merged ?? config,
      text: ({ config, merged }) =>
        merged ? `${merged.context} is now the current context in ${merged.file}` : toYaml(config),
    });
  });

program
  .command("delete")
  .description("remove a cluster, and leave its hosts as they were found")
  .argument("<name>")
  .option(...YES)
  .option("--skip-unreachable", "leave hosts that cannot be logged in to as they are")
  .action((name, flags) =>
    run({
      changes: true,
      run: async (options) => (await import("../operations/delete.ts")).deleteCluster({ ...options, ...flags, name }),
      text: ({ skipped }) => `${name} is deleted${skipped.length > 0 ? `; not reset: ${skipped.join(", ")}` : ""}`,
    }),
  );

program
  .command("image")
  .description("work with cluster images")
  .command("build")
  .description("build the stock cluster image")
  .requiredOption("--kubernetes <version>", "such as 1.34.3, or 1.34 for its newest patch")
  .option("--source <source>", "where its programs come from", "packages")
  .option("--out <file>", "write it as an OCI archive, besides caching it")
  .action((flags) =>
    run({
      run: async (options) => (await import("../operations/image.ts")).buildImage({ ...options, ...flags }),
      text: (image) =>
        `${image.file ?? "cached"}: Kubernetes ${image.kubernetes}, ${formatBytes(image.bytes)}, ${image.digest}`,
    }),
  );

await program.parseAsync();
