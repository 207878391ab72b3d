// Bundles the command into dist/bin. Node starts a few CommonJS files several times as fast as some hundred ES modules.
import { chmodSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "rolldown";

/**
 * The programs that run away from the command. Each becomes the one file dist/bin/NAME.cjs, from src/cli/ENTRY.ts.
 * One that is sent to every node `isSmall`: minified, and without the modules that it takes nothing from.
 */
const PROGRAMS = {
  agent: { entry: "agent", isSmall: true },
  controller: { entry: "federation-controller" },
  enrol: { entry: "enrol", isSmall: true },
  "enrol-fetch": { entry: "enrol-fetch", isSmall: true },
  snapshots: { entry: "snapshots", isSmall: true },
  twin: { entry: "twin", isSmall: true },
};

/** The licence of every package whose code is in the bundle. */
function licences(chunks) {
  const modules = chunks.flatMap(({ moduleIds = [] }) => moduleIds);
  const packages = new Set(modules.flatMap((id) => /^.*\/node_modules\/(@[^/]+\/)?[^/]+/.exec(id)?.[0] ?? []));
  return [...packages].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    const texts = files.map((file) => readFileSync(join(folder, file), "utf8"));
    return [`## ${name} ${version} (${license})`, ...texts].join("\n\n");
  });
}

const { output } = await build({
  input: "dist/cli/main.js",
  // The AWS SDK has an import cycle of its own, which costs one more chunk.
  checks: { ineffectiveChunkOptimization: false },
  platform: "node",
  resolve: { mainFields: ["module", "main"] },
  output: {
    // As deep as dist/cli and dist/os, whose code finds package.json and assets/ by relative paths.
    dir: "dist/bin",
    cleanDir: true,
    format: "cjs",
    strict: true,
    entryFileNames: "[name]-[hash].cjs",
    chunkFileNames: "[name]-[hash].cjs",
    dynamicImportInCjs: false,
    comments: false,
  },
});
await build({
  input: "dist/cli/launch.js",
  platform: "node",
  transform: { define: { FIRST_CHUNK: JSON.stringify(output.find(({ isEntry }) => isEntry).fileName) } },
  output: { file: "dist/bin/garboard.cjs", format: "cjs", polyfillRequire: false },
});
chmodSync("dist/bin/garboard.cjs", 0o755);

const chunks = [...output];
for (const [name, { entry, isSmall = false }] of Object.entries(PROGRAMS)) {
  const program = await build({
    input: `dist/cli/${entry}.js`,
    platform: "node",
    resolve: { mainFields: ["module", "main"] },
    // Importing one constant from a module must not bring along the schemas that the module imports.
    treeshake: { moduleSideEffects: isSmall ? (id) => id.includes("reflect-metadata") : true },
    output: {
      file: `dist/bin/${name}.cjs`,
      format: "cjs",
      strict: true,
      codeSplitting: false,
      comments: false,
      minify: isSmall,
    },
  });
  chunks.push(...program.output);
}
writeFileSync("dist/bin/LICENSES.md", licences(chunks).join("\n\n"));
