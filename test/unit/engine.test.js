import { setImmediate as tick } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { waitUntil } from "../../src/engine/retry.ts";
import { runSteps } from "../../src/engine/run.ts";
import { GarboardError } from "../../src/errors.ts";
import { problemsOf } from "../support/files.js";

const step = (id, needs, run = async () => {}, more = {}) => ({ id, title: `do ${id}`, needs, run, ...more });

function run(steps, options = {}) {
  const events = [];
  const emit = (event) => events.push(`${event.type.slice(5)} ${event.step.id}`);
  const signal = new AbortController().signal;
  return { events, done: runSteps(steps, undefined, { signal, emit, firstRetryDelay: 1, ...options }) };
}

test("a slow step delays only what needs it", async () => {
  let release;
  const slow = new Promise((resolve) => {
    release = resolve;
  });
  const { events, done } = run([
    step("a1", [], () => slow),
    step("a2", ["a1"]),
    step("b1", []),
    step("b2", ["b1"], async () => release()),
  ]);
  await done;
  expect(events.indexOf("started b2")).toBeLessThan(events.indexOf("done a1"));
});

test("a step that only follows others runs once they have succeeded, failed or been skipped", async () => {
  const { events, done } = run([
    step("last", ["own"], undefined, { follows: ["slow", "bad", "skipped"] }),
    step("own", []),
    step("slow", [], () => tick()),
    step("bad", [], () => Promise.reject(new Error("no"))),
    step("skipped", ["bad"]),
  ]);
  expect(await problemsOf(done)).toHaveLength(1);
  expect(events.slice(-3)).toEqual(["done slow", "started last", "done last"]);
  const circle = [step("a", ["b"]), step("b", [], undefined, { follows: ["a"] })];
  await expect(run(circle).done).rejects.toThrow("waits on a cycle");
});

test("a pool is opened by a step that succeeds, and not by one that fails", async () => {
  const single = { pool: "single", opensPool: true };
  const steps = [step("a", [], () => Promise.reject(new Error("no")), single)];
  steps.push(...["b", "c", "d"].map((id) => step(id, [], () => tick(), single)));
  const { events, done } = run(steps, { limits: { single: 1 } });
  await problemsOf(done);
  expect(events.join()).toBe("started a,failed a,started b,done b,started c,started d,done c,done d");
});

test("on any graph, steps run after their needs, within the limit, and a failure stops exactly its dependants", async () => {
  const vertex = fc.record({ needs: fc.array(fc.nat(), { maxLength: 3 }), fails: fc.nat(7), ticks: fc.nat(3) });
  const property = fc.asyncProperty(
    fc.array(vertex, { maxLength: 30 }),
    fc.integer({ min: 1, max: 4 }),
    async (graph, limit) => {
      const [finished, started, shouldRun] = [new Set(), new Set(), new Set()];
      let [active, most] = [0, 0];
      const steps = graph.map(({ needs: picks, fails, ticks }, i) => {
        const needs = i === 0 ? [] : picks.map((pick) => `${pick % i}`);
        if (needs.every((id) => shouldRun.has(id) && graph[id].fails !== 0)) shouldRun.add(`${i}`);
        return step(`${i}`, needs, async () => {
          if (needs.every((id) => finished.has(id))) started.add(`${i}`);
          else started.add("too early");
          most = Math.max(most, ++active);
          for (let n = 0; n < ticks; n++) await tick();
          active--;
          if (fails === 0) throw new Error("no");
          finished.add(`${i}`);
        });
      });
      const error = await run(steps.toReversed(), { limits: { default: limit } }).done.catch((thrown) => thrown);
      expect(started).toEqual(shouldRun);
      expect(most).toBeLessThanOrEqual(limit);
      expect(error?.problems.length ?? 0).toBe(started.size - finished.size);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each([
  [1, "done gate"],
  [2, "skipped gate"],
])("a step for which %i of its needs are enough, when one of two fails", async (enough, expected) => {
  const steps = [
    step("a", [], () => Promise.reject(new Error("no"))),
    step("b", []),
    step("gate", ["a", "b"], undefined, { enough }),
  ];
  const { events, done } = run(steps);
  expect(await problemsOf(done)).toHaveLength(1);
  expect(events.filter((event) => /^(done|skipped) gate/.test(event))).toEqual([expected]);
});

test("a free place goes to the lowest rank, then to the earliest step", async () => {
  const { events, done } = run([step("a", [], undefined, { rank: 1 }), step("b", []), step("c", [])], {
    limits: { default: 1 },
  });
  await done;
  expect(events.filter((event) => event.startsWith("started"))).toEqual(["started b", "started c", "started a"]);
});

test.each([
  [true, 6],
  [false, 1],
])("an error with transient %s gets %i attempts", async (transient, expected) => {
  let attempts = 0;
  const failing = async () => {
    attempts++;
    throw new GarboardError("failed", "no", { transient, hint: "mend it" });
  };
  expect(await problemsOf(run([step("a", [], failing, { host: "h" })]).done)).toMatchObject([
    { message: "h: no", hint: "mend it" },
  ]);
  expect(attempts).toBe(expected);
});

test("a deadline names what was waited for", async () => {
  const waits = (_, control) => waitUntil(control, async () => "the kettle", 1);
  const [problem] = await problemsOf(run([step("a", [], waits, { deadline: 20 })]).done);
  expect(problem.message).toMatch(/^could not do a in .*; still waiting: the kettle$/);
});

test("an abort stops running steps and starts no others", async () => {
  const stop = new AbortController();
  const reason = new GarboardError("interrupted", "interrupted");
  const waits = (_, control) => waitUntil(control, async () => void stop.abort(reason) ?? "ever");
  const { events, done } = run([step("a", [], waits), step("b", ["a"])], { signal: stop.signal });
  await expect(done).rejects.toBe(reason);
  expect(events).toEqual(["started a", "waiting a"]);
});

test.each([
  [[step("a", ["b"]), step("b", ["a"]), step("c", [])], /cycle/],
  [[step("a", ["z"])], /not in the plan/],
  [[step("a", []), step("a", [])], /two steps/],
])("a faulty graph runs nothing: %#", async (steps, expected) => {
  const { events, done } = run(steps);
  await expect(done).rejects.toThrow(expected);
  expect(events).toEqual([]);
});

test("a step that has failed for good recovers once, also past its deadline, and says how things stand", async () => {
  const hangs = (_, control) => waitUntil(control, async () => "ever", 1);
  const recover = async (_, { signal }) => (signal.aborted ? "too late." : "it is back.");
  const broken = () => Promise.reject(new Error("no copy"));
  const { done } = run([step("a", [], hangs, { deadline: 5, recover }), step("b", ["a"], broken, { recover: broken })]);
  expect(await problemsOf(done)).toMatchObject([{ hint: "it is back." }]);
  expect(await problemsOf(run([step("b", [], broken, { recover: broken })]).done)).toMatchObject([
    { hint: "the rollback failed too: no copy." },
  ]);
});
