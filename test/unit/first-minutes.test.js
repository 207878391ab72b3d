import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import Ajv from "ajv/dist/2020.js";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { complete } from "../../dist/cli/complete.js";
import { EXAMPLES, examplesOf } from "../../dist/cli/examples.js";
import { alignColumns } from "../../dist/cli/layout.js";
// The query makes it a copy of this file's own, whose commands it may change.
import { loadInitCommand, program } from "../../dist/cli/program.js?first-minutes";
import * as library from "../../dist/index.js";
import { proposedVersion } from "../../src/spec/releases.ts";
import { HEADER, problemsOf, scratch, write } from "../support/files.js";
import { CLI, run } from "../support/run.js";
import { oldDocument } from "../support/state.js";

const { init, validate } = library;
await loadInitCommand();

describe("init", () => {
  async function written(options) {
    const home = scratch();
    const { file, yaml } = await init({ out: join(home, "cluster.yaml"), ...options });
    return { yaml, home, ...(await validate({ file, home })).cluster };
  }

  test.each([
    { controlPlanes: ["192.0.2.1", "ops@[2001:db8::1]:2222"], user: "ops", kubernetes: "1.30" },
    { provider: "local", name: "no", source: "upstream" },
    { provider: "openstack", flavor: "4", serverImage: 'Debian: "13" #\u2028 {{ x }}', cloud: "*" },
  ])("writes a file that garboard and the editor's schema both accept: %j", async (options) => {
    const { yaml, spec, metadata } = await written(options);
    const {
      provider = "ssh",
      name = "demo",
      kubernetes = proposedVersion("upstream", Date.now()),
      serverImage,
    } = options;
    expect([metadata.name, spec.provider, spec.kubernetes, spec.openstack?.image]).toEqual([
      name,
      provider,
      kubernetes,
      serverImage,
    ]);
    const schema = fileURLToPath(/^# yaml-language-server: \$schema=(.*)/.exec(yaml)[1]);
    const fits = new Ajv({ strict: false }).compile(JSON.parse(readFileSync(schema, "utf8")));
    expect(fits(parse(yaml)) || fits.errors).toBe(true);
    // The settings that it shows in comments are real ones.
    const file = write(yaml.replace(/^( +)# (?=\w+:)/gm, "$1"));
    await validate({ file, home: scratch() });
  });

  test.each([
    [{ provider: "local" }, undefined],
    [{ controlPlanes: ["a"], source: "packages" }, "packages"],
  ])("proposes a version that the packages source has: %j", async (options, source) => {
    const { spec } = await written(options);
    expect([spec.kubernetes, spec.source]).toEqual(["1.34.3", source]);
  });

  test("warns of a version that is past its end of support", async () => {
    const warnings = [];
    await written({
      controlPlanes: ["a"],
      kubernetes: "1.30",
      onEvent: ({ problem }) => warnings.push(problem.message),
    });
    expect(warnings).toEqual([expect.stringContaining("1.30 reached its end of support")]);
  });

  test("a path counts from the current folder, wherever the file goes", async () => {
    const { spec } = await written({ controlPlanes: ["a"], identityFile: "my keys/id", image: "k8s.tar" });
    expect([spec.ssh.identityFile, spec.image]).toEqual(
      ["my keys/id", "k8s.tar"].map((path) => join(process.cwd(), path)),
    );
  });

  test.each([
    [{}, "needs the addresses"],
    [{ provider: "local", workers: ["192.0.2.1"] }, "makes its own machines"],
    [{ provider: "local", identityFile: "id" }, "--identity-file is for provider ssh"],
    [{ provider: "local", image: "a.tar", source: "packages" }, "brings its own binaries"],
    [{ provider: "openstack" }, "need a flavor"],
    [{ provider: "local", name: "My Cluster" }, "metadata.name cannot be"],
    [{ provider: "local", controlPlanes: 0 }, "control"],
  ])("refuses %j, and writes nothing", async (options, message) => {
    const folder = scratch();
    expect((await problemsOf(init({ ...options, out: join(folder, "c.yaml") })))[0].message).toContain(message);
    expect(readdirSync(folder)).toEqual([]);
  });

  test("replaces a file only when forced", async () => {
    const out = write("mine");
    await expect(init({ provider: "local", out })).rejects.toThrow("exists");
    expect(readFileSync(out, "utf8")).toBe("mine");
    expect((await init({ provider: "local", out, force: true })).yaml).toBe(readFileSync(out, "utf8"));
  });
});

test("every command's help has an example, and every example is a command line that it takes", async () => {
  const leaves = (command) => (command.commands.length > 0 ? command.commands.flatMap(leaves) : [command]);
  const all = leaves(program).filter((command) => command.name() !== "__complete");
  expect(all.filter((command) => examplesOf(command) === "").map((command) => command.name())).toEqual([]);
  const reached = [];
  for (const command of all) command.exitOverride().action(() => reached.push(command));
  for (const example of EXAMPLES) await program.parseAsync(example.split(" "), { from: "user" });
  expect(reached).toHaveLength(EXAMPLES.length);
  expect(await run([process.execPath, CLI, "etcd", "backup", "--help"])).toContain("Examples:\n  garboard etcd backup");
});

test.each([
  ["ce", ["certs"]],
  ["-o json certs r", ["renew", "rotate-ca"]],
  ["apply --repo", ["--report"]],
  ["apply -f ", [":files"]],
  ["init --provider ", ["ssh", "local", "openstack"]],
  ["__", []],
  ["exec prod -- ", []],
])("%j completes to %j", async (line, expected) => {
  expect((await complete(program, line.split(" "))).map((one) => one.split("\t")[0])).toEqual(expected);
});

test.each([
  ...["status ", "kubeconfig --merge ", "delete ", "state unlock ", "state copy prod "].map((line) => [
    line,
    ["prod", "shop"],
  ]),
  ["status s", ["shop"]],
  ...["ssh ", "diagnose ", "history ", "certs list ", "bundle list "].map((line) => [line, ["prod"]]),
  ["ssh prod ", ["cp-1"]],
  ["exec prod --group ", ["control"]],
  ...["ssh shop ", "status shop ", "bundle expel prod ", "image pull "].map((line) => [line, []]),
  ...["init --name ", "init --server-image ", "image build --tag ", "image build --arch "].map((line) => [line, []]),
])("with a cluster and a federation in the state, %j completes to %j", async (line, expected) => {
  const state = scratch();
  const record = oldDocument("cluster.json");
  record.hosts = [{ ...record.hosts[0], name: "cp-1" }];
  record.cluster.spec.groups.length = 1;
  for (const [name, key] of [
    ["prod", "cluster.json"],
    ["shop", "federation.json"],
  ]) {
    mkdirSync(join(state, name));
    write(JSON.stringify(record), key, join(state, name));
  }
  expect(await complete(program, ["--state", state, ...line.split(" ")])).toEqual(expected);
});

test("columns that do not fit a narrow terminal go below their row", () => {
  const rows = [
    ["NODE", "ROLE", "ADDRESS", ""],
    ["cp-1", "control-plane", "192.0.2.11", "etcd is down"],
  ];
  expect(alignColumns(rows, Infinity)[1]).toBe("cp-1  control-plane  192.0.2.11  etcd is down");
  expect(alignColumns(rows, 30)).toEqual([
    "NODE  ROLE",
    "    ADDRESS",
    "cp-1  control-plane",
    "    192.0.2.11  etcd is down",
  ]);
});

test("every verb rejects with the reason of a signal that has aborted, and writes nothing", async () => {
  const folder = scratch();
  const home = join(folder, "home");
  mkdirSync(home);
  const file = write(`${HEADER}  kubernetes: 1.34.3\n  groups: [{name: a, role: control-plane, hosts: [127.0.0.1]}]\n`);
  const signal = AbortSignal.abort(new Error("enough"));
  const names = { name: "prod", node: "a", group: "a", id: "abcdef", revision: 1, image: "a:1", images: ["a:1"] };
  const paths = { file, files: [file], from: file, plan: file, out: join(home, "out"), to: join(home, "other") };
  const options = { home, signal, ...names, ...paths, command: ["true"], yes: true };
  const notVerbs = ["GarboardError", "clusterJsonSchema", "planGraph", "withReport"];
  for (const [name, verb] of Object.entries(library).filter(([key]) => !notVerbs.includes(key))) {
    const outcome = await verb(options).then(
      () => "it went on",
      (error) => error.message,
    );
    expect.soft([name, outcome]).toEqual([name, "enough"]);
  }
  expect(readdirSync(home)).toEqual([]);
});
