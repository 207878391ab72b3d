import type { Location, Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import { baseFolderOf } from "../os/files.ts";
import { completeAddons } from "./addons.ts";
import { type Cluster, complete } from "./cluster.ts";
import { OwnFile, safeToShow } from "./document.ts";
import { refuseTooMuchInherited } from "./inherited.ts";
import { missingFiles } from "./named-files.ts";
import { findOverlaps } from "./network-rules.ts";
import { checkRules, refuseTooManyHosts } from "./rules.ts";
import { clusterName, clusterSchema } from "./schema.ts";
import { type Path, readSource } from "./yaml.ts";

export interface ClusterFile {
  cluster: Cluster;
  warnings: Problem[];
  /** Where a field of `spec` stands. A group may be given by its name. */
  locate(...path: Path): Location;
  /** Files that it names and that this machine lacks. A file may be checked where its keys and image are not. */
  missingFiles(): Promise<Problem[]>;
}

/** Reads and checks a cluster file, and throws one error that holds everything wrong with it. */
export async function loadCluster(path: string, isRunning?: (name: string) => Promise<boolean>): Promise<ClusterFile> {
  return parseCluster(await readSource(path), path, isRunning);
}

/** The same, for text that `path` would hold. */
export async function parseCluster(
  text: string,
  path: string,
  isRunning: (name: string) => Promise<boolean> = async () => false,
): Promise<ClusterFile> {
  const file = new OwnFile(text, path, "Cluster");
  const { document } = file;
  const folder = baseFolderOf(path);
  refuseTooManyHosts(document);
  refuseTooMuchInherited(document);
  const name = clusterName.safeParse(dig(document.value, "metadata", "name")).data;
  const overlaps = findOverlaps(document);
  const tolerated = overlaps.length > 0 && name !== undefined && (await isRunning(name));
  const parsed = file.parse(clusterSchema, [...checkRules(document), ...(tolerated ? [] : overlaps)]);
  parsed.spec.addons &&= completeAddons(parsed.spec.addons, document, folder);
  const indexOf = (group: PropertyKey): number =>
    typeof group === "number" ? group : parsed.spec.groups.findIndex((one) => one.name === group);
  return {
    cluster: complete(parsed, file.kubeadm, folder),
    warnings: overlaps,
    locate: (...at) =>
      document.locate(["spec", ...at.map((key, i) => (i === 1 && at[0] === "groups" ? indexOf(key) : key))]),
    missingFiles: async () => (await missingFiles(document, folder, "cluster file")).map(safeToShow),
  };
}
