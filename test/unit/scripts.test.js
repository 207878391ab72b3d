import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { CLI, start } from "../support/run.js";

const script = (name) => fileURLToPath(new URL(`../../scripts/${name}`, import.meta.url));
/** In a user namespace of its own, root is nobody, and can still read the checkout. */
const AS_USER = process.getuid() === 0 ? ["unshare", "--user"] : [];

test.each(["demo.sh", "test.sh"])("without root, %s says so before it does anything", async (name) => {
  expect(await start([...AS_USER, script(name)]).done).toMatchObject({
    status: 1,
    stdout: "",
    stderr: `error: this needs root, to install packages and make namespaces\n  hint: run: sudo ${script(name)}\n`,
  });
});

test("the demo takes nothing but cluster files", async () => {
  const result = await start([...AS_USER, script("demo.sh"), "--help"]).done;
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("Usage: sudo scripts/demo.sh [FILE...]") });
});

test("no bundled program spells out Node's fuse, which would keep the single executable from being built", () => {
  const programs = readdirSync(dirname(CLI)).filter((name) => name.endsWith(".cjs"));
  expect(programs).toContain("enrol.cjs");
  const hasFuse = (name) =>
    readFileSync(join(dirname(CLI), name)).includes("NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2");
  expect(programs.filter(hasFuse)).toEqual([]);
});
