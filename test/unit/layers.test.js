import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { expect, test } from "vitest";

const SRC = join(import.meta.dirname, "../../src");

/** The rows of the table in docs/architecture.md, from the top. */
const LAYERS = [
  .../^\| Under `src\/`.*?\n\n/ms
    .exec(readFileSync(join(SRC, "../docs/architecture.md"), "utf8"))[0]
    .matchAll(/^\| (`[^|]*)\|/gm),
].map(([, names]) => names.match(/[\w.-]+/g));

const topOf = (path) => path.split("/")[0];
const rowOf = (path) => LAYERS.findIndex((names) => names.includes(topOf(path)));

test("the table of layers has every folder once", () => {
  expect(LAYERS.flat().sort()).toEqual(readdirSync(SRC).sort());
});

test("a folder imports only from the rows below its own", () => {
  const imports = readdirSync(SRC, { recursive: true })
    .filter((file) => file.endsWith(".ts"))
    .flatMap((file) =>
      [...readFileSync(join(SRC, file), "utf8").matchAll(/(?:from |import\(?\s*)"(\.[^"]*\.ts)"/g)].map(([, path]) => [
        file,
        relative(SRC, join(SRC, dirname(file), path)),
      ]),
    );
  expect(imports.length).toBeGreaterThan(1000);
  expect(imports.filter(([from, to]) => topOf(from) !== topOf(to) && rowOf(to) <= rowOf(from))).toEqual([]);
});
