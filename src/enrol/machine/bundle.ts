import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { GarboardError } from "../../errors.ts";
import type { Layer } from "../../image/image.ts";
import type { NodeInput } from "../../node/input.ts";
import { attempt } from "../../os/process.ts";
import type { Group } from "../../spec/cluster.ts";
import { Secrets } from "../../spec/secrets.ts";
import { ENROLMENT, type Enrolment, LOGINS, type Logins } from "../enrolment.ts";

/** An unpacked bundle whose digests bootstrap.sh has checked. */
export interface Bundle extends Enrolment {
  folder: string;
  group: Group;
}

export type Settings = Pick<NodeInput, "cluster" | "content" | "keys"> & { settings: Group };

/** `work` is the folder for downloads. Each layer's path is where the layer is, or will be once it is downloaded. */
export async function openBundle(folder: string, work: string): Promise<Bundle> {
  const enrolment = JSON.parse(await readFile(join(folder, ENROLMENT), "utf8")) as Enrolment;
  const located = (layer: Layer): Layer => {
    const name = join("blobs", layer.digest.slice("sha256:".length));
    return {
      ...layer,
      content: { ...layer.content, path: join(existsSync(join(folder, name)) ? folder : work, name) },
    };
  };
  const variants = enrolment.variants.map((variant) => ({ ...variant, layers: variant.layers.map(located) }));
  return { ...enrolment, variants, folder, group: enrolment.cluster.spec.groups[0] as Group };
}

/** What the cluster file points to, and the logins. `withheld` are the files that came from the cluster. */
export async function readSettings(
  { folder, cluster, files, keys, group }: Bundle,
  withheld: Record<string, Buffer>,
): Promise<Settings> {
  const { content, registry, registries, ...withheldSettings } = JSON.parse(
    String(withheld[LOGINS] ?? (await readFile(join(folder, LOGINS)))),
  ) as Logins;
  const read = new Map<string, Buffer>();
  for (const [path, digest] of Object.entries(files)) read.set(path, await readFile(join(folder, "files", digest)));
  return {
    cluster: { ...cluster, spec: { ...cluster.spec, registries } },
    content: { ...content, files: read },
    keys: { ...keys, registry },
    settings: { ...group, ...withheldSettings },
  };
}

/** All that must not appear in what the steps print. */
export function secretsOf({ access }: Bundle, { cluster, content, keys, settings }: Settings): Secrets {
  const secrets = new Secrets();
  secrets.learn({ ...cluster, spec: { ...cluster.spec, groups: [settings] } }, content.files);
  const passwords = Object.values(content.registries ?? {}).map(({ password }) => password);
  const logins = [
    keys.registry?.password,
    content.httpProxy,
    content.httpsProxy,
    content.backupAccess?.secretAccessKey,
    ...passwords,
  ];
  for (const secret of [access.token, ...logins]) secrets.add(secret ?? "");
  return secrets;
}

/** With curl or wget, which know the machine's CAs and proxies. */
export async function download({ folder }: Bundle, { content: { path } }: Layer, signal: AbortSignal): Promise<void> {
  if (existsSync(path)) return;
  const { status, stdout, stderr } = await attempt(["sh", join(folder, "download.sh"), basename(path), path], {
    signal,
  });
  if (status === 0) return;
  const [message, hint] = stdout.split("\n");
  throw new GarboardError("download", `${message}; nothing was changed`, { hint, log: stderr.trim() || undefined });
}
