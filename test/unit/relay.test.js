import { expect, test } from "vitest";
import { runSteps } from "../../src/engine/run.ts";
import { GarboardError } from "../../src/errors.ts";
import { Secrets } from "../../src/spec/secrets.ts";
import { fileOf, ids, imageOf, planFor, runningCluster } from "../support/world.js";

const WORKERS = Array.from({ length: 27 }, (_, i) => i + 4);

/** Runs only the steps that move layers, and lists the copies as "from>to digest". `fault` may throw. */
async function copiesOf(plan, fault = () => {}) {
  const copies = [];
  const perform = async (host, action) => {
    fault(host.name, action);
    const { script, args, obtain, input } = action;
    if (obtain?.length > 1) copies.push(`h${obtain[3].split(".")[3]}>${host.name} ${obtain[0]}`);
    if (input) copies.push(`operator>${host.name} ${script === "hold" ? args[0] : args[1]}`);
    return "ops\n22\nssh-ed25519 key\n";
  };
  const steps = plan.steps.map((step) =>
    /\/(claim$|copy\/|hold\/|(un)?share$)/.test(step.id) ? step : { ...step, run: async () => {} },
  );
  const failed = [];
  const emit = ({ type, step }) => type === "step-failed" && failed.push(step.id);
  const options = { signal: new AbortController().signal, emit, limits: { copy: 4 } };
  await runSteps(steps, { perform, secrets: new Secrets() }, options).catch((error) => {
    if (failed.length === 0) throw error;
  });
  const of = (name) => copies.filter((copy) => copy.endsWith(` sha256:${name}-1.34.3`)).map((c) => c.split(" ")[0]);
  return { copies, of, failed };
}

test("each layer leaves the operator once, reaches each host once, and no host serves more than four", async () => {
  const { copies, of } = await copiesOf(await planFor(await fileOf([1, 2, 3], WORKERS)));
  const needed = imageOf().variants[0].layers.filter(({ name }) => name !== "wireguard");
  expect(copies.filter((copy) => copy.startsWith("operator"))).toHaveLength(needed.length);
  expect(of("wireguard")).toEqual([]);
  expect(of("etcd-tools").sort()).toEqual(["h1>h2", "h1>h3", "operator>h1"]);
  const ends = of("kubelet").map((copy) => copy.split(">"));
  expect(ends.map(([, to]) => to).sort()).toEqual([1, 2, 3, ...WORKERS].map((n) => `h${n}`).sort());
  for (const [source] of ends) expect(ends.filter(([from]) => from === source).length).toBeLessThanOrEqual(4);
});

test("a copy from another host does not wait for the operator's few slots, and a direct one does", async () => {
  const pools = async (spec) => {
    const { steps } = await planFor(await fileOf([1, 2, 3], [4, 5], spec));
    return [...new Set(steps.filter(({ id }) => id.includes("/copy/")).map(({ pool }) => pool))];
  };
  expect([await pools({}), await pools({ copies: "direct" })]).toEqual([["relayed"], ["copy"]]);
});

test.each(["claim", "share", "hold"])("when %s fails on the source, the other hosts still get theirs", async (bad) => {
  const { of, failed } = await copiesOf(await planFor(await fileOf([1], [2, 3])), (host, { script, args }) => {
    if (host === "h1" && script === bad && args[0] !== "close") throw new GarboardError("command-failed", "no");
  });
  expect(of("kubelet")).toEqual(expect.arrayContaining(["operator>h2", "operator>h3"]));
  expect(failed).toEqual(bad === "claim" ? ["h1/claim"] : []);
});

test("a host that cannot fetch tries once, and a layer that fails to install is not sent again", async () => {
  let tries = 0;
  const { of, failed } = await copiesOf(await planFor(await fileOf([1], [2, 3])), (host, { obtain, args }) => {
    if (host === "h2" && obtain && ++tries) throw new GarboardError("not-found", "no");
    if (host === "h3" && args[0] === "kubectl") throw new GarboardError("command-failed", "no");
  });
  expect(of("kubelet").sort()).toEqual(["h1>h3", "operator>h1", "operator>h2"]);
  expect({ tries, failed }).toEqual({ tries: 1, failed: ["h3/copy/kubectl"] });
});

test("a host with little room takes no part, and `copies: direct` or a lone host means no relay", async () => {
  const disk = { free: 4.3e9, size: 1e11, options: [] };
  const hosts = { 1: { mounts: { lib: disk } } };
  const { of } = await copiesOf(await planFor(await fileOf([1], [2, 3]), { hosts }));
  expect(of("kubelet").sort()).toEqual(["h2>h3", "operator>h1", "operator>h2"]);
  for (const file of [await fileOf([1], [2, 3], { copies: "direct" }), await fileOf([1])]) {
    expect(ids(await planFor(file)).filter((id) => /share|hold/.test(id))).toEqual([]);
  }
});

test("a host that an interrupted run left sharing is closed", async () => {
  const { record, hosts, member, api } = await runningCluster();
  hosts[5] = member(5, { markers: ["done/claimed", "done/joined", "done/verified", "done/sharing"] });
  const plan = await planFor(await fileOf([1, 2, 3], [4, 5]), { record, hosts, api });
  expect(ids(plan).filter((id) => id.startsWith("h5/") && id.endsWith("share"))).toEqual(["h5/unshare"]);
  expect(plan.changes.find(({ subject }) => subject === "h5").reasons.at(-1)).toMatch(/^stop passing the image on/);
});
