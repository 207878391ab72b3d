import { parse } from "yaml";
import { CONFIG } from "../../node/input.ts";
import { dig } from "../../os/data.ts";
import type { Settings } from "../../spec/kubeadm-documents.ts";
import type { Candidate } from "./loss.ts";
import { readMap, toTree } from "./tree.ts";

/** A node config's kubeadm patches for one target, in the order in which kubeadm applies them. `words` are added flags. */
export function patchesFor({ files }: Candidate, target: string): { merges: Settings[]; words: string[] } {
  const paths = [...files.keys()].filter((path) => path.startsWith(`${CONFIG}/patches/${target}`)).sort();
  const isJson = (path: string): boolean => /\+json\.\w+$/.test(path);
  const operations = paths.filter(isJson).flatMap((path): unknown => parse(files.get(path) ?? ""));
  return {
    merges: paths.filter((path) => !isJson(path)).map((path) => toTree(readMap(files.get(path)) ?? {})),
    words: operations
      .filter((operation) => dig(operation, "path") === "/spec/containers/0/command/-")
      .map((operation) => String(dig(operation, "value"))),
  };
}
