import type { z } from "zod";
import { count, GarboardError, type Problem } from "../errors.ts";
import { maskShapes } from "../masking.ts";
import { dig } from "../os/data.ts";
import { explain, formatPath, nearest } from "./explain.ts";
import { findForeign } from "./foreign.ts";
import { type KubeadmSettings, readKubeadmDocument } from "./kubeadm-documents.ts";
import { LIMITS } from "./limits.ts";
import { type Path, parseDocuments, type SourceDocument } from "./yaml.ts";

const KINDS = {
  Cluster: { noun: "cluster", use: "give it to `garboard apply -f`." },
  Federation: { noun: "federation", use: "give it to `garboard apply -f`, or to `applyFederation`." },
  Image: { noun: "image", use: "give it to `garboard image build -f`." },
  Channel: { noun: "channel", use: "list it in a cluster file's `channels`." },
};

const LONGEST_MESSAGE = 2000;

export function invalid(file: string, problems: Problem[]): GarboardError {
  const sorted = problems.toSorted(({ at: a }, { at: b }) => (a && b ? a.line - b.line || a.column - b.column : 0));
  const found =
    problems.length > LIMITS.problems ? `more than ${LIMITS.problems} problems` : count(problems.length, "problem");
  return new GarboardError("invalid-file", `${file} has ${found}`, {
    problems: sorted.slice(0, LIMITS.problems).map(safeToShow),
  });
}

/** A message may repeat a path or a name from the file, which can be of any length and have a login in it. */
export function safeToShow(problem: Problem): Problem {
  const safe = (text: string): string => {
    const shown = maskShapes(text.slice(0, 4 * LONGEST_MESSAGE));
    return shown.length > LONGEST_MESSAGE ? `${shown.slice(0, LONGEST_MESSAGE)}...` : shown;
  };
  return { ...problem, message: safe(problem.message), hint: problem.hint && safe(problem.hint) };
}

/** A file with one document of garboard's, which kubeadm's documents may follow. */
export class OwnFile {
  readonly document: SourceDocument;
  readonly kubeadm: KubeadmSettings = {};
  private readonly file: string;
  private readonly problems: Problem[] = [];

  constructor(text: string, file: string, kind: keyof typeof KINDS) {
    const { problems } = this;
    const { noun } = KINDS[kind];
    const isOwn = ({ value }: SourceDocument): boolean =>
      dig(value, "kind") === kind || String(dig(value, "apiVersion")).startsWith("garboard/");
    const documents = parseDocuments(text, file, problems);
    const foreign = kind === "Cluster" && findForeign(text, file, documents);
    if (foreign) throw invalid(file, [foreign]);
    const [document, ...extra] = documents.filter(isOwn);
    for (const other of documents.filter((one) => !isOwn(one))) {
      const hint = "list manifests in `placements`, and apply Placement objects with kubectl.";
      if (kind !== "Federation") readKubeadmDocument(other, this.kubeadm, problems);
      else problems.push({ message: "a federation's file has one document", at: other.locate([]), hint });
    }
    for (const other of extra) {
      problems.push({
        message: `this is a second ${noun}`,
        at: other.locate([]),
        hint: "give each a file of its own.",
      });
    }
    if (!document) {
      const hint = `start it with \`apiVersion: garboard/v1\` and \`kind: ${kind}\`.`;
      const none = { message: `the file describes no ${noun}`, at: { file, line: 1, column: 1 }, hint };
      throw invalid(file, problems.length > 0 ? problems : [none]);
    }
    const written = nearest(String(dig(document.value, "kind")), Object.keys(KINDS)) as keyof typeof KINDS | undefined;
    if (written && written !== kind) {
      const message = `the file is of kind ${written}, and one of kind ${kind} is needed here`;
      throw invalid(file, [{ message, at: document.locate(["kind"]), hint: KINDS[written].use }]);
    }
    this.file = file;
    this.document = document;
  }

  /** Throws one error that holds everything wrong with the file, the `others` among it. */
  parse<T>(schema: z.ZodType<T>, others: Problem[]): T {
    const parsed = this.check(schema);
    // A value that YAML could not read is not also reported as empty.
    const unread = new Set(this.problems.map(({ at }) => at?.line));
    const explained = parsed.error ? explain(parsed.error.issues, this.document, schema) : [];
    const all = [...this.problems, ...explained.filter(({ at }) => !unread.has(at?.line)), ...others];
    if (all.length > 0 || !parsed.success) throw invalid(this.file, all);
    return parsed.data;
  }

  private check<T>(schema: z.ZodType<T>): z.ZodSafeParseResult<T> {
    try {
      // Compiling a parser takes longer than this one use of it.
      return schema.safeParse(this.document.value, { jitless: true });
    } catch (error) {
      // The library passes its findings as arguments, and some 100,000 of them overflow the stack.
      if (!(error instanceof RangeError)) throw error;
      const { path } = longest(this.document.value ?? {}, []);
      const message = `the file has too many wrong values to list, most likely in ${formatPath(path)}`;
      const hint = "cut it down to a few entries, to see what is wrong with them.";
      throw invalid(this.file, [{ message, at: this.document.locate(path), hint }]);
    }
  }
}

/** The list or map with the most entries. */
function longest(value: object, path: Path): { path: Path; size: number } {
  const entries: [PropertyKey, unknown][] = Array.isArray(value) ? [...value.entries()] : Object.entries(value);
  let best = { path, size: entries.length };
  for (const [key, item] of entries) {
    const inner = typeof item === "object" && item !== null ? longest(item, [...path, key]) : best;
    if (inner.size > best.size) best = inner;
  }
  return best;
}
