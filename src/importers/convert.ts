import { GarboardError, type Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import { invalid } from "../spec/document.ts";
import { type ForeignFormat, formatOf } from "../spec/foreign.ts";
import { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { finishGroups, type GivenHosts } from "./groups.ts";
import { readKbcli } from "./kbcli.ts";
import { readKops } from "./kops.ts";
import { finishDocuments } from "./kubeadm.ts";
import { readKubeKey } from "./kubekey.ts";
import { fitNodePrefixes } from "./network.ts";
import { kindOf, readDocuments } from "./read.ts";
import { type Rendered, render } from "./render.ts";
import { readSealer } from "./sealer.ts";
import { readSealos } from "./sealos.ts";
import { checkChoice, chooseVersion, type VersionChoice } from "./version.ts";

export interface Choices extends VersionChoice {
  hosts?: GivenHosts | undefined;
}

export interface Conversion extends Rendered {
  format: ForeignFormat;
  /** All that was not carried over as it stood, in the files' order. */
  report: Problem[];
}

interface Importer {
  versions?: string[];
  /** `others` are the documents beside the cluster's. */
  read(draft: Draft, others: Field[]): void;
}

const IMPORTERS: Record<ForeignFormat, Importer> = {
  sealer: { versions: ["v1alpha1", "v1", "v2"], read: readSealer },
  sealos: { versions: ["v1beta1"], read: readSealos },
  KubeKey: { versions: ["v1alpha1", "v1alpha2"], read: readKubeKey },
  kbcli: { read: readKbcli },
  kops: { versions: ["v1alpha2"], read: readKops },
};

/** Converts the one cluster that the files describe. The result is not yet checked. */
export async function convert(files: readonly string[], choices: Choices): Promise<Conversion> {
  checkChoice(choices);
  const documents: Field[] = [];
  for (const file of files) for (const document of await readDocuments(file)) documents.push(document);
  const { source, format } = findCluster(documents, files);
  const others = documents.filter((document) => document !== source);
  const draft = new Draft(source, Object.keys(choices.hosts ?? {}).length > 0);
  const metadata = source.get("metadata");
  const name = metadata.get("name").required();
  // What a tool notes for itself is no setting.
  for (const key of ["apiVersion", "kind", "status"]) source.get(key).use();
  for (const key of ["creationTimestamp", "generation"]) metadata.get(key).use();
  for (const other of others) other.drop("garboard has nothing that matches it");

  IMPORTERS[format].read(draft, others);
  fitNodePrefixes(draft);
  const version = chooseVersion(draft, choices);
  const groups = finishGroups(draft, choices.hosts ?? {});
  if (draft.problems.length > 0) throw invalid(files.join(", "), draft.problems);

  const spec = { ...version, ...draft.spec, groups };
  const cluster = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name }, spec };
  const rendered = render([cluster, ...finishDocuments(draft)], source);
  const report = [...draft.notes, ...documents.flatMap((document) => [...document.unused()])];
  return { ...rendered, format, report: inFileOrder(report, files) };
}

function inFileOrder(problems: Problem[], files: readonly string[]): Problem[] {
  const nowhere = { file: "", line: 0, column: 0 };
  return problems.toSorted(
    ({ at: a = nowhere }, { at: b = nowhere }) =>
      files.indexOf(a.file) - files.indexOf(b.file) || a.line - b.line || a.column - b.column,
  );
}

function findCluster(documents: Field[], files: readonly string[]): { source: Field; format: ForeignFormat } {
  const [cluster, second] = documents.flatMap((source) => {
    const format = formatOf(source.value);
    return format && (format === "kbcli" || kindOf(source) === "Cluster") ? { source, format } : [];
  });
  if (!cluster) throw noCluster(documents, files);
  const { source, format } = cluster;
  if (second) {
    const message = `this is a second cluster: the first is at ${source.at.file}:${source.at.line}`;
    throw new GarboardError("invalid-file", message, { at: second.source.at, hint: "import one at a time." });
  }
  const { versions } = IMPORTERS[format];
  const apiVersion = source.get("apiVersion");
  if (versions && !versions.includes(apiVersion.need().replace(/.*\//, ""))) {
    throw apiVersion.error("is not one that garboard reads", `it reads ${format}'s ${versions.join(" and ")}.`);
  }
  return cluster;
}

function noCluster(documents: Field[], files: readonly string[]): GarboardError {
  const refuse = (message: string, hint: string, document?: Field): GarboardError =>
    new GarboardError("invalid-file", message, {
      hint,
      at: document?.at ?? { file: files[0] ?? "", line: 1, column: 1 },
    });
  const own = documents.find(({ value }) => String(dig(value, "apiVersion")).startsWith("garboard/"));
  if (own) return refuse("this is a garboard file already", "give it to `garboard apply -f`.", own);
  const fragment = documents.find(({ value }) => formatOf(value));
  if (fragment) {
    const message = `no document is of kind Cluster: this ${formatOf(fragment.value)} one is of kind "${kindOf(fragment)}"`;
    return refuse(message, "correct its kind, or give the cluster's file too.", fragment.get("kind"));
  }
  const message = documents.length > 0 ? "there is no cluster of a known tool in here" : "the file is empty";
  return refuse(
    message,
    `garboard reads the files of ${Object.keys(IMPORTERS).join(", ")}. Check apiVersion and kind.`,
  );
}
