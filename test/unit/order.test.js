import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { stepIds } from "../../src/cluster/steps/names.ts";
import { SERVICES } from "../../src/node/components/index.ts";
import { scratch } from "../support/files.js";
import { goldenFile, prepare, SCENARIOS } from "../support/scenarios.js";

// After a change of order that is meant, `npx vitest run test/unit/order.test.js --update` rewrites the graphs.
// Read their diff, and run `npm run mutate`.

const SRC = join(import.meta.dirname, "../../src");
const prepared = new Map();

async function scenario(name) {
  if (!prepared.has(name)) prepared.set(name, await prepare(SCENARIOS[name], scratch()));
  return prepared.get(name);
}

test.each(Object.keys(SCENARIOS))("the steps of %s wait for each other as its golden graph says", async (name) => {
  await expect((await scenario(name)).text()).toMatchFileSnapshot(goldenFile(name));
});

test.each(["direct", "relay"])(
  "with %s copies, only etcd's members share the pool of one in an upgrade",
  async (copies) => {
    for (const [name, members] of Object.entries({ upgrade: "h1 h2 h3", "etcd-hosts-upgrade": "h7 h8" })) {
      const { from, ...rest } = SCENARIOS[name];
      const { steps } = await prepare({ ...rest, from: { ...from, copies } }, scratch());
      const all = steps().filter(({ id }) => id.includes("/copy/"));
      expect(all.filter(({ pool }) => pool === "beside-etcd").map(({ id }) => id)).toEqual(
        all.filter(({ host }) => members.includes(host)).map(({ id }) => id),
      );
    }
  },
);

test("every golden graph has a scenario", () => {
  const files = readdirSync(dirname(goldenFile("create")));
  expect(files.filter((file) => !SCENARIOS[file.replace(".txt", "")])).toEqual([]);
});

test("every step has a listed name, and every listed name has a step", async () => {
  const planned = new Set();
  for (const name of Object.keys(SCENARIOS)) {
    for (const { id } of (await scenario(name)).steps())
      planned.add(id.replace(/^h\d+/, "NODE").replace(/(?<=\/.*\/|\/wave-).*/, "*"));
  }
  // Adoption has a planner of its own, and a service's steps follow from the table of components.
  const elsewhere = ["adopt/steps.ts", "adopt/plan.ts", "cluster/take-over/guard.ts"]
    .flatMap((file) => [...readFileSync(join(SRC, file), "utf8").matchAll(/Step\(\s*(host, )?"([\w-]+)"/g)])
    .map(([, host, name]) => `${host ? "NODE" : "cluster"}/${name}`);
  const ofServices = SERVICES.flatMap(({ name, probe }) => [`NODE/${name}`, ...(probe ? [`NODE/reach-${name}`] : [])]);
  expect([...new Set([...planned, ...elsewhere, ...ofServices])].sort()).toEqual(stepIds());
});

test.each([
  ["observe", ["plan"]],
  ["checks", ["plan"]],
  ["steps", ["plan", "checks"]],
])("cluster/%s imports nothing from %j", (folder, others) => {
  const importing = readdirSync(join(SRC, "cluster", folder)).filter((file) =>
    others.some((other) => readFileSync(join(SRC, "cluster", folder, file), "utf8").includes(`"../${other}/`)),
  );
  expect(importing).toEqual([]);
});
