import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { start } from "../support/run.js";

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
