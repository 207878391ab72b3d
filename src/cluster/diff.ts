import { structuredPatch } from "diff";
import { parseAllDocuments } from "yaml";
import { toYaml } from "../kube/kubeconfig.ts";
import { MASK } from "../spec/secrets.ts";

const MOST_LINES = 40;
const MOST_EDITS = 500;
const SECRET_SETTING = /((?:pass|secret|token|auth|credential|key)[\w-]*["']?\s*[:=]\s*)[^\s/].*/i;

/** The lines that go and come, with the values of settings that are named like secrets masked. */
export function diffText(before: string, after: string): string[] {
  if (`${before}${after}`.includes("\0") || /PRIVATE KEY/.test(before + after)) return [];
  const patch = structuredPatch("", "", before, after, "", "", { context: 1, maxEditLength: MOST_EDITS });
  const lines = (patch?.hunks ?? [])
    .flatMap((hunk, i) => (i === 0 ? hunk.lines : [" ...", ...hunk.lines]))
    .filter((line) => !line.startsWith("\\"))
    .map((line) =>
      line
        .slice(0, 200)
        .replace(SECRET_SETTING, `$1${MASK}`)
        .replace(/(:\/\/)[^/\s]*@/, `$1${MASK}@`),
    );
  return lines.length > MOST_LINES ? [...lines.slice(0, MOST_LINES), ` and ${lines.length - MOST_LINES} more`] : lines;
}

/** What YAML says, since other tools may write kubeadm's files anew. Undefined if it cannot be read. */
export function meaning(yaml: string): unknown[] | undefined {
  const documents = [...parseAllDocuments(yaml)];
  try {
    return documents.some(({ errors }) => errors.length > 0) ? undefined : documents.map((document) => document.toJS());
  } catch {
    return undefined;
  }
}

/** For kubeadm's files: layout does not count, and variables' values are masked. */
export function diffYaml(before: string, after: string): string[] {
  const tidy = (key: string, value: unknown): unknown => {
    if ((key === "env" || key === "extraEnvs") && Array.isArray(value))
      return value.map((v) => ({ name: v?.name, value: MASK }));
    if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
    const { name, value: flag } = value as Record<string, unknown>;
    if (typeof name === "string" && typeof flag === "string") return `${name}=${flag}`;
    return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
  };
  const [old, now] = [before, after].map((yaml) =>
    meaning(yaml)
      ?.map((document) => toYaml(JSON.parse(JSON.stringify(document, tidy))))
      .join("---\n"),
  );
  return old === undefined || now === undefined ? [] : diffText(old, now);
}
