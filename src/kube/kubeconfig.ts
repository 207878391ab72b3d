import { mkdir, open, realpath, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { type Document, isMap, isScalar, isSeq, parseAllDocuments, parseDocument } from "yaml";
import { GarboardError, hasCode, type Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import { ifExists, writePrivate } from "../os/files.ts";
import { parseDocuments, readSource } from "../spec/yaml.ts";
import { toYaml } from "./yaml.ts";

export interface Kubeconfig {
  apiVersion: "v1";
  kind: "Config";
  clusters: [{ name: string; cluster: Record<string, unknown> }];
  users: [{ name: string; user: Record<string, unknown> }];
  contexts: [{ name: string; context: Record<string, unknown> }];
  "current-context": string;
}

export function base64(text: string): string {
  return Buffer.from(text).toString("base64");
}

export function kubeconfigFor(name: string, server: string, ca: string, user: Record<string, unknown>): Kubeconfig {
  return {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name, cluster: { server, "certificate-authority-data": base64(ca) } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    "current-context": name,
  };
}

export function defaultKubeconfigPath(): string {
  return process.env.KUBECONFIG?.split(delimiter).find(Boolean) ?? join(homedir(), ".kube", "config");
}

const SECTIONS = [
  ["clusters", "cluster"],
  ["users", "user"],
  ["contexts", "context"],
] as const;

const EXTENSION = "garboard";

/**
 * Adds the config's three entries to a file and makes its context current. Entries that an earlier merge made for this
 * cluster are replaced. If someone else's entry has the name, ours take another, which is returned.
 */
export async function mergeKubeconfig(file: string, config: Kubeconfig): Promise<string> {
  const path = (await ifExists(realpath(file))) ?? file;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  // kubectl takes the same lock.
  const lock = await open(`${file}.lock`, "wx", 0o600).catch((error: unknown) => {
    if (!hasCode(error, "EEXIST")) throw error;
    throw new GarboardError("locked", `${file} is being changed by another program`, {
      hint: `try again. If nothing is running, remove ${file}.lock.`,
    });
  });
  try {
    const document = await readKubeconfig(path);
    // Kubernetes takes a file that starts with a brace for JSON, which what is written here would not be.
    if (isMap(document.contents)) document.contents.flow = false;
    const name = addEntries(document, config);
    await writePrivate(path, document.toString({ lineWidth: 0, indentSeq: false }));
    return name;
  } finally {
    await lock.close();
    await rm(`${file}.lock`);
  }
}

async function readKubeconfig(path: string): Promise<Document> {
  const source = (await ifExists(realpath(path))) ? await readSource(path) : "";
  // The failsafe schema leaves every scalar as it was written.
  const options = { schema: "failsafe", merge: true, logLevel: "error" } as const;
  const text = source.replace(/\r(?!\n)/g, "\n");
  const [written, second] = [...parseAllDocuments(text, options)].filter(
    ({ contents, errors }) => errors.length > 0 || (contents && !(isScalar(contents) && contents.source === "")),
  );
  // Parsing the whole text gives the error for a second document.
  const whole = (): Document => parseDocument(written ? text : `${text}\napiVersion: v1\nkind: Config\n`, options);
  const document: Document = written && !second ? written : whole();
  const [error] = document.errors;
  if (!error) refuseUnusable(document, text, path);
  const isSection = (value: unknown): boolean => isSeq(value) || /^(|null|~)$/.test(String(value ?? ""));
  if (!error && isMap(document.contents) && SECTIONS.every(([key]) => isSection(document.get(key)))) return document;
  const { line = 1, col: column = 1 } = error?.linePos?.[0] ?? {};
  throw new GarboardError("invalid-file", `this is not a valid kubeconfig${error ? ` (${error.code})` : ""}`, {
    at: { file: path, line, column },
    hint: "repair it, or point KUBECONFIG at another file. It was not changed.",
  });
}

/** The YAML library finds these faults only on use, and its error could quote a password that starts with `*`. */
function refuseUnusable(document: Document, text: string, file: string): void {
  try {
    document.toJS();
    document.toString();
  } catch {
    const problems: Problem[] = [];
    parseDocuments(text, file, problems);
    throw new GarboardError(
      "invalid-file",
      "this is not a valid kubeconfig: it has a stray alias, or a key without a colon",
      {
        at: problems[0]?.at ?? { file, line: 1, column: 1 },
        hint: 'put quotes around a value that starts with "*" or "?". The file was not changed.',
      },
    );
  }
}

function addEntries(document: Document, config: Kubeconfig): string {
  const cluster = config["current-context"];
  const existing: unknown = document.toJS();
  const entries = (section: string): unknown[] => [dig(existing, section)].filter(Array.isArray).flat();
  const isOurs = (body: unknown): boolean =>
    [dig(body, "extensions")]
      .flat()
      .some((e) => dig(e, "name") === EXTENSION && dig(e, "extension", "cluster") === cluster);
  const isTaken = (name: string): boolean =>
    SECTIONS.some(([section, body]) => entries(section).some((e) => dig(e, "name") === name && !isOurs(dig(e, body))));

  let name = cluster;
  for (let n = 1; isTaken(name); n++) name = `${cluster}-garboard${n === 1 ? "" : `-${n}`}`;

  const node = (value: unknown): unknown => parseDocument(toYaml(value), { schema: "failsafe" }).contents;
  for (const [section, body] of SECTIONS) {
    const index = entries(section).findIndex((entry) => dig(entry, "name") === name);
    // A context keeps the namespace that its user chose.
    const content =
      body === "context"
        ? { ...(dig(entries(section)[index], body) as object), cluster: name, user: name }
        : (dig(config[section][0], body) as object);
    const entry = node({ name, [body]: { ...content, extensions: [{ name: EXTENSION, extension: { cluster } }] } });
    if (entries(section).length === 0) document.set(section, document.createNode([entry]));
    else if (index < 0) document.addIn([section], entry);
    else document.setIn([section, index], entry);
  }
  document.delete("current-context");
  document.set("current-context", node(name));
  return name;
}
