import "./mocks.js";
import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { surfaceFiles } from "../../scripts/surface.js";
import { HEADER, scratch, write } from "../support/files.js";
import { run } from "../support/run.js";
import { current } from "./mocks.js";
import { RebootingSite } from "./reboots.js";

vi.mock("garboard", () => import("../../src/index.ts"));

test("the public surface is the one in surface/; after a change that is meant, run `npm run generate`", () => {
  for (const [path, content] of Object.entries(surfaceFiles())) expect(content).toBe(readFileSync(path, "utf8"));
});

test("the examples compile against the package's types, and work on the model of the hosts", {
  timeout: 60_000,
}, async () => {
  await run(["node_modules/.bin/tsc", "-p", "examples/library"]);
  const folder = scratch();
  const site = new RebootingSite();
  site.store = ((store) => () => ({ ...store, list: async () => ["prod"] }))(site.store());
  current.site = site;
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  const { argv } = process;
  vi.stubEnv("GARBOARD_HOME", folder);
  onTestFinished(() => {
    process.argv = argv;
    vi.unstubAllEnvs();
    log.mockRestore();
  });
  const ran = [];
  const example = async (name, workers, second = "unused") => {
    const groups = `[{name: a, role: control-plane, hosts: [10.0.0.1]}, {name: b, role: worker, hosts: [${workers}]}]`;
    const file = write(`${HEADER}  image: ${write("", "1.34.3", folder)}\n  groups: ${groups}\n`, "c.yaml", folder);
    process.argv = ["node", name, file, join(folder, second)];
    site.begin();
    // The examples tell the model of no steps, so it must not take a wait for a stall.
    site.steps = Infinity;
    log.mockClear();
    await import(`${resolve("build/examples", name)}.js?${ran.push(name)}`);
    return log.mock.calls.join("\n");
  };

  expect(await example("create", "", "run.html")).toMatch(/^h1\/ready took \d+ ms$[\s\S]*^prod: \d+ changes$/m);
  expect(readFileSync(join(folder, "run.html"), "utf8")).toContain('data-step="h1/ready"');
  expect(await example("review", "10.0.0.6", "plan")).toMatch(/^applied \d+ changes$/);
  expect(await example("review", "", "plan")).toContain("a person must agree to remove h6");
  expect(await example("watch", "")).toBe("prod is healthy");
  site.hosts[5].isUp = false;
  site.objects.register(site.hosts[5], false);
  expect(await example("watch", "")).toContain("prod: h6 (10.0.0.6): cannot connect");
  const sources = readdirSync("examples/library").filter((name) => name.endsWith(".ts"));
  expect([...new Set(ran)].map((name) => `${name}.ts`)).toEqual(sources);
});
