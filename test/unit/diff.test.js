import { expect, test } from "vitest";
import { diffText, diffYaml } from "../../src/cluster/plan/node/diff.ts";

test("a diff shows what goes and what comes, and is bounded", () => {
  expect(diffText("a\nb\nc\nd\n", "a\nb\nC\nd\n")).toEqual([" b", "-c", "+C", " d"]);
  expect(diffText("x\n".repeat(100), "").at(-1)).toBe(" and 60 more");
});

test.each([
  'password = "hunter2"',
  "  auth: hunter2",
  "API_TOKEN=hunter2",
  '{"secret": "hunter2"}',
  "secret_key_base = hunter2",
  "proxy = http://me:hunter2@proxy",
  "-----BEGIN PRIVATE KEY-----\nhunter2",
])("a secret that was typed into a file is not shown: %s", (line) => {
  expect(diffText(`${line}\n`, "").join()).not.toContain("hunter2");
});

test("kubeadm's files are compared by meaning, with the values of variables masked", () => {
  expect(diffYaml("b: 1\na: [x]\n", "a:\n- x\n# note\nb: 1\n")).toEqual([]);
  const lines = diffYaml(
    "extraArgs: []\n",
    "extraArgs: [{name: v, value: '2'}]\nextraEnvs: [{name: A, value: hunter2}]\n",
  );
  expect(lines).toContain("+  - v=2");
  expect(lines.join()).not.toContain("hunter2");
});
