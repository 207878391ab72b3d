import { resolve } from "node:path";
import { type Command, Option } from "@commander-js/extra-typings";
import { count, GarboardError } from "../errors.ts";
import { formatDuration } from "../os/format.ts";
import { planGraph } from "../pictures/graph.ts";
import type { Verdict } from "../pictures/report.ts";
import type { ApplyResult } from "../reconcile/outcome.ts";
import { pack, ROOM } from "../spec/packed.ts";
import { addAdoptCommand } from "./adopt-command.ts";
import type { Run, Verb } from "./console.ts";
import { federationVerbs as federation, orFederation } from "./federation-verbs.ts";
import { FILE, REPLACE_FILES, STRAND, wholeNumber, YES } from "./flags.ts";
import { formatClusters, formatFaults, formatPlan, formatStatus } from "./text.ts";

const TAKE_OVER = ["--take-over", "give adopted nodes garboard's binaries and files now"] as const;
const MACHINES_ONLY = ["--machines-only", "only the cloud's resources: log in to no server"] as const;
const DIFF = ["--diff", "show every changed line of add-ons, and their new objects whole"] as const;
const SKIP = ["--skip-unreachable", "for a federation: forget a leaving cluster that cannot be reached"] as const;

const savedPlans = (): Promise<typeof import("../operations/saved-plan.ts")> => import("../operations/saved-plan.ts");

export function reporting<T>(
  file: string | undefined,
  inputs: (string | undefined)[],
  verb: Verb<T>["run"],
  verdictOn?: (result: T) => Verdict,
): Verb<T>["run"] {
  if (file === undefined) return verb;
  return async (options) => {
    if (inputs.some((input) => input && resolve(input) === resolve(file))) {
      throw new GarboardError("invalid-option", `the report would replace ${file}`, { hint: "give it another name." });
    }
    return (await import("../operations/report.ts")).withReport(file, options, verb, verdictOn);
  };
}

