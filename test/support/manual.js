import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

// Reads the manual's pages. docs/development.md says what each kind of code block in a guide means.

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

export const PAGES = [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync(join(ROOT, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : [])),
];

/** The guides in the order in which they build on each other's cluster and file. */
export const WALKS = {
  local: ["first-cluster", "concepts", "scaling", "applications"],
  production: ["production", "backups", "team", "maintenance", "troubleshooting", "runbooks"],
  clusterless: ["offline", "migrating"],
};

const FENCE = /^( *)```(.*)\n([\s\S]*?)^\1```$/gm;

export const textOf = (page) => readFileSync(join(ROOT, page), "utf8");

export const proseOf = (text) => text.replace(FENCE, "");

/** The part of a page under a second-level heading. */
export function sectionOf(text, heading) {
  const section = text.split(/^## /m).find((part) => part.startsWith(`${heading}\n`));
  if (section === undefined) throw new Error(`there is no section "${heading}"`);
  return section;
}

/** The code blocks. A word after the language names the file that the block holds. */
export function blocksOf(text) {
  return [...text.matchAll(FENCE)].map(([, indent, info, body]) => {
    const [language, file] = info.split(" ");
    return { language, file, body: body.replaceAll(new RegExp(`^${indent}`, "gm"), "") };
  });
}

/** The commands of a `console` block, each with the lines that the page shows below it. */
export function exchangesOf(body) {
  return body
    .split(/^\$ /m)
    .slice(1)
    .map((exchange) => {
      const [command, ...shown] = exchange.replace(/ *\\\n */g, " ").split("\n");
      return { command, shown: shown.filter((line) => line.trim() !== "") };
    });
}

/** Applies a `diff` block, whose lines must stand in the file once. Comments do not count, and are dropped. */
export function patched(text, diff) {
  const lines = diff.trimEnd().split("\n");
  const without = (mark) => `\n${lines.flatMap((line) => (line[0] === mark ? [] : line.slice(1))).join("\n")}\n`;
  const parts = `\n${text}`.replace(/\n *#.*| +#.*/g, "").split(without("+"));
  if (parts.length !== 2) throw new Error(`these lines are in the file ${parts.length - 1} times:${without("+")}`);
  return parts.join(without("-")).slice(1);
}

/** Times, sizes, dates and ids differ from run to run. Node names and counts below ten do not. */
function patternOf(text) {
  const patterns = text.split(/(?<!\d(?= [kMG]?B\b)) +/).map((word) => {
    if (/\d [kMG]?B/.test(word)) return "\\S+ [kMG]?B\\S*";
    const varies = /\d/.test(word) && !/^\(?([a-z]+-)?\d\W?$/.test(word);
    return varies ? "\\S*\\d\\S*" : word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  });
  return patterns.join(" +");
}

/** The lines that a page shows and the output lacks. `…` stands for any text. */
export function linesMissing(shown, output) {
  return shown.filter(
    (line) => !new RegExp(`^ *${line.trim().split("…").map(patternOf).join(".*")} *$`, "m").test(output),
  );
}
