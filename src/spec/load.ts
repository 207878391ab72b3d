import { stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { count, GarboardError, type Location, type Problem } from "../errors.ts";
import { resolvePath } from "../os/files.ts";
import { type Cluster, complete } from "./cluster.ts";
import { explain } from "./explain.ts";
import { type KubeadmSettings, readKubeadmDocument } from "./kubeadm-documents.ts";
import { checkRules, findOverlaps, refuseTooManyHosts } from "./rules.ts";
import { clusterName, clusterSchema } from "./schema.ts";
import { dig, isRecord, type Path, parseDocuments, readSource, type SourceDocument } from "./yaml.ts";

export interface ClusterFile {
  cluster: Cluster;
  warnings: Problem[];
  /** Where a field of `spec` stands. */
  locate(...path: Path): Location;
  /** Files that it names and that this machine lacks. A file may be checked where its keys and image are not. */
  missingFiles(): Promise<Problem[]>;
}

const LARGEST_EXTRA_FILE = 16 * 1024 * 1024;

/** Reads and checks a cluster file, and throws one error that holds everything wrong with it. */
export async function loadCluster(
  file: string,
  isRunning: (name: string) => Promise<boolean> = async () => false,
): Promise<ClusterFile> {
  const problems: Problem[] = [];
  const kubeadm: KubeadmSettings = {};
  const documents = parseDocuments(await readSource(file), file, problems);
  const [document, ...extra] = documents.filter(isClusterDocument);
  for (const other of documents) if (!isClusterDocument(other)) readKubeadmDocument(other, kubeadm, problems);
  for (const other of extra) {
    problems.push({ message: "this is a second cluster", at: other.locate([]), hint: "give each a file of its own." });
  }
  if (!document) {
    const hint = "start it with `apiVersion: garboard/v1` and `kind: Cluster`.";
    const none = { message: "the file describes no cluster", at: { file, line: 1, column: 1 }, hint };
    throw invalid(file, problems.length > 0 ? problems : [none]);
  }

  refuseTooManyHosts(document);
  const parsed = clusterSchema.safeParse(document.value);
  const name = clusterName.safeParse(dig(document.value, "metadata", "name")).data;
  const overlaps = findOverlaps(document);
  const tolerated = overlaps.length > 0 && name !== undefined && (await isRunning(name));
  // A value that YAML could not read is not also reported as empty.
  const unread = new Set(problems.map(({ at }) => at?.line));
  const all = problems.concat(
    parsed.error ? explain(parsed.error.issues, document).filter(({ at }) => !unread.has(at?.line)) : [],
    checkRules(document),
    tolerated ? [] : overlaps,
  );
  if (all.length > 0 || !parsed.success) throw invalid(file, all);
  return {
    cluster: complete(parsed.data, kubeadm, dirname(resolve(file))),
    warnings: overlaps,
    locate: (...path) => document.locate(["spec", ...path]),
    missingFiles: () => missingFiles(document, dirname(resolve(file))),
  };
}

function isClusterDocument({ value }: SourceDocument): boolean {
  return dig(value, "kind") === "Cluster" || String(dig(value, "apiVersion")).startsWith("garboard/");
}

export function invalid(file: string, problems: Problem[]): GarboardError {
  const sorted = problems.toSorted(({ at: a }, { at: b }) => (a && b ? a.line - b.line || a.column - b.column : 0));
  return new GarboardError("invalid-file", `${file} has ${count(problems.length, "problem")}`, { problems: sorted });
}

const FILE_KEYS = ["image", "identityFile", "configFile", "caFile", "certFile", "keyFile", "file", "from"];

function* namedFiles(value: unknown, path: Path): Generator<[Path, string]> {
  const key = path.at(-1);
  if (typeof value === "string") {
    if (FILE_KEYS.includes(String(key))) yield [path, value];
  } else if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) yield* namedFiles(item, [...path, index]);
  } else if (isRecord(value) && key !== "labels") {
    for (const [name, item] of Object.entries(value)) yield* namedFiles(item, [...path, name]);
  }
}

async function missingFiles(document: SourceDocument, folder: string): Promise<Problem[]> {
  const problems: Problem[] = [];
  for (const [path, written] of namedFiles(dig(document.value, "spec"), ["spec"])) {
    const full = resolvePath(folder, written);
    const found = await stat(full).catch(() => undefined);
    const at = document.locate(path);
    if (!found) {
      problems.push({ message: `${full} does not exist`, at, hint: "paths are relative to the cluster file." });
    } else if (path.at(-1) !== "image" && (found.isDirectory() || found.size > LARGEST_EXTRA_FILE)) {
      problems.push({ message: `${full} is not a file of at most 16 MiB`, at, hint: "name one smaller file." });
    }
  }
  return problems;
}
