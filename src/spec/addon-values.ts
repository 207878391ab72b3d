import type { Problem } from "../errors.ts";
import { isSecretSetting } from "../masking.ts";
import { dig, isRecord } from "../os/data.ts";
import { resolvePath } from "../os/files.ts";
import type { Path, SourceDocument } from "./yaml.ts";

// A chart's `values` are always meant as they are written. Its `secretValues` say where each one is read from.

export type Source = { env: string } | { file: string };

/** `{env: NAME}` or `{file: PATH}`, and nothing more. */
export function isSource(value: unknown): value is Source {
  const entries = isRecord(value) ? Object.entries(value) : [];
  return entries.length === 1 && entries.every(([key, text]) => /^(env|file)$/.test(key) && typeof text === "string");
}

function* walk(value: unknown, path: Path): Generator<[Path, unknown]> {
  if (path.length > 0 && (isSource(value) || typeof value !== "object" || value === null)) yield [path, value];
  else if (Array.isArray(value)) for (const [i, item] of value.entries()) yield* walk(item, [...path, i]);
  else if (isRecord(value)) for (const [key, item] of Object.entries(value)) yield* walk(item, [...path, key]);
}

/** Every `{env: …}` and `{file: …}` in a map of values, with its path. */
export function sourcesIn(values: unknown): [Path, Source][] {
  return [...walk(values, [])].filter((pair): pair is [Path, Source] => isSource(pair[1]));
}

/** A copy in which each source is replaced. */
export function mapSources(values: unknown, replace: (source: Source) => unknown): Record<string, unknown> {
  const visit = (value: unknown): unknown => {
    if (isSource(value)) return replace(value);
    return Array.isArray(value) ? value.map(visit) : isRecord(value) ? mapSources(value, replace) : value;
  };
  return Object.fromEntries(Object.entries(values ?? {}).map(([key, value]) => [key, visit(value)]));
}

export function withAbsoluteFiles(secretValues: unknown, folder: string): Record<string, unknown> {
  return mapSources(secretValues, (source) => ("file" in source ? { file: resolvePath(folder, source.file) } : source));
}

export function lookAlike(path: Path, source: Source): Pick<Problem, "message" | "hint"> {
  const form = "env" in source ? "{env: …}" : "{file: …}";
  return {
    message: `the value ${path.join(".")} looks like a secret's source, but the chart would get ${form} as a map`,
    hint: "to pass a secret, move it to `secretValues` in the cluster file. If the map is meant, move it to one of `valuesFiles`.",
  };
}

/** For the add-on at `at`. */
export function checkValues(document: SourceDocument, at: Path): Problem[] {
  const locate = (key: string, path: Path): Problem["at"] => document.locate([...at, key, ...path]);
  // `{env: prod}` is a common label, and no name of a variable.
  const mistaken = sourcesIn(dig(document.value, ...at, "values"))
    .filter(([, source]) => "file" in source || /^[A-Z_][A-Z\d_]*$/.test(source.env))
    .map(([path, source]) => ({ ...lookAlike(path, source), at: locate("values", path) }));
  const unusable = [...walk(dig(document.value, ...at, "secretValues"), [])].flatMap(([path, value]) => {
    const problem = (message: string, hint: string): Problem[] => [
      { message: `the secret value ${path.join(".")} ${message}`, hint, at: locate("secretValues", path) },
    ];
    if (isSource(value)) {
      const isNamed = "env" in value ? /^[A-Za-z_]\w*$/.test(value.env) : value.file !== "";
      return isNamed ? [] : problem("names no variable or file", "write a variable's name without $, or a path.");
    }
    // Helm replaces a list whole, so one that holds a secret must be written out here.
    const isInList = path.some((key) => typeof key === "number");
    return isInList ? [] : problem("has no source", "write {env: NAME} or {file: PATH}, or move it to `values`.");
  });
  const isSecret = ([path, value]: [Path, unknown]): boolean =>
    typeof value === "string" && value !== "" && isSecretSetting(String(path.at(-1)), value);
  const inImage = dig(document.value, "kind") === "Image" ? [...walk(dig(document.value, ...at, "values"), [])] : [];
  const exposed = inImage.filter(isSecret).map(([path]) => ({
    message: `the value ${path.join(".")} looks like a secret, and whoever can pull the image could read it`,
    hint: "move it to `secretValues` in the cluster file. If it is no secret, move it to one of `valuesFiles`.",
    at: locate("values", path),
  }));
  return [...mistaken, ...unusable, ...exposed];
}

/** A copy of a cluster's settings for the state. A chart's values may hold passwords, and are only ever read from the file. */
export function withoutValues<T extends { spec: { addons?: { values?: unknown }[] | undefined } }>(cluster: T): T {
  const addons = cluster.spec.addons?.map((entry) => ({
    ...entry,
    ...(entry.values ? { values: {} } : {}),
    secretValues: undefined,
  }));
  return addons ? { ...cluster, spec: { ...cluster.spec, addons } } : cluster;
}
