import { distance } from "fastest-levenshtein";
import type { z } from "zod";
import type { Problem } from "../errors.ts";
import { isQuotable, isSecretName, MASK } from "../masking.ts";
import { dig, isRecord } from "../os/data.ts";
import { type JsonSchema, jsonSchemaOf, keysAt } from "./json-schema.ts";
import { LIMITS } from "./limits.ts";
import type { Path, SourceDocument } from "./yaml.ts";

type Issue = z.core.$ZodIssue;

const SHAPES: Record<string, string> = { object: "a map", record: "a map", array: "a list", string: "text" };

export function formatPath(path: Path): string {
  const shown = (key: string): string => (isQuotable(key) ? key.slice(0, 200) : MASK);
  return path.map((key, i) => (typeof key === "number" ? `[${key}]` : `${i ? "." : ""}${shown(String(key))}`)).join("");
}

export function nearest(word: string, known: readonly string[]): string | undefined {
  const typed = word.toLowerCase().slice(0, 100);
  const [best] = known
    .map((candidate) => ({ candidate, cost: distance(typed, candidate.toLowerCase()) }))
    .sort((a, b) => a.cost - b.cost);
  return best && best.cost <= Math.max(2, Math.floor(typed.length / 3)) ? best.candidate : undefined;
}

export function unknownKey(document: SourceDocument, path: Path, key: string, known: readonly string[]): Problem {
  const guess = nearest(key, known);
  const at = [...path, key];
  const hasValue = dig(document.value, ...at) !== null;
  // A password that starts with a brace is a map, and one that lost its key may stand as a key itself.
  const isSuspect = document.mayBeSecret(at) || isUnderSecret(path) || !hasValue;
  const isNamed = isQuotable(key) && (!isSuspect || (!!guess && (hasValue || !known.some(isSecretName))));
  const cure = isSuspect || !isNamed ? "put quotes around a value with commas or braces, or check" : "check";
  return {
    message: `unknown key${isNamed ? ` ${quote(key)}` : ""}${path.length > 0 ? ` in ${formatPath(path)}` : ""}`,
    at: document.locate(at, "key"),
    hint: guess ? `did you mean "${guess}"?` : `${cure} its indentation. The keys here are ${known.join(", ")}.`,
  };
}

/** A proxy's URL may have a login. */
function isUnderSecret(path: Path): boolean {
  return path.slice(-2).some((key) => isSecretName(String(key)) || /^https?$/.test(String(key)));
}

/** What the user typed, for an error's message, unless it may be a secret. */
export function quoted(text: string): string {
  return isQuotable(text) ? quote(text) : "this text";
}

/** Shows invisible characters, which pasted text often has. */
function quote(value: string): string {
  return JSON.stringify(value.length > 80 ? `${value.slice(0, 80)}...` : value).replace(
    /(?! )[\p{Z}\p{Cf}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Puts the schema's findings into the user's terms. */
export function explain(issues: readonly Issue[], document: SourceDocument, source: z.ZodType): Problem[] {
  const schema = jsonSchemaOf(source);
  return few(issues).flatMap((issue) => explainOne(issue, issue.path, document, schema));
}

/** One more than are reported, so that the error can say that there are more. */
function few<T>(items: readonly T[]): T[] {
  return items.slice(0, LIMITS.problems + 1);
}

/** Labels are public. Beside a password, any word but a number may be that password, on the wrong line. */
function describe(value: string, path: Path, schema: JsonSchema): string {
  if (path.includes("labels") && /^[\w ./-]*$/.test(value)) return quote(value);
  const isBesideSecret = keysAt(path.slice(0, -1), schema).some((key) => /password|secret/i.test(key));
  return isUnderSecret(path) || (isBesideSecret && !/^\d{1,5}$/.test(value)) ? "this text" : quoted(value);
}

function explainOne(issue: Issue, path: Path, document: SourceDocument, schema: JsonSchema): Problem[] {
  const value = dig(document.value, ...path);
  const name = formatPath(path) || "the document";
  const at = document.locate(path);

  if (issue.code === "unrecognized_keys") {
    return few(issue.keys).map((key) => unknownKey(document, path, key, keysAt(path, schema)));
  }
  if (value === undefined) {
    const siblings = dig(document.value, ...path.slice(0, -1));
    const known = keysAt(path.slice(0, -1), schema);
    const misspelt = few(Object.keys(siblings ?? {})).some((key) => nearest(key, known) === path.at(-1));
    const choices = issue.code === "invalid_value" ? `: ${issue.values.join(" or ")}` : "";
    return misspelt ? [] : [{ message: `${name} is missing`, at, hint: `add \`${String(path.at(-1))}${choices}\`.` }];
  }
  if (value === null) {
    const hint =
      'give it a value or remove it. Write "" for empty text, and put quotes around text that starts with #.';
    // A key without a value, in a map of free keys, may be a password that lost its own key.
    const isKnown =
      typeof path.at(-1) === "number" || keysAt(path.slice(0, -1), schema).length > 0 || path.includes("labels");
    const subject = isKnown ? name : `an entry of ${formatPath(path.slice(0, -1))}`;
    return [{ message: `${subject} is empty`, at: document.locate(path, "key"), hint }];
  }
  if (issue.code === "invalid_key") {
    const key = String(path.at(-1));
    const isSuspect = document.mayBeSecret(path);
    const message = `${isSuspect ? "this text" : describe(key, path, schema)} cannot be a key of ${formatPath(path.slice(0, -1))}`;
    return [{ message, at: document.locate(path, "key"), hint: issue.issues[0]?.message }];
  }
  if (issue.code === "invalid_union") {
    const fitting = issue.errors.filter((errors) => !errors.some((e) => e.code === "invalid_type" && !e.path.length));
    if (fitting.length === 1) {
      return few(fitting.flat()).flatMap((inner) => explainOne(inner, [...path, ...inner.path], document, schema));
    }
  }
  const found = typeof value === "string" ? describe(value, path, schema) : isRecord(value) ? "a map" : "a list";
  const message = `${name} cannot be ${found}`;
  if (issue.code === "invalid_value") {
    const guess = typeof value === "string" ? nearest(value, issue.values.map(String)) : undefined;
    return [{ message, at, hint: guess ? `did you mean "${guess}"?` : `write ${issue.values.join(" or ")}.` }];
  }
  const shape = issue.code === "invalid_type" ? SHAPES[issue.expected] : undefined;
  // Text where a map belongs may be a password that lost its key.
  if (shape) return [{ message: `${name} must be ${shape}`, at, hint: `write ${shape} here; check the indentation.` }];
  const hasLogin = typeof value === "string" && /:.*@/s.test(value.slice(0, 1000).replace(/^\w+:\/\//, ""));
  const cure =
    typeof value === "string" && value.includes("://")
      ? "In a URL's login, write a space as %20, / as %2F and # as %23."
      : "A password goes in a field of its own.";
  return [{ message, at, hint: hasLogin ? `${issue.message} ${cure}` : issue.message }];
}
