// Checks that the planner's order is held by tests and types:
//   1. Deleting any ordering rule, or any one need of a rule, must change a golden graph of test/unit/order.test.js.
//   2. Misspelling any step name must fail to compile.
// It works on copies, and lists what goes unnoticed. A rule that no plan can depend on is dead, and should be deleted.
import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "rolldown";
import { findOrderingRules, findStepNames } from "./mutations.js";

const ROOT = join(import.meta.dirname, "..");
const PLANNER = join(ROOT, "src/cluster/plan/");

/** Bundles the scenarios once, with a switch at each need, and plans them again with one switch off at a time. */
async function deleteRules(folder) {
  const mutants = [];
  const transform = (source, path) => {
    const code = path.startsWith(PLANNER) ? findOrderingRules(source, relative(ROOT, path), mutants) : source;
    return code
      .replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path).href))
      .replaceAll("import.meta.dirname", JSON.stringify(dirname(path)));
  };
  const file = join(folder, "scenarios.js");
  await build({
    input: join(ROOT, "test/support/scenarios.js"),
    platform: "node",
    external: /^[@a-z]/,
    logLevel: "silent",
    plugins: [{ name: "switches", transform }],
    output: { file, codeSplitting: false },
  });

  let [off, reached] = [[], new Set()];
  globalThis.isOff = (id) => reached.add(id) && off.includes(id);
  const { SCENARIOS, prepare, goldenFile } = await import(pathToFileURL(file));
  const cases = [];
  for (const name of Object.keys(SCENARIOS)) {
    const { text } = await prepare(SCENARIOS[name], folder);
    const golden = readFileSync(goldenFile(name), "utf8");
    reached = new Set();
    if (text() !== golden) throw new Error(`${name} differs from its golden graph before any change`);
    cases.push({ text, golden, reached });
  }
  reached = new Set();

  const fails = ({ text, golden }) => {
    try {
      return text() !== golden;
    } catch {
      return true;
    }
  };
  // Neighbours tend to fail in the same scenario, so the last one that failed is tried first.
  const isNoticed = ({ switches }) => {
    off = switches;
    const at = cases.findIndex((one) => switches.some((id) => one.reached.has(id)) && fails(one));
    if (at > 0) cases.unshift(...cases.splice(at, 1));
    return at >= 0;
  };
  const missed = mutants.filter((mutant) => !isNoticed(mutant));
  return ["rule", "need"].map((kind) => ({
    what: `deleted ${kind}s fail a golden graph`,
    total: mutants.filter((mutant) => mutant.kind === kind).length,
    missed: missed.filter((mutant) => mutant.kind === kind),
  }));
}

/** Puts a misspelt copy of each call beside it, so that one run of the compiler tries them all. */
function misspellNames(folder) {
  const typos = [];
  cpSync(join(ROOT, "tsconfig.json"), join(folder, "tsconfig.json"));
  cpSync(join(ROOT, "src"), join(folder, "src"), { recursive: true });
  for (const name of readdirSync(join(folder, "src"), { recursive: true }).filter((one) => one.endsWith(".ts"))) {
    const path = join(folder, "src", name);
    const source = readFileSync(path, "utf8");
    if (name.startsWith("cluster/") || source.includes("/cluster/steps/"))
      writeFileSync(path, findStepNames(source, `src/${name}`, typos));
  }
  const tsc = join(ROOT, "node_modules/.bin/tsc");
  const { stdout } = spawnSync(tsc, ["--noEmit", "--noErrorTruncation"], {
    cwd: folder,
    encoding: "utf8",
    maxBuffer: 1e9,
  });
  const missed = typos.filter(({ typo }) => !stdout.includes(typo));
  return { what: "misspelt step names fail to compile", total: typos.length, missed };
}

const folder = mkdtempSync(join(tmpdir(), "garboard-mutate-"));
try {
  cpSync(join(ROOT, "package.json"), join(folder, "package.json"));
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  for (const { what, total, missed } of [...(await deleteRules(folder)), misspellNames(folder)]) {
    for (const { place, text } of missed) console.log(`unnoticed: ${place}: ${text}`);
    console.log(`${total - missed.length} of ${total} ${what}`);
    if (missed.length > 0 || total === 0) process.exitCode = 1;
  }
} finally {
  rmSync(folder, { recursive: true });
}
