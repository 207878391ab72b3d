import { writeFile } from "node:fs/promises";
import { dirname, isAbsolute, relative, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { parseCluster } from "../cluster-file/load.ts";
import { choicesOf, type Starter, starterFile, versionFor } from "../cluster-file/starter.ts";
import { GarboardError, hasCode } from "../errors.ts";
import { assetPath, checkOutput } from "../os/files.ts";
import { findProvider, PROVIDERS, providerNames } from "../providers/lookup.ts";
import type { ProviderDefinition } from "../providers/provider.ts";
import type { Options } from "../reconcile/types.ts";
import { resolveImage } from "../spec/places.ts";
import { adviseOnSupport } from "../spec/releases.ts";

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

function checkChoices(provider: ProviderDefinition, starter: Starter): void {
  for (const other of PROVIDERS.filter((one) => one !== provider)) {
    const given = choicesOf(other).find(({ key }) => starter[key] !== undefined && !(key in provider.starter.choices));
    if (given)
      throw refused(`${given.flag} is for provider ${other.name}`, `leave it out, or add --provider ${other.name}.`);
  }
  if (starter.image !== undefined && starter.kubernetes !== undefined) {
    throw refused("an image brings its own version of Kubernetes", "give --image or --kubernetes, not both.");
  }
  if (starter.image !== undefined && starter.source !== undefined) {
    throw refused("an image brings its own binaries", "give --image or --source, not both.");
  }
  if (provider.machines === "created" && [starter.controlPlanes, starter.workers].some(Array.isArray)) {
    throw refused(`provider ${provider.name} makes its own machines`, "say how many, as in --workers 2.");
  }
  const problem = provider.starter.check?.(starter);
  if (problem) throw refused(problem.message, problem.hint);
}

/** Writes a first cluster file, which `validate` accepts. It touches no host. */
export async function init(options: InitOptions): Promise<InitResult> {
  const { out: file = "cluster.yaml", force } = options;
  options.signal?.throwIfAborted();
  const provider = findProvider(options.provider);
  if (!provider) throw refused(`there is no provider ${options.provider}`, `use ${providerNames(() => true)}.`);
  checkChoices(provider, options);
  await checkOutput(file);
  // A path in the file counts from the file's folder, and one in the options from the current one.
  const folder = dirname(resolve(file));
  const moved = (path: string | undefined): string | undefined =>
    !path || isAbsolute(path) || path.startsWith("~/") || folder === resolve() ? path : `./${relative(folder, path)}`;
  const isPath = options.image !== undefined && isAbsolute(resolveImage(resolve(), options.image));
  const starter = { ...options, image: isPath ? moved(options.image) : options.image };
  for (const { key } of choicesOf(provider).filter((choice) => choice.isPath)) starter[key] = moved(starter[key]);
  const schema = pathToFileURL(assetPath("../schema/cluster.schema.json")).href;
  const yaml = starterFile(provider, starter, schema);

  const parsed = await parseCluster(yaml, file).catch((error: unknown) => {
    if (!(error instanceof GarboardError)) throw error;
    const problems = error.problems.map(({ message, hint }) => ({ message, hint }));
    throw new GarboardError("invalid-option", `${file} was not written`, { problems });
  });
  await writeFile(file, yaml, { flag: force ? "w" : "wx" }).catch((error: unknown) => {
    throw hasCode(error, "EEXIST") ? refused(`${file} exists`, "name another with --out, or add --force.") : error;
  });
  const { kubernetes } = options;
  const isProposed = kubernetes === undefined || kubernetes === versionFor(provider, options);
  const support = isProposed ? [] : adviseOnSupport(kubernetes, Date.now());
  for (const problem of [...(await parsed.missingFiles()), ...support]) options.onEvent?.({ type: "warning", problem });
  return { cluster: parsed.cluster.metadata.name, file, yaml };
}
