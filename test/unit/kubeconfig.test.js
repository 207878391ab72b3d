import { lstatSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { kubeconfigFor, mergeKubeconfig } from "../../src/kube/kubeconfig.ts";
import { scratch, write } from "../support/files.js";

const config = (token, name = "prod") => kubeconfigFor(name, "https://127.0.0.1:1", "ca", { token });
const read = (path) => parse(readFileSync(path, "utf8"), { version: "1.1" });

const THEIRS = `# my clusters
apiVersion: v1
kind: Config
clusters: null
users:
- name: prod
  user:
    password: "012345"
    as: 0x10
contexts: []
current-context: old
`;

test("a user with the cluster's name is kept, and so is every other line", async () => {
  const path = write(THEIRS, "config");
  expect(await mergeKubeconfig(path, config("one"))).toBe("prod-garboard");
  expect(readFileSync(path, "utf8")).toContain('- name: prod\n  user:\n    password: "012345"\n    as: 0x10\n');
  expect(readFileSync(path, "utf8")).toContain("# my clusters");
  expect(read(path)).toMatchObject({
    "current-context": "prod-garboard",
    contexts: [{ context: { cluster: "prod-garboard", user: "prod-garboard" } }],
    users: [{ name: "prod" }, { name: "prod-garboard", user: { token: "one" } }],
  });
});

test("merging again replaces our entries and keeps the chosen namespace", async () => {
  const path = write(THEIRS, "config");
  await mergeKubeconfig(path, config("one"));
  write(
    readFileSync(path, "utf8").replace(/^( +)user: prod-garboard/m, '$&\n$1namespace: "007"'),
    "config",
    dirname(path),
  );
  await mergeKubeconfig(path, config("two"));
  expect(read(path).users.map(({ user }) => user.token)).toEqual([undefined, "two"]);
  expect(read(path).contexts).toMatchObject([{ context: { namespace: "007" } }]);
});

test.each(["no", "1001", "prod"])("a new file is private, and the name %s stays text", async (name) => {
  const path = join(scratch(), "new", "config");
  await mergeKubeconfig(path, config("t", name));
  expect(read(path)).toMatchObject({ kind: "Config", "current-context": name, users: [{ name }] });
  expect(statSync(path).mode & 0o777).toBe(0o600);
});

test.each([
  ["a byte-order mark and CRLF", `\uFEFF${THEIRS.replaceAll("\n", "\r\n")}`],
  ["JSON", JSON.stringify(parse(THEIRS), null, 2)],
])("a file with %s merges", async (_, text) => {
  const path = write(text, "config");
  await mergeKubeconfig(path, config("t"));
  expect(read(path).users).toMatchObject([{ user: { password: "012345" } }, { user: { token: "t" } }]);
  // Kubernetes takes whatever starts with a brace for JSON.
  if (readFileSync(path, "utf8").startsWith("{")) expect(JSON.parse(readFileSync(path, "utf8")).users).toHaveLength(2);
});

test("a link stays a link", async () => {
  const real = write(THEIRS, "real");
  const link = join(dirname(real), "link");
  symlinkSync(real, link);
  await mergeKubeconfig(link, config("t"));
  expect(lstatSync(link).isSymbolicLink()).toBe(true);
  expect(read(real).users).toHaveLength(2);
});

test.each(["users: [a\n", "users: text\n", "- a list\n"])("the broken file %j is left as it is", async (text) => {
  const path = write(text, "config");
  await expect(mergeKubeconfig(path, config("t"))).rejects.toMatchObject({ code: "invalid-file", at: { file: path } });
  expect(readFileSync(path, "utf8")).toBe(text);
});

test("kubectl's lock is honoured", async () => {
  const path = write(THEIRS, "config");
  write("", "config.lock", dirname(path));
  await expect(mergeKubeconfig(path, config("t"))).rejects.toMatchObject({ code: "locked" });
});
