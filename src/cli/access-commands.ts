import type { Command } from "@commander-js/extra-typings";
import { count } from "../errors.ts";
import type { Grant } from "../operations/access.ts";
import type { Run } from "./console.ts";
import { collect } from "./flags.ts";
import { minute, type Paint, printable, table } from "./text.ts";

const operations = (): Promise<typeof import("../operations/access.ts")> => import("../operations/access.ts");

const USER = ["--user <name>", "the person"] as const;
const GROUP = ["--group <name>", "in place of --user: a group of the identity provider"] as const;

function formatGrants(grants: Grant[], paint: Paint): string {
  if (grants.length === 0) return "no grants";
  const rows = grants.map(({ user, group, role, namespaces, expires, isEmergency }) => [
    user ?? group ?? "",
    isEmergency ? "emergency" : user === undefined ? "group" : "user",
    role,
    namespaces.join(", ") || "*",
    expires === undefined ? "never" : minute(expires),
  ]);
  return table([["NAME", "KIND", "ROLE", "NAMESPACES", "EXPIRES"], ...rows], paint);
}

export function addAccessCommands(access: Pick<Command, "command">, run: Run): void {
  access
    .command("grant")
    .description("give a person a role, and print their kubeconfig")
    .argument("<name>")
    .option(...USER)
    .option(...GROUP)
    .requiredOption("--role <role>", "a ClusterRole, such as view, edit or cluster-admin")
    .option("-n, --namespace <name>", "only in this namespace; may be repeated", collect)
    .option("--ttl <time>", "how long it lasts, such as 30m or 90d (default: 8h)")
    .action(async (name, { namespace: namespaces, ...flags }) => {
      const { toYaml } = await import("../kube/yaml.ts");
      await run({
        run: async (options) => (await operations()).grantAccess({ ...options, ...flags, name, namespaces }),
        json: ({ config }) => config,
        text: ({ config }) => toYaml(config),
      });
    });

  access
    .command("list")
    .description("show who has which role, and until when")
    .argument("<name>")
    .action((name) =>
      run({ run: async (options) => (await operations()).listAccess({ ...options, name }), text: formatGrants }),
    );

  access
    .command("revoke")
    .description("end a person's grants at once")
    .argument("<name>")
    .option(...USER)
    .option(...GROUP)
    .action((name, flags) =>
      run({
        run: async (options) => (await operations()).revokeAccess({ ...options, ...flags, name }),
        text: ({ revoked }) => printable(`${flags.user ?? flags.group}: ${count(revoked.length, "grant")} revoked`),
      }),
    );
}
