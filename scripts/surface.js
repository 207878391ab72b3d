// What users' programs rely on, as text: the library's types, which are also the shapes of `-o json`, the flags, and the step ids.
// `npm run generate` writes it to surface/, and a test compares, so that a break shows in a diff.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseAst } from "rolldown/parseAst";
import { loadInitCommand, program } from "../dist/cli/program.js";
import { stepIds } from "../dist/cluster/steps/names.js";
import { federationStepIds } from "../dist/federation/steps.js";

await loadInitCommand();

const files = new Map();

/** A .d.ts file's declarations, and where its other names come from. */
function read(path) {
  if (files.has(path)) return files.get(path);
  const source = readFileSync(path, "utf8");
  const file = { declared: new Map(), borrowed: new Map(), exported: [] };
  for (const node of parseAst(source, { lang: "dts" }).body) {
    const from =
      node.source?.value.startsWith(".") && join(dirname(path), node.source.value.replace(/\.[jt]s$/, ".d.ts"));
    for (const { local, imported, exported } of node.specifiers ?? []) {
      if (from) file.borrowed.set((exported ?? local).name, [from, (imported ?? local).name]);
      if (exported) file.exported.push(exported.name);
    }
    for (const name of node.type === "ExportAllDeclaration" ? read(from).exported : []) {
      file.borrowed.set(name, [from, name]);
      file.exported.push(name);
    }
    const declaration = node.declaration ?? node;
    const name = (declaration.id ?? declaration.declarations?.[0].id)?.name;
    const text = source.slice(declaration.start, declaration.end).replace(/^\s*\/\*\*[\s\S]*?\*\/\n/gm, "");
    if (name) file.declared.set(name, [...(file.declared.get(name) ?? []), text.replace(/^declare /, "")]);
  }
  return files.set(path, file).get(path);
}

/** The declarations that `roots` lead to. What is inferred from the files' schemas stands in schema/ instead. */
function reachable(roots) {
  const found = new Map();
  const visit = ([path, name]) => {
    const { declared, borrowed } = read(path);
    const text = declared.get(name)?.join("\n");
    if (!text) return borrowed.has(name) && visit(borrowed.get(name));
    if (found.has(`${name} ${path}`) || (/^dist\/(spec|cluster-file|providers)\//.test(path) && text.includes("Zod")))
      return;
    found.set(`${name} ${path}`, text);
    for (const [word] of text.matchAll(/\b[A-Z]\w*|(?<=typeof )\w+/g)) visit([path, word]);
  };
  roots.forEach(visit);
  return [...found.keys()].sort().map((key) => found.get(key));
}

function library() {
  const { exported } = read("dist/index.d.ts");
  const roots = [...exported.map((name) => ["dist/index.d.ts", name]), ["dist/cli/console.d.ts", "JsonFailure"]];
  return [`Exported:\n${exported.toSorted().join("\n")}`, ...reachable(roots)].join("\n\n");
}

function flags(command, above = []) {
  const words = [...above, command.name()];
  const choices = (one) => (one.argChoices ? ` (${one.argChoices.join("|")})` : "");
  const args = command.registeredArguments.map((one) => {
    const name = `${one.name()}${one.variadic ? "..." : ""}${choices(one)}`;
    return one.required ? `<${name}>` : `[${name}]`;
  });
  const options = command.options.map((one) => `  ${one.flags}${choices(one)}${one.mandatory ? ", required" : ""}`);
  return [[...words, ...args].join(" "), ...options, ...command.commands.flatMap((inner) => flags(inner, words))];
}

export function surfaceFiles() {
  return {
    "surface/library.txt": `${library()}\n`,
    "surface/commands.txt": `${flags(program).join("\n")}\n`,
    "surface/steps.txt": `Clusters:\n${stepIds().join("\n")}\n\nFederations:\n${federationStepIds().join("\n")}\n`,
  };
}
