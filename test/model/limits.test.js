import "./mocks.js";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseCluster } from "../../src/cluster-file/load.ts";
import { apply, history, plan, savePlan, showRevision } from "../../src/index.ts";
import { pack, unpack } from "../../src/spec/packed.ts";
import { HEADER, scratch, write } from "../support/files.js";
import { CLI, start } from "../support/run.js";
import { Operator } from "./operator.js";

const list = (count, item) => Array.from({ length: count }, (_, i) => item(i)).join(",");
const text = (length) => "x".repeat(length);
const cluster = (hosts, settings, host = (i) => `h${i}`, more = "") => `${HEADER}  kubernetes: 1.34.3
  network: {pods: 10.128.0.0/9}
${more}
  groups:
    - {name: c, role: control-plane, hosts: [cp]}
    - {name: w, role: worker, ${settings} hosts: [${list(hosts, host)}]}\n`;
const file = (length) => `files: [{path: /a, content: ${text(length)}}],`;

async function validate(source) {
  const command = [process.execPath, "--max-old-space-size=1024", CLI, "validate", "-f", write(source), "-o", "json"];
  const { status, stdout } = await start(command, { env: { GARBOARD_HOME: scratch() } }).done;
  return { status, size: stdout.length, result: JSON.parse(stdout) };
}

test.each([
  ["4,999 hosts and a file of 100 kB", () => cluster(4999, file(100_000)), 5e6],
  ["999 hosts and a file of 1 MB", () => cluster(999, file(1e6)), 5e6],
  ["4,999 hosts and a script of 3 MB", () => cluster(4999, `scripts: {afterJoin: ${text(3e6)}},`), 5e6],
  [
    "4,999 hosts that each replace one of 200 files",
    () =>
      cluster(
        4999,
        `files: [${list(200, (i) => `{path: /f${i}, content: ${text(1e4)}}`)}],`,
        (i) => `{address: h${i}, files: [{path: /f3, content: own}]}`,
      ),
    5e6,
  ],
])(
  "in a heap of 1 GiB, validate prints %s",
  async (_, source, largest) => {
    const { status, size, result } = await validate(source());
    expect([status, result.spec.groups[1].hosts[998].address]).toEqual([0, "h998"]);
    expect(size).toBeLessThan(largest);
  },
  120_000,
);

test.each([
  ["a list of 2 million values", () => `${HEADER}  a: [${"1,".repeat(2e6)}]`, /limit of 500000 values/],
  ["4 million commas", () => `${HEADER}  a: [${",".repeat(4e6)}]`, /limit of 500000 values/],
  ["4 million stray brackets", () => HEADER + "]".repeat(4e6), /not valid YAML/],
  [
    "an alias of 1 MB on each host",
    () => cluster(999, file(1e6).replace("[", "&f ["), (i) => `{address: h${i}, files: *f}`),
    /limit of 64 MiB of text/,
  ],
  [
    "10,000 labels on each host",
    () => cluster(4999, `labels: {${list(10_000, (i) => `l${i}: v`)}},`),
    /limit of 1000000 labels/,
  ],
  [
    "a sysctl of 1 MB on each host",
    () => cluster(4999, `sysctls: {a.b: ${text(1e6)}},`),
    /limit of 64 MiB of settings/,
  ],
  ["200,000 wrong values", () => cluster(1, "", undefined, `  prune: [${"a,".repeat(2e5)}]`), /spec.prune/],
])(
  "in a heap of 1 GiB, validate refuses %s",
  async (_, source, expected) => {
    const { status, result } = await validate(source());
    expect([status, result.error.code]).toEqual([1, "invalid-file"]);
    expect(result.error.problems).toContainEqual(
      expect.objectContaining({ message: expect.stringMatching(expected), at: expect.anything() }),
    );
  },
  120_000,
);

test("packing loses nothing, and leaves a small cluster as it is", async () => {
  const word = fc.constantFrom("a", "b", "c");
  const files = fc.uniqueArray(fc.record({ path: word.map((name) => `/${name}`), content: word }), {
    selector: ({ path }) => path,
  });
  const settings = {
    files,
    labels: fc.dictionary(word, word),
    sysctls: fc.dictionary(
      word.map((name) => `vm.${name}`),
      word,
    ),
    taints: fc.array(
      word.map((key) => `${key}:NoSchedule`),
      { maxLength: 1 },
    ),
    scripts: fc.record({ afterJoin: word, beforeJoin: fc.record({ file: word }) }, { requiredKeys: [] }),
    ssh: fc.record(
      { user: word, password: fc.oneof(word, fc.record({ env: word }), fc.record({ file: word })) },
      { requiredKeys: [] },
    ),
  };
  const some = fc.record(settings, { requiredKeys: [] });
  const stored = (value) => JSON.parse(JSON.stringify(value));
  const property = fc.asyncProperty(some, fc.array(some, { minLength: 1, maxLength: 4 }), async (shared, own) => {
    const hosts = own.map((one, i) => ({ address: `h${i}`, ...one }));
    const spec = { kubernetes: "1.34.3", groups: [{ name: "c", role: "control-plane", ...shared, hosts }] };
    const document = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" }, spec };
    const { cluster } = await parseCluster(JSON.stringify(document), "cluster.yaml");
    const packed = stored(pack(cluster, 0));
    expect(packed.spec.groups[0].hosts.every((host) => host.inherits)).toBe(true);
    expect(stored(unpack(packed))).toEqual(stored(cluster));
    expect(stored(pack(unpack(packed), 0))).toEqual(packed);
    expect(pack(cluster)).toBe(cluster);
  });
  await fc.assert(property, { seed: 13, numRuns: 200 });
});

test("the state and the history hold a group's file once, and the next plan is empty", async () => {
  const operator = new Operator().edit([1], [5, 6, 7], {
    workers: { files: [{ path: "/etc/a", content: text(2e6) }] },
  });
  await operator.run(savePlan);
  for (const verb of [apply, apply]) await operator.run(verb);
  for (const name of ["cluster.json", "history.json"])
    expect(operator.site.documents.get(name).length).toBeLessThan(2.1e6);
  expect((await operator.run(plan)).changes).toEqual([]);
  const revisions = await operator.run(history);
  expect(revisions.map(({ cluster }) => cluster.spec.groups[1].hosts[2].files[0].content.length)).toEqual([2e6]);
  const { spec } = (await operator.run(showRevision, { revision: 1 })).cluster;
  expect(spec.groups[1].hosts[2]).toEqual({ address: "10.0.0.7", inherits: true });
});
