import { writeFile } from "node:fs/promises";
import { dirname, isAbsolute, relative, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { GarboardError, hasCode } from "../errors.ts";
import { assetPath, checkOutput } from "../os/files.ts";
import type { Options } from "../reconcile/types.ts";
import { parseCluster } from "../spec/load.ts";
import { resolveImage } from "../spec/places.ts";
import { type Starter, starterFile } from "../spec/starter.ts";

export interface InitOptions extends Options, Starter {
  /** Where to write it. Default: `cluster.yaml`. */
  out?: string | undefined;
  /** Replace a file that is there. */
  force?: boolean | undefined;
}

export interface InitResult {
  cluster: string;
  file: string;
  yaml: string;
}

function refused(message: string, hint: string): GarboardError {
  return new GarboardError("invalid-option", message, { hint });
}

function checkChoices(starter: Starter): void {
  const { provider = "ssh", controlPlanes, workers } = starter;
  const owners = {
    user: "ssh",
    identityFile: "ssh",
    cloud: "openstack",
    flavor: "openstack",
    serverImage: "openstack",
  };
  for (const [key, owner] of Object.entries(owners)) {
    if (starter[key as keyof Starter] === undefined || owner === provider) continue;
    const flag = `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    throw refused(`${flag} is for provider ${owner}`, `leave it out, or add --provider ${owner}.`);
  }
  if (starter.image !== undefined && starter.kubernetes !== undefined) {
    throw refused("an image brings its own version of Kubernetes", "give --image or --kubernetes, not both.");
  }
  if (provider === "ssh" && (!Array.isArray(controlPlanes) || typeof workers === "number")) {
    const hint =
      "give them as in --control-planes 192.0.2.11,192.0.2.12. For machines on this one, add --provider local.";
    throw refused("provider ssh needs the addresses of its hosts", hint);
  }
  if (provider !== "ssh" && [controlPlanes, workers].some(Array.isArray)) {
    throw refused(`provider ${provider} makes its own machines`, "say how many, as in --workers 2.");
  }
  if (provider === "openstack" && !(starter.flavor && starter.serverImage)) {
    throw refused("servers need a flavor and an image", "give --flavor and --server-image.");
  }
}

/** Writes a first cluster file, which `validate` accepts. It touches no host. */
export async function init(options: InitOptions): Promise<InitResult> {
  const { out: file = "cluster.yaml", force } = options;
  options.signal?.throwIfAborted();
  checkChoices(options);
  await checkOutput(file);
  // A path in the file counts from the file's folder, and one in the options from the current one.
  const folder = dirname(resolve(file));
  const moved = (path: string | undefined): string | undefined =>
    !path || isAbsolute(path) || path.startsWith("~/") || folder === resolve() ? path : `./${relative(folder, path)}`;
  const isPath = options.image !== undefined && isAbsolute(resolveImage(resolve(), options.image));
  const paths = { identityFile: moved(options.identityFile), image: isPath ? moved(options.image) : options.image };
  const schema = pathToFileURL(assetPath("../schema/cluster.schema.json")).href;
  const yaml = starterFile({ ...options, ...paths }, schema);

  const parsed = await parseCluster(yaml, file).catch((error: unknown) => {
    if (!(error instanceof GarboardError)) throw error;
    const problems = error.problems.map(({ message, hint }) => ({ message, hint }));
    throw new GarboardError("invalid-option", `${file} was not written`, { problems });
  });
  await writeFile(file, yaml, { flag: force ? "w" : "wx" }).catch((error: unknown) => {
    throw hasCode(error, "EEXIST") ? refused(`${file} exists`, "name another with --out, or add --force.") : error;
  });
  for (const problem of await parsed.missingFiles()) options.onEvent?.({ type: "warning", problem });
  return { cluster: parsed.cluster.metadata.name, file, yaml };
}
