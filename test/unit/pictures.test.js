import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { planGraph, withReport } from "../../src/index.ts";
import { Timeline } from "../../src/pictures/timeline.ts";
import { scratch } from "../support/files.js";

// test/soak/browser.test.js looks at the report in Chromium.

const step = (id, needs = [], more = {}) => ({ id, title: id, host: "h", needs, ...more });

test("a graph has a box for each host and an arrow for each need, and a title cannot add to it", () => {
  const title = 'x"] --> evil[<b>`#';
  const steps = [step("a"), step("b", ["a"], { title }), step("c", ["a", "b"], { host: undefined, enough: 1 })];
  expect(planGraph({ cluster: "prod", steps })).toBe(`flowchart TD
  subgraph h0 ["h"]
    s0["a"]
    s1["x#34;#93; --#62; evil#91;#60;b#62;#96;#35;"]
  end
  subgraph h1 ["cluster"]
    s2["c"]
  end
  s0 --> s1
  s0 -.-> s2
  s1 -.-> s2
`);
});

test("the critical path follows the need that let each step start, also from one round to the next", () => {
  const timeline = new Timeline();
  const play = (steps, ...moments) => {
    timeline.plan(steps);
    timeline.beginPass();
    for (const [id, what, now] of moments
      .join(" ")
      .split(" ")
      .map((moment) => moment.split(":"))) {
      timeline.note({ type: `step-${what}`, step: { id } }, Number(now));
    }
  };
  play([step("quick"), step("boot")], "quick:started:0 boot:started:0 quick:done:1 boot:done:5");
  play(
    [step("a"), step("b"), step("any", ["a", "b"], { enough: 1 }), step("all", ["b"], { follows: ["any"] })],
    "a:started:6 b:started:6 a:done:7 b:done:8 any:started:9 any:done:20 all:started:20",
  );
  timeline.close(30);
  expect(timeline.criticalPath().map(({ id, end }) => `${id} ${end}`)).toEqual(["boot 5", "a 7", "any 20", "all 30"]);
});

test("a report is written when the verb fails too, and refused first if it cannot be", async () => {
  const file = join(scratch(), "run.html");
  const fail = () => Promise.reject(new Error("<no> luck"));
  await expect(withReport(file, {}, fail)).rejects.toThrow("luck");
  expect(readFileSync(file, "utf8")).toMatch(/Stopped after[\s\S]*&#60;no&#62; luck/);
  await expect(withReport(join(scratch(), "gone/run.html"), {}, fail)).rejects.toThrow("cannot be written");
});
