import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { HOOKS } from "../../src/node/config.ts";
import { asset, assetPath } from "../../src/os/files.ts";

const scripts = readdirSync(assetPath(""), { recursive: true }).filter((name) => name.endsWith(".sh"));
const code = (name) => asset(name).replace(/^ *#.*/gm, "");

test("one routine does all recursive deleting on hosts", () => {
  const recursive = /\brm\b[^\n;|&]* (-[a-zA-Z]*[rR]|--recursive)|\s-delete\b|-exec(dir)? +rm\b/g;
  const uses = scripts.flatMap((name) => (code(name).match(recursive) ?? []).map((use) => `${name}: ${use}`));
  // The second is its branch for uutils.
  expect(uses).toEqual(["steps/common.sh: rm -r", "steps/common.sh:  -delete"]);
});

test("a reset knows every name that scripts use in garboard's own folder", () => {
  const known = [.../^NOTES='([^']*)'/m.exec(asset("steps/owned.sh"))[1].split(/\s+/), "owner", "backups"];
  const names = scripts.flatMap((name) => code(name).match(/(?<=(\$STATE"?|\/var\/lib\/garboard)\/)\w[\w.$-]*/g) ?? []);
  expect(names).toContain("layers");
  const used = new Set([...names, ...HOOKS.map((hook) => `${hook}.log`)]);
  const pattern = new RegExp(`^(${known.join("|").replaceAll(".", "\\.").replaceAll("*", ".*")})$`);
  // A variable stands for part of a name, or for a path that follows it.
  const unknown = [...used].filter((name) => !["", "1"].some((value) => pattern.test(name.replace(/\$\w*/g, value))));
  expect(unknown, "add them to NOTES in assets/steps/owned.sh").toEqual([]);
});
