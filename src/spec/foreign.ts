import type { Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import type { SourceDocument } from "./yaml.ts";

// Other tools' cluster files, which `garboard import` converts.

export type ForeignFormat = "sealer" | "sealos" | "KubeKey" | "kbcli" | "kops";

const API_GROUPS: [RegExp, ForeignFormat][] = [
  [/^(sealer\.(io|cloud|com|aliyun\.com)|zlink\.aliyun\.com)\//, "sealer"],
  [/^apps\.sealos\.io\//, "sealos"],
  [/^kubekey\.kubesphere\.io\//, "KubeKey"],
  [/^kops(\.k8s\.io)?\//, "kops"],
];

function ownerOf(apiVersion: unknown): ForeignFormat | undefined {
  return API_GROUPS.find(([pattern]) => pattern.test(String(apiVersion)))?.[1];
}

/** The tool that a document belongs to. kbcli's has no apiVersion. */
export function formatOf(value: unknown): ForeignFormat | undefined {
  const isKbcli = dig(value, "roleGroup") !== undefined || (dig(value, "nodes") && dig(value, "user"));
  return ownerOf(dig(value, "apiVersion")) ?? (isKbcli ? "kbcli" : undefined);
}

/** Looks at the text too, because a template is not YAML. */
export function findForeign(text: string, file: string, documents: SourceDocument[]): Problem | undefined {
  const values = documents.flatMap(({ value }) => value);
  const versions = [...text.matchAll(/^apiVersion: *["']?(\S+)/gm)].map(([, version]) => version);
  const written = [...versions, ...values.map((value) => dig(value, "apiVersion"))];
  if (written.some((version) => String(version).startsWith("garboard/"))) return undefined;
  const format = [...values.map(formatOf), ...versions.map(ownerOf)].find(Boolean);
  return (
    format && {
      message: `this is a ${format} file`,
      at: { file, line: 1, column: 1 },
      hint: `convert it first: \`garboard import ${file} > garboard.yaml\`.`,
    }
  );
}
