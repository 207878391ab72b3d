import type { Command } from "@commander-js/extra-typings";
import type { BundleContents, Ticket } from "../operations/bundle.ts";
import { formatBytes } from "../os/format.ts";
import { holdsKeys } from "../spec/roles.ts";
import type { Run } from "./console.ts";
import { collect, STRAND, YES } from "./flags.ts";
import { minute, type Paint, printable, table } from "./text.ts";

const operations = (): Promise<typeof import("../operations/bundle.ts")> => import("../operations/bundle.ts");

function formatTokens(tokens: Ticket[], paint: Paint): string {
  if (tokens.length === 0) return "no bundles";
  return table(
    [
      ["ID", "GROUP", "CREATED", "EXPIRES"],
      ...tokens.map((t) => [t.id, t.group, minute(t.created), minute(t.expires)]),
    ],
    paint,
  );
}

function formatContents(bundle: BundleContents, paint: Paint): string {
  const { id, cluster, group, role, kubernetes, architectures, expires, files, layers, addons, isThin } = bundle;
  const head = [
    `${id}: enrols a ${role} of ${cluster} into ${group}, with Kubernetes ${kubernetes} for ${architectures.join(" and ")}`,
    `${Date.parse(expires) < Date.now() ? "expired" : "expires"} on ${minute(expires)}`,
    `it holds ${holdsKeys(bundle) ? "THE CLUSTER'S CA KEYS" : "the CA's certificate"} and a bootstrap token`,
    ...(addons.length > 0 ? [`add-ons: ${addons.join(", ")}`] : []),
  ];
  return [
    printable(head.join("\n")),
    table([["FILE", "MODE"], ...files.map(({ path, mode }) => [path, mode])], paint),
    table(
      [
        [isThin ? "LAYER TO FETCH" : "LAYER", "SIZE", "DIGEST"],
        ...layers.map((l) => [l.name, formatBytes(l.bytes), l.digest]),
      ],
      paint,
    ),
  ].join("\n\n");
}

export function addBundleCommands(bundle: Command, run: Run): void {
  bundle
    .command("create", { isDefault: true })
    .description("write a bundle; the word create may be left out")
    .argument("<name>")
    .requiredOption("--group <group>", "the group that machines join")
    .requiredOption("--out <file>", "where to write it")
    .option("--ttl <time>", "how long it can be used, such as 30m or 7d (default: 24h)")
    .option("--thin <url>", "carry no binaries or images: fetch them from this URL")
    .option("--cloud-init", "write a thin bundle as cloud-init user data")
    .option("--recipient <key>", "encrypt it to this age public key; may be repeated", collect)
    .action((name, flags) =>
      run({
        run: async (options) =>
          (await operations()).createBundle({
            ...options,
            ...flags,
            name,
            url: flags.thin,
            recipients: flags.recipient,
          }),
        text: ({ file, id, bytes, expires }) =>
          `${file}: bundle ${id}, ${formatBytes(bytes)}, until ${minute(expires)}`,
      }),
    );

  bundle
    .command("inspect")
    .description("check a bundle, and list what is inside")
    .argument("<file>")
    .option("--identity <file>", "an age key file, if it is encrypted")
    .action((file, flags) =>
      run({
        run: async (options) => (await operations()).inspectBundle({ ...options, ...flags, file }),
        text: formatContents,
      }),
    );

  bundle
    .command("list")
    .description("list the bundles that machines can still use")
    .argument("<name>")
    .action((name) =>
      run({ run: async (options) => (await operations()).listBundles({ ...options, name }), text: formatTokens }),
    );

  bundle
    .command("revoke")
    .description("let no further machine use a bundle")
    .argument("<name>")
    .argument("<id>")
    .action((name, id) =>
      run({
        run: async (options) => (await operations()).revokeBundle({ ...options, name, id }),
        text: () => `${id} is revoked`,
      }),
    );

  bundle
    .command("expel")
    .description("remove a node that joined from a bundle")
    .argument("<name>")
    .argument("<node>")
    .option(...STRAND)
    .option(...YES)
    .action((name, node, flags) =>
      run({
        changes: true,
        run: async (options) => (await operations()).expelNode({ ...options, ...flags, name, node }),
        text: () => `${node} is removed. It still has its keys: run \`bootstrap.sh --reset\` on it, or wipe it`,
      }),
    );
}
