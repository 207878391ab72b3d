import { GarboardError } from "../errors.ts";
import { mapSources, type Source, sourcesIn } from "../spec/addon-values.ts";
import type { ClusterFile } from "../spec/file.ts";
import { readSource } from "../spec/yaml.ts";

/** The `secretValues` of the file's add-on at `index`, read from their sources. `remember` is told of each. */
export async function readSecretValues(
  file: ClusterFile,
  index: number,
  remember: (secret: string) => unknown,
): Promise<Record<string, unknown>> {
  const { secretValues } = file.cluster.spec.addons?.[index] ?? {};
  const texts = new Map<Source, string>();
  for (const [path, source] of sourcesIn(secretValues)) {
    // An editor ends a password with a line break. A key or a certificate needs its last one.
    const text =
      "env" in source ? process.env[source.env] : (await readSource(source.file)).replace(/^(.*)\r?\n$/, "$1");
    // CI systems give an empty variable for a secret that they lack, and a chart would then make up a new password.
    if (!text) {
      const what = "env" in source ? `the environment variable ${source.env}` : source.file;
      throw new GarboardError("invalid-file", `${what} is ${text === undefined ? "not set" : "empty"}`, {
        at: file.locate("addons", index, "secretValues", ...path),
        hint: "a chart takes a secret from it. Set it and run this again.",
      });
    }
    remember(text);
    texts.set(source, text);
  }
  return mapSources(secretValues, (source) => texts.get(source));
}
