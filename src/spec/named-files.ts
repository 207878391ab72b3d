import { stat } from "node:fs/promises";
import type { Problem } from "../errors.ts";
import { dig, isRecord } from "../os/data.ts";
import { isImageName, isUrl, resolveImage, resolvePlace } from "./places.ts";
import type { Path, SourceDocument } from "./yaml.ts";

const LARGEST_SMALL_FILE = 16 * 1024 * 1024;
const SMALL_FILES = [
  "identityFile",
  "configFile",
  "caFile",
  "certFile",
  "keyFile",
  "publicKeyFile",
  "file",
  "valuesFiles",
  "channels",
];
const FILES_OR_FOLDERS = ["image", "from", "manifests", "chart", "packages"];

function* namedFiles(value: unknown, path: Path, key: string): Generator<[Path, string, string]> {
  if (typeof value === "string") {
    const isInCloud = key === "image" && path.includes("openstack");
    if (path.includes("secretValues") && key !== "file") return;
    if ([...SMALL_FILES, ...FILES_OR_FOLDERS].includes(key) && !isUrl(value) && !isInCloud) yield [path, key, value];
  } else if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) yield* namedFiles(item, [...path, index], key);
  } else if (isRecord(value) && !["labels", "values", "metadata"].includes(key)) {
    for (const [name, item] of Object.entries(value)) {
      if (name !== "chart" || !value.repo) yield* namedFiles(item, [...path, name], name);
    }
  }
}

/** The files that a document names and that this machine lacks. */
export async function missingFiles(
  document: SourceDocument,
  folder: string,
  kind: "cluster file" | "recipe",
): Promise<Problem[]> {
  const problems: Problem[] = [];
  for (const [path, key, written] of namedFiles(dig(document.value, "spec"), ["spec"], "spec")) {
    const isImage = path.length === 2;
    const full = isImage ? resolveImage(folder, written) : resolvePlace(folder, written);
    if (isImageName(full)) continue;
    const found = await stat(full).catch(() => undefined);
    const at = document.locate(path);
    const isSmall = SMALL_FILES.includes(key) || (key === "from" && kind === "cluster file");
    if (!found) {
      const hint = `paths are relative to the ${kind}.${isImage ? " An image's name needs a tag, such as :latest." : ""}`;
      problems.push({ message: `${full} does not exist`, at, hint });
    } else if (isSmall && (found.isDirectory() || found.size > LARGEST_SMALL_FILE)) {
      problems.push({ message: `${full} is not a file of at most 16 MiB`, at, hint: "name one smaller file." });
    }
  }
  return problems;
}
