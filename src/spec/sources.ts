import { z } from "zod";
import { resolvePath } from "../os/files.ts";
import * as field from "./fields.ts";
import { REGISTRY_HOST } from "./reference.ts";

// Where binaries and container images come from. Recipes and cluster files have the same fields for it.

export const SOURCES = ["packages", "upstream"] as const;
export const ARCHITECTURES = ["amd64", "arm64"] as const;

/** The key in `registries` whose mirrors serve every registry that lists none, and containerd's name for it. */
export const ANY_REGISTRY = "*";
export const DEFAULT_REGISTRY = "_default";

export function isAnyRegistry(host: string): boolean {
  return host === ANY_REGISTRY || host === DEFAULT_REGISTRY;
}

export type Source = (typeof SOURCES)[number];

/** For an image, and for a new cluster whose provider has none of its own. */
export const DEFAULT_SOURCE: Source = "upstream";

/** A spec whose source has been settled, or what a backup or the state has kept of one. */
export interface Sourced {
  source?: Source | undefined;
}

/** The first release had `packages` for its default, and stored no source then. */
export function sourceOf({ source = "packages" }: Sourced): Source {
  return source;
}

/** A mirror of a registry. The repository's own path follows `prefix`. */
export interface Mirror {
  origin: string;
  host: string;
  prefix: string;
}

export function parseMirror(text: string): Mirror | undefined {
  const [, scheme = "https://", host = "", path = ""] = /^(https?:\/\/)?([^/]+)((?:\/[\w.-]+)*)\/?$/.exec(text) ?? [];
  if (!REGISTRY_HOST.test(host) || path.includes("/.")) return undefined;
  return { origin: scheme + host.toLowerCase(), host: host.toLowerCase(), prefix: path.replace(/^\/v2(?=\/|$)/, "") };
}

const registry = z
  .strictObject({
    mirrors: z
      .array(field.text((value) => !!parseMirror(value), "write host[:port][/path], and give its login an entry."))
      .optional()
      .describe("Registries to ask in its place, in order, each as `[http://]host[:port][/path]`."),
    username: field
      .text(/^[^\0\n\r:]+$/, "write a name without a colon.")
      .optional()
      .describe("The login."),
    password: field.secret.optional().describe("Its password or token."),
    caFile: field.path.optional().describe("The CA that signed the registry's certificate."),
    plainHttp: field.flag.optional().describe("The registry has no TLS."),
  })
  .meta({
    id: "Registry",
    description: "How to reach one registry. A mirror's login and CA go in the mirror's own entry.",
  });

const release = (what: string): z.ZodOptional<z.ZodString> =>
  field
    .text(/^v?\d+\.\d+(\.\d+)?$/, "write a version, such as 1.2.3.")
    .overwrite((value) => value.replace(/^v/, ""))
    .optional()
    .describe(`The release of ${what}.`);

export const sourceFields = {
  source: z
    .enum(SOURCES)
    .optional()
    .describe(
      "With `kubernetes`: where its binaries come from. Default: the one that the cluster has, or else `upstream`; for a new local cluster, `packages`.",
    ),
  architectures: z
    .array(z.enum(ARCHITECTURES))
    .min(1, "list at least one.")
    .optional()
    .describe("What to build for. Default: amd64 from `upstream`, this machine's from `packages`, or all of a base's."),
  versions: z
    .strictObject({
      containerd: release("containerd"),
      runc: release("runc"),
      cni: release("the CNI plugins"),
      etcd: release("etcd"),
      coredns: release("CoreDNS"),
      pause: release("the pause image"),
      helm: release("Helm"),
    })
    .optional()
    .describe("With the `upstream` source: other releases than garboard's choice."),
  mirrors: z
    .record(field.webUrl, field.webUrl)
    .optional()
    .describe("For downloads: a URL that starts with a key has that start replaced by its value."),
  registries: z
    .record(
      field
        .text(
          (host) => isAnyRegistry(host) || REGISTRY_HOST.test(host),
          `write the registry's host[:port] alone, or "*" for all.`,
        )
        .toLowerCase(),
      registry,
    )
    .optional()
    .describe("Mirrors, logins and CAs, by the registry's `host[:port]`. `*` gives mirrors to all that list none."),
};

export type RegistrySettings = z.output<typeof registry>;
export type SourceSettings = z.output<z.ZodObject<typeof sourceFields>>;

export function completeRegistries(registries: SourceSettings["registries"], folder: string): typeof registries {
  const complete = ({ caFile, password, ...rest }: RegistrySettings): RegistrySettings => ({
    ...rest,
    caFile: caFile && resolvePath(folder, caFile),
    password: field.absoluteSecret(password, folder),
  });
  const entries = Object.entries(registries ?? {});
  return (
    registries &&
    Object.fromEntries(entries.map(([host, one]) => [isAnyRegistry(host) ? ANY_REGISTRY : host, complete(one)]))
  );
}
