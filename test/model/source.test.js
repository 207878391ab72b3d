import "./mocks.js";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { openBackup } from "../../src/backup/archive.ts";
import { apply, backupEtcd, plan, restoreEtcd } from "../../src/index.ts";
import { settleSource } from "../../src/reconcile/source.ts";
import { formatDocument } from "../../src/state/document.ts";
import { problemsOf } from "../support/files.js";
import { fileOf, refusals } from "../support/world.js";
import { Operator, running } from "./operator.js";

// Which source a cluster gets, with the real operations on the model's hosts. Nothing is downloaded.

const asked = vi.hoisted(() => []);

vi.mock("../../src/image/stock.ts", async (real) => ({
  ...(await real()),
  async stockImage(_, { kubernetes, source, versions }) {
    const { imageOf } = await import("../support/world.js");
    asked.push(source);
    const etcd = source === "packages" ? "3.5.16" : (versions?.etcd ?? "3.6.13");
    const image = imageOf(kubernetes, { cluster: { etcd: { local: { imageTag: `${etcd}-0` } } } });
    image.variants[0].layers.find(({ name }) => name === "containerd").digest += source;
    return image;
  },
}));

const stock = (spec) => [[1], [2], { spec: { image: undefined, kubernetes: "1.34.3", ...spec } }];
const record = ({ site }) => JSON.parse(site.documents.get("cluster.json"));
const stamps = (operator) => record(operator).hosts.map(({ applied }) => applied);
const reasons = ({ changes }) => changes.flatMap((change) => change.reasons);
const SAME_ETCD = { source: "upstream", versions: { etcd: "3.5.16" } };

/** Runs a verb, and resolves to the sources whose images it took. */
async function sourcesOf(operator, verb, options) {
  asked.length = 0;
  await operator.run(verb, options);
  return [...new Set(asked)];
}

/** As the first release left it: its state names no source. */
async function madeByFirstRelease() {
  const operator = await running(...stock({ source: "packages" }));
  const stored = record(operator);
  delete stored.cluster.spec.source;
  const { checksum: _, format: __, ...content } = stored;
  operator.site.documents.set("cluster.json", formatDocument(content));
  await operator.edit(...stock()).run(apply);
  return operator;
}

test("a new cluster takes its provider's source", async () => {
  expect(await sourcesOf(new Operator().edit(...stock()), plan)).toEqual(["upstream"]);
  const local = { provider: "local", groups: [{ name: "all", role: "control-plane", size: 1 }] };
  expect(settleSource(await fileOf([], [], local), undefined).cluster.spec.source).toBe("packages");
  expect(await refusals(fileOf([], [], { ...local, versions: { etcd: "3.5.32" } }))).toEqual([
    "only the upstream source has a choice of versions",
  ]);
});

test.each([
  ["the first release's", "packages", madeByFirstRelease],
  ["a", "packages", () => running(...stock({ source: "packages" }))],
  ["a", "upstream", () => running(...stock())],
])("%s cluster from %s is the same whether or not its file names that", async (_, source, make) => {
  const operator = await make();
  const before = stamps(operator);
  for (const spec of [{}, { source }, {}]) {
    expect(await sourcesOf(operator.edit(...stock(spec)), plan)).toEqual([source]);
    expect((await operator.run(apply)).changes).toEqual([]);
    expect(stamps(operator)).toEqual(before);
  }
});

test.each([
  ["packages", madeByFirstRelease],
  ["upstream", () => running(...stock())],
])("a restore keeps the source %s, also without the state", async (source, make) => {
  const operator = await make();
  const from = join(operator.folder, "backup.tar");
  await operator.run(backupEtcd, { out: from });
  const restore = async () => {
    asked.length = 0;
    // It is enough to see which image the restore begins with.
    await operator.run(restoreEtcd, { from, killAt: 3.5 }).catch(() => {});
    return [asked, record(operator).cluster.spec.source ?? "packages"];
  };
  expect(await restore()).toEqual([[source], source]);
  operator.site.documents.clear();
  expect(await restore()).toEqual([[source], source]);
});

test("`versions` alone moves no cluster", async () => {
  const operator = (await madeByFirstRelease()).edit(...stock({ versions: { etcd: "3.5.32" } }));
  expect(await problemsOf(operator.run(plan))).toMatchObject([
    { message: expect.stringContaining("prod has the source packages"), at: { line: expect.any(Number) } },
  ]);
});

test("a move spells out etcd's stop, and then shows in the plan", async () => {
  const operator = (await madeByFirstRelease()).edit(...stock({ source: "upstream" }));
  const [{ message, hint }] = await problemsOf(operator.run(plan));
  expect(`${message}: ${hint}`).toMatch(/straight from 3.5.16.*`source: upstream` and `versions: {etcd: 3.5.32}`/);

  operator.edit(...stock({ source: "upstream", versions: { etcd: "3.5.32" } }));
  expect(reasons(await operator.run(plan))).toEqual(
    expect.arrayContaining([
      "move from the source packages to upstream",
      "upgrade etcd from 3.5.16-0 to 3.5.32-0",
      expect.stringMatching(/^first back up etcd to .*-before-etcd-3.5.32.tar$/),
    ]),
  );
});

test("a move counts once it has finished, so taking `source` out again calls off one that has not", async () => {
  const operator = await madeByFirstRelease();
  const before = stamps(operator);
  const out = join(operator.folder, "backup.tar");
  await expect(operator.edit(...stock(SAME_ETCD)).run(apply, { killAt: 8 })).rejects.toThrow("killed");
  expect(record(operator).cluster.spec.source).toBe("upstream");
  await operator.run(backupEtcd, { out });
  expect((await openBackup(out)).about.source).toBeUndefined();

  expect(await sourcesOf(operator.edit(...stock()), apply)).toEqual(["packages"]);
  expect([stamps(operator), reasons(await operator.run(plan))]).toEqual([before, []]);

  await operator.edit(...stock(SAME_ETCD)).run(apply);
  operator.edit(...stock({ versions: SAME_ETCD.versions }));
  expect(await sourcesOf(operator, plan)).toEqual(["upstream"]);
  expect(reasons(await operator.run(plan))).toEqual([]);
});
