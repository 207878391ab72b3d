import { readdirSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { reset } from "../../src/cluster/steps/install.ts";
import { SERVICES, servicesAt } from "../../src/node/components/index.ts";
import { layersNeeded } from "../../src/node/layers.ts";
import { asset, assetPath } from "../../src/os/files.ts";
import { STATIC_PODS } from "../../src/spec/overrides.ts";
import { findCauses } from "../../src/support/causes.ts";
import { scratch } from "../support/files.js";
import { settle } from "../support/settled.js";
import { behind, fileOf, ids, imageOf, planFor, refusals } from "../support/world.js";

// A service that no other code has heard of takes one line of the table. All that it gets follows from that line.

vi.mock("../../src/node/components/snapshots.ts", () => ({
  snapshots: {
    name: "cache",
    unit: "garboard-cache",
    label: "the cache",
    title: "start the cache",
    stage: "optional",
    impact: "disruptive",
    runsOn: ({ node }) => node.role === "worker",
    layers: ["cache", "base"],
    files: () => [{ path: "/etc/kubernetes/bootstrap/cache.conf", content: "on", mode: 0o644, restarts: ["cache"] }],
    ports: () => [{ number: 7999 }],
    firewall: () => [{ protocol: "tcp", port: 7999, from: "nodes" }],
    definition: () => ({ description: "Cache", after: [], service: ["ExecStart=/opt/garboard/bin/cache"] }),
    probe: () => ({ title: "reach the cache", address: "127.0.0.1", port: 7999, failure: "the cache did not start" }),
  },
}));

const WORKER = "10.0.0.2";
const groups = [
  { name: "control", role: "control-plane", hosts: ["10.0.0.1"] },
  { name: "workers", role: "worker", hosts: [WORKER] },
];
const DOCUMENTS = [
  { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" }, spec: { kubernetes: "1.34.3", groups } },
];

const addLayer = ({ layers }) => layers.push({ name: "cache", digest: "sha256:cache", content: { size: 1 } });
const running = () => settle(scratch(), DOCUMENTS, addLayer);
const stepOf = (plan, id) => plan.steps.find((step) => step.id === id);

async function planJoin(hosts) {
  const image = imageOf();
  addLayer(image.variants[0]);
  return planFor(await fileOf([1], [2]), { image, hosts });
}

/** The script that a step's `run` or `recover` asks for. */
async function actionOf(work) {
  const perform = vi.fn();
  await work({ perform }, {});
  return perform.mock.calls[0][1];
}

describe("a new service", () => {
  test("is copied, started and probed on the nodes that run it, and on no other", async () => {
    const plan = await planJoin();
    expect(ids(plan).filter((id) => id.includes("cache"))).toEqual(["h2/copy/cache", "h2/cache", "h2/reach-cache"]);
    expect(behind(plan, "h2/cache")).toEqual(expect.arrayContaining(["h2/files", "h2/copy/cache", "h2/join"]));
    expect(behind(plan, "h2/finish")).toContain("h2/reach-cache");
    expect((await actionOf(stepOf(plan, "h2/cache").run)).args).toEqual(["cache", "garboard-cache"]);
    expect(layersNeeded((await fileOf([1], [2])).cluster, false)).toEqual({ cache: "the cache" });
  });

  test("has its port checked on a new host, and on a node that does not run it yet", async () => {
    const listening = { tcp: [7999], udp: [] };
    const inUse = [expect.stringMatching(/^h2 .*in use: 7999$/)];
    expect(await refusals(planJoin({ 1: { listening }, 2: { listening } }))).toEqual(inUse);
    const { warnings } = await planJoin({ 2: { activeUnits: ["ufw"] } });
    expect(warnings).toMatchObject([{ hint: expect.stringContaining("7999/tcp") }]);

    const { facts, plan } = await running();
    const { installation } = Object.assign(facts[WORKER], { listening });
    expect((await plan(DOCUMENTS)).steps).toEqual([]);
    installation.files = installation.files.filter(({ path }) => !path.includes("cache"));
    expect(await refusals(plan(DOCUMENTS))).toEqual(inUse);
  });

  test.each([
    [
      "its file",
      ({ files }) =>
        Object.assign(
          files.find(({ path }) => path.endsWith("/cache.conf")),
          { digest: "old" },
        ),
    ],
    [
      "its unit",
      ({ files }) =>
        Object.assign(
          files.find(({ path }) => path.endsWith("cache.service")),
          { digest: "old" },
        ),
    ],
    ["its layer", ({ layers }) => Object.assign(layers, { cache: "sha256:old" })],
  ])("alone restarts when %s changes, and is rolled back if it does not answer", async (_, change) => {
    const cluster = await running();
    change(cluster.facts[WORKER].installation);
    const plan = await cluster.plan(DOCUMENTS);
    expect(plan.changes).toMatchObject([{ subject: "h2", effect: "restarts the cache" }]);
    expect(behind(plan, "h2/end-turn")).toEqual(expect.arrayContaining(["h2/cache", "h2/reach-cache"]));
    const { script, args } = await actionOf(stepOf(plan, "h2/reach-cache").recover);
    expect([script, args[0], args.at(-1)]).toEqual([
      "update",
      "rollback",
      expect.stringContaining("cache=garboard-cache"),
    ]);
  });

  test("is named by status when it has stopped, and started by the next plan", async () => {
    const { facts, record, plan } = await running();
    facts[WORKER].activeUnits = facts[WORKER].activeUnits.filter((unit) => unit !== "garboard-cache");
    const hosts = [{ host: record.hosts[1], facts: facts[WORKER], sections: {} }];
    const findings = findCauses({ record, now: Date.now(), hosts, down: {}, certificates: [], state: [] });
    expect(findings.filter(({ cause }) => cause === "service")).toMatchObject([
      { message: expect.stringContaining("garboard-cache is not running") },
    ]);
    expect(ids(await plan(DOCUMENTS))).toContain("h2/cache");
  });

  test("is stopped by a reset before what it needs", async () => {
    const { args } = await actionOf(reset({ name: "h2" }, "id").run);
    const units = ["garboard-cache", "kubelet", "garboard-proxy"];
    expect(args.filter((unit) => units.includes(unit))).toEqual(units);
  });
});

test("the node agent's layer and files reach a running node with no drain and no other restart", async () => {
  const cluster = await running();
  const { installation } = cluster.facts[WORKER];
  delete installation.layers.nodejs;
  installation.files = installation.files.filter(({ restarts }) => restarts.join() !== "watcher");
  const plan = await cluster.plan(DOCUMENTS);
  const disturbing = ["drain", ...SERVICES.map(({ name }) => name)].map((name) => `h2/${name}`);
  expect(ids(plan).filter((id) => disturbing.includes(id))).toEqual(["h2/watcher"]);
  expect(plan.changes).toMatchObject([{ reasons: expect.arrayContaining(["copy nodejs"]), effect: undefined }]);
});

test("a join starts every service that a node needs", async () => {
  // kubeadm starts the kubelet.
  const started = servicesAt("host", "kubernetes", "network").filter(({ name }) => name !== "kubelet");
  const wanted = ["h1", "h2"].flatMap((node) => started.map(({ name }) => `${node}/${name}`));
  expect(ids(await planJoin())).toEqual(expect.arrayContaining(wanted));
});

test("no step's script keeps a list of units, and all share one list of static pods", () => {
  const units = SERVICES.map(({ unit }) => unit).filter((unit) => unit.startsWith("garboard-"));
  const lines = readdirSync(assetPath("steps")).flatMap((name) => asset(`steps/${name}`).split("\n"));
  expect(lines.filter((line) => units.filter((unit) => line.includes(unit)).length > 1)).toEqual([]);
  expect(
    lines.filter((line) => STATIC_PODS.every((pod) => line.includes(pod)) && !line.includes("for stage in")),
  ).toEqual([`STATIC_PODS="${STATIC_PODS.join(" ")}"`]);
});