export function addClusterCommands(program: Command, run: Run): void {
  program
    .command("validate")
    .description("check a cluster file, touching no host; with -o json, print it completed")
    .requiredOption(...FILE)
    .action(({ file }) =>
      orFederation(
        run,
        federation.validating(file),
      )({
        run: async (options) => (await import("../operations/validate.ts")).validate({ ...options, file }),
        json: ({ cluster }) => pack(cluster, ROOM.json),
        text({ cluster: { metadata, spec } }) {
          const hosts = spec.groups.reduce((sum, group) => sum + (group.size ?? group.hosts.length), 0);
          return `${metadata.name} is valid: ${count(hosts, "host")} in ${count(spec.groups.length, "group")}`;
        },
      }),
    );

  program
    .command("plan")
    .description("show what would change and why (exit 0: nothing, 2: changes or faults, 1: error)")
    .requiredOption(...FILE)
    .option(...REPLACE_FILES)
    .option(...TAKE_OVER)
    .option(...MACHINES_ONLY)
    .option(...SKIP)
    .option(...DIFF)
    .option("--out <file>", "save the plan, for apply --plan")
    .option("--graph", "print its steps as a Mermaid flowchart")
    .hook("preAction", (command) => {
      if (command.opts().graph && program.getOptionValue("output") === "markdown")
        command.error("error: --graph cannot be used with -o markdown");
    })
    .action(({ out, graph, ...flags }) =>
      orFederation(
        run,
        federation.planning({ ...flags, out }),
      )({
        async run(options) {
          if (out !== undefined) return (await savedPlans()).savePlan({ ...options, ...flags, out });
          return (await import("../operations/apply.ts")).plan({ ...options, ...flags });
        },
        text: (result, paint) => (graph ? planGraph(result) : formatPlan(result, paint)),
        special: async (result) => (await import("./markdown.ts")).planAsMarkdown(result),
        status: ({ changes, faults }) => (changes.length + faults.length > 0 ? 2 : 0),
      }),
    );

  program
    .command("apply")
    .description("show the plan, ask, and make the cluster match the file")
    .option(...FILE)
    .option(...REPLACE_FILES)
    .option(...TAKE_OVER)
    .option(...MACHINES_ONLY)
    .option(...SKIP)
    .option(...DIFF)
    .option(...YES)
    .option(...STRAND)
    .addOption(
      new Option("--plan <file>", "run what plan --out saved, if nothing has changed").conflicts([
        "takeOver",
        "machinesOnly",
      ]),
    )
    .option("--report <file>", "write the steps' timeline as an HTML page")
    .action(({ file, plan, report, ...flags }, command) =>
      (file === undefined ? run : orFederation(run, federation.applying({ ...flags, file, plan, report })))({
        changes: true,
        resume: plan && "To go on from here, plan and apply again.",
        run: reporting(report, [...(file ?? []), plan], async (options) => {
          if (plan !== undefined)
            return (await savedPlans()).applyPlan({ ...options, plan, file, strandVolumes: flags.strandVolumes });
          if (file === undefined) return command.error(`error: required option '${FILE[0]}' not specified`);
          return (await import("../operations/apply.ts")).apply({ ...options, ...flags, file });
        }),
        text(result: ApplyResult, paint) {
          const { cluster, changes } = result;
          const left = formatFaults(result, paint);
          if (left)
            return `${cluster}: ${changes.length > 0 ? "applied" : "nothing was applied"}, and it is not healthy${left}`;
          if (changes.length === 0) return `${cluster}: no changes`;
          if (flags.machinesOnly) return `${cluster} has its machines. Apply without --machines-only for the cluster.`;
          const next = `For kubectl: garboard kubeconfig ${cluster} --merge`;
          return `${cluster} is ready after ${formatDuration(performance.now())}. ${next}`;
        },
        status: ({ converged }) => (converged ? 0 : 2),
      }),
    );

  addAdoptCommand(program, run);

  program
    .command("status")
    .description("show the health of hosts, nodes, etcd, add-ons and certificates")
    .argument("<name>")
    .action((name) =>
      orFederation(
        run,
        federation.showingStatus(name),
      )({
        run: async (options) => (await import("../operations/status.ts")).status({ ...options, name }),
        text: formatStatus,
        special: async (result) => (await import("./prometheus.ts")).statusAsMetrics(result),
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
    .description("grant yourself cluster-admin, and print or merge the kubeconfig")
    .argument("<name>")
    .option("--merge", "add it to KUBECONFIG or ~/.kube/config, and make it current")
    .option("--days <days>", "how long the credential lasts (default: 365)", wholeNumber)
    .option("--ttl <time>", "in place of --days: a time such as 8h")
    .option("--user <name>", "whose grant it is, for `access revoke` (default: your login name)")
    .option("--emergency", "a credential for an hour that needs no API server or RBAC, and cannot be revoked")
    .option("--oidc", "no credential: kubectl signs in through access.oidc")
    .action(async (name, flags) => {
      const { toYaml } = await import("../kube/yaml.ts");
      await orFederation(
        run,
        federation.configuring({ ...flags, name }),
      )({
        run: async (options) =>
          (await import("../operations/kubeconfig.ts")).kubeconfig({ ...options, ...flags, name }),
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
    .option("--delete-volumes", "erase its local volumes too")
    .addOption(
      new Option("--workloads <fate>", "for a federation (default: its onLeave)").choices(["remove", "keep"] as const),
    )
    .action((name, flags) =>
      orFederation(
        run,
        federation.deleting({ ...flags, name }),
      )({
        changes: true,
        run: async (options) => (await import("../operations/delete.ts")).deleteCluster({ ...options, ...flags, name }),
        text: ({ skipped, volumes = [] }) =>
          [
            `${name} is deleted${skipped.length > 0 ? `; not reset: ${skipped.join(", ")}` : ""}`,
            ...volumes.map(({ node, path }) => `  kept a volume of ${node}: ${path}`),
          ].join("\n"),
      }),
    );
}
