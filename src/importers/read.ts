import type { Problem } from "../errors.ts";
import { dig, isRecord } from "../os/data.ts";
import { invalid } from "../spec/document.ts";
import { parseDocuments, readSource, type SourceDocument } from "../spec/yaml.ts";
import { Field } from "./field.ts";

const NOT_YAML: [RegExp, string, string][] = [
  [/^```/, "the file is inside a Markdown fence", "remove the lines that start with ```."],
  [/^\s*\/\//, "YAML has no // comments", "start each comment with #."],
  [/^[^#]*\{\{/, "the file is a Go template", "render it with its values, and import the result."],
];

/** The documents of one file. */
export async function readDocuments(file: string): Promise<Field[]> {
  const text = await readSource(file);
  const problems: Problem[] = [];
  const documents = parseDocuments(text, file, problems);
  if (problems.length > 0) throw invalid(file, causes(text, file, problems));
  return documents.flatMap(split).map((document) => new Field(document));
}

export function kindOf(document: Field): string {
  return String(dig(document.value, "kind"));
}

/** `kops get -o json` prints its documents as one list. */
function split(document: SourceDocument): SourceDocument[] {
  if (!Array.isArray(document.value) || !document.value.every(isRecord)) return [document];
  return document.value.map((value, index) => ({
    value,
    locate: (path, part) => document.locate([index, ...path], part),
    isPlain: (path) => document.isPlain([index, ...path]),
    mayBeSecret: (path) => document.mayBeSecret([index, ...path]),
  }));
}

function causes(text: string, file: string, problems: Problem[]): Problem[] {
  const first = problems.reduce((line, { at }) => Math.min(line, at?.line ?? line), Number.POSITIVE_INFINITY);
  const lines = text.split(/\r\n?|\n/, first);
  for (const [pattern, message, hint] of NOT_YAML) {
    const line = lines.findIndex((one) => pattern.test(one)) + 1;
    if (line > 0) return [{ message, hint, at: { file, line, column: 1 } }];
  }
  return problems;
}
