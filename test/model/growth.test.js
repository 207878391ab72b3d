import { Session } from "node:inspector/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { scratch } from "../support/files.js";
import { prepare, SCENARIOS } from "../support/scenarios.js";

// V8 counts how often each function of the planner is called, so no clock is involved.
// No case has a firewall on every worker: each would rightly get rules for every other.

const [FEW, MANY] = [5, 40];
const session = new Session();

beforeAll(async () => {
  session.connect();
  await session.post("Profiler.enable");
  await session.post("Profiler.startPreciseCoverage", { callCount: true });
});
afterAll(() => session.disconnect());

const numbers = (first, count) => Array.from({ length: count }, (_, i) => first + i);

function withWorkers({ from, to, ...rest }, workers) {
  const more = (file) => ({ ...file, workers: [...(file.workers ?? []), ...workers] });
  return { ...rest, from: from && more(from), to: !from || to?.workers ? more(to) : to };
}

/** `change` is made to each worker of a running cluster, and `listed` gives the workers that the file then has. */
const toEach =
  ({ change, listed = (workers) => workers }) =>
  (workers) => ({
    from: { control: [1, 2, 3], workers },
    to: { workers: listed(workers) },
    arrange(site) {
      for (const n of workers) change?.(site.host(n), n);
    },
  });
const others = (workers) => workers.map((n) => n + MANY);
const powerOff = (host) => host.powerOff();

const GOLDEN = process.env.GARBOARD_SOAK ? Object.keys(SCENARIOS) : ["create", "upgrade", "reboot"];
const CASES = {
  ...Object.fromEntries(GOLDEN.map((name) => [name, (workers) => withWorkers(SCENARIOS[name], workers)])),
  "every worker restarts containerd": toEach({ change: (host) => host.edit("containerd/config.toml") }),
  "every worker is off": toEach({ change: powerOff }),
  "every worker was reinstalled": toEach({ change: ({ site }, n) => site.blank(n) }),
  "every worker is dead and removed": toEach({ change: powerOff, listed: () => [] }),
  "every worker is replaced": toEach({ listed: others }),
  "every worker's name is taken over": toEach({
    change: ({ site, name }, n) => site.blank(n + MANY, { hostname: name }),
    listed: others,
  }),
};

async function callsOf(scenario) {
  const { steps } = await prepare(scenario, scratch());
  await session.post("Profiler.takePreciseCoverage");
  const edges = steps().flatMap(({ needs, follows = [] }) => [...needs, ...follows]).length;
  const { result } = await session.post("Profiler.takePreciseCoverage");
  const calls = result
    .filter(({ url }) => !url.includes("/test/"))
    .flatMap(({ url, functions }) =>
      functions.map(({ functionName, ranges: [{ startOffset, count }] }) => [
        `${url} ${functionName}@${startOffset}`,
        count,
      ]),
    );
  return new Map([...calls, ["edges between steps", edges]]);
}

test.each(Object.keys(CASES))("planning grows no faster than the workers: %s", async (name) => {
  const few = await callsOf(CASES[name](numbers(101, FEW)));
  const many = await callsOf(CASES[name](numbers(101, MANY)));
  expect(many.size).toBeGreaterThan(100);
  const steep = [...many].filter(
    ([what, count]) => count > MANY ** 2 / 4 && count > 2 * (MANY / FEW) * (few.get(what) ?? 0),
  );
  expect(steep.map(([what, count]) => `${what}: from ${few.get(what)} to ${count}`)).toEqual([]);
});
