import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { generatedFiles } from "../../scripts/reference.js";
import { HEADER, scratch, write } from "../support/files.js";
import { CLI, start } from "../support/run.js";

// The built program. None of these reaches the point of dialling a host.

const GROUPS = "  groups:\n    - {name: control, role: control-plane, hosts: [127.0.0.1]}\n";
const garboard = (...args) => start([process.execPath, CLI, ...args], { env: { GARBOARD_HOME: scratch() } }).done;

test("validate -o json prints the completed spec on stdout, with secrets masked", async () => {
  const file = write(`${HEADER}  kubernetes: 1.30\n  ssh: {password: 012345}\n${GROUPS}`);
  const { status, stdout } = await garboard("validate", "-f", file, "-o", "json");
  expect(status).toBe(0);
  expect(stdout).not.toContain("012345");
  expect(JSON.parse(stdout).spec).toMatchObject({ kubernetes: "1.30", provider: "ssh", api: { port: 6443 } });
});

test("an error names file, line, column and cure, as text or as JSON", async () => {
  const file = write(`${HEADER}  kubernetes: 1.34.3\n  provder: ssh\n${GROUPS}`);
  const [text, json] = await Promise.all([garboard("plan", "-f", file), garboard("-o", "json", "plan", "-f", file)]);
  expect(text).toMatchObject({ status: 1, stdout: "" });
  expect(text.stderr).toContain(
    `error: ${file}:7:3: unknown key "provder" in spec\n  hint: did you mean "provider"?\n`,
  );
  expect(JSON.parse(json.stdout).error).toMatchObject({
    code: "invalid-file",
    problems: [{ at: { line: 7, column: 3 } }],
  });
});

test("a missing image stops apply before any host is looked at", async () => {
  const { status, stderr } = await garboard("apply", "--yes", "-f", write(`${HEADER}  image: gone.tar\n${GROUPS}`));
  expect(status).toBe(1);
  expect(stderr).toMatch(/^error: .*cluster.yaml:6:10: .*gone.tar does not exist/);
});

test.each([
  [["status", "nope"], /there is no cluster nope/],
  [["delete", "../x", "--yes"], /is not a cluster's name/],
  [["image", "build", "--kubernetes", "latest"], /not a version/],
])("%j fails clearly", async (args, expected) => {
  expect(await garboard(...args)).toMatchObject({ status: 1, stderr: expect.stringMatching(expected) });
});

test("the JSON Schema and the reference page are what the schema gives", () => {
  for (const [path, content] of Object.entries(generatedFiles())) expect(readFileSync(path, "utf8")).toBe(content);
});
