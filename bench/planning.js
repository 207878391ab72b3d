import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { planCluster } from "../dist/cluster/plan/cluster.js";
import { loadCluster } from "../dist/cluster-file/load.js";
import { runSteps } from "../dist/engine/run.js";
import { parseFacts } from "../dist/host/facts.js";
import { openImage } from "../dist/image/image.js";
import { listedMembers } from "../dist/machines/plan.js";
import { createKeys } from "../dist/pki/keys.js";
import { newRecord } from "../dist/state/state.js";
import { imageFile, PREVIOUS_KUBERNETES } from "../test/support/setup.js";
import { describeCost, measure } from "./cpu.js";
import { medianCost, report } from "./measure.js";

const SIZES = [500, 5000];
const PLANES = 3;

/** Work that is linear takes a little more for each host once it no longer fits the processor's caches. */
const MOST_GROWTH = (1.25 * SIZES[1]) / SIZES[0];

const addressOf = (i) => `172.16.${Math.floor(i / 250)}.${(i % 250) + 1}`;

/** What facts.sh printed on a bare lab host, with another's name, address and machine id. */
function factsOf(recorded, i) {
  return recorded
    .replace(/^uname \S+/m, `uname h${i}`)
    .replace(/^machine-id .*/m, `machine-id ${i.toString(16).padStart(32, "0")}`)
    .replaceAll("10.77.0.11", addressOf(i));
}

/** The lines that make it a healthy node. It has none of its files, so every node has all to change. */
function asNode(facts, i, { id }) {
  const members = Array.from({ length: PLANES }, (_, n) => {
    return `member ${n + 1}, started, h${n}, https://${addressOf(n)}:2380, https://${addressOf(n)}:2379, false`;
  });
  return [
    facts,
    `owner ${id} many h${i} ${i < PLANES ? "control-plane" : "worker"}`,
    ...["claimed", "joined", "verified"].map((marker) => `marker done/${marker}`),
    ...["containerd", "kubelet", "garboard-proxy"].map((unit) => `active ${unit}`),
    ...["base", "containerd"].map((layer) => `layer ${layer} old`),
    ...(i < PLANES ? ["trace /var/lib/etcd/member/wal", ...members] : []),
  ].join("\n");
}

async function writeCluster(folder, size) {
  const hosts = Array.from({ length: size }, (_, i) => addressOf(i));
  const groups = [
    { name: "control", role: "control-plane", hosts: hosts.slice(0, PLANES) },
    { name: "workers", role: "worker", hosts: hosts.slice(PLANES) },
  ];
  const spec = { image: imageFile(), network: { pods: "10.128.0.0/9" }, groups };
  const path = join(folder, `${size}.yaml`);
  await writeFile(
    path,
    JSON.stringify({ apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "many" }, spec }),
  );
  return path;
}

/** Reads the file and the facts, plans, and lets the engine go through the plan with steps that do nothing. */
async function plan(path, texts, { image, keys, record, api }) {
  const file = await loadCluster(path);
  const time = Number(/^time (\d+)/.exec(texts[0])[1]) * 1000;
  const members = listedMembers(file.cluster).map((member, i) => {
    return { ...member, dialled: member.target.address, direct: true, facts: parseFacts(texts[i], time, time) };
  });
  const rest = { content: { files: new Map() }, later: [], addons: [], seededHosts: [], backupFolder: "/", now: time };
  const intent = {
    ...rest,
    status: {},
    file,
    image,
    keys,
    record: record ?? newRecord(file.cluster, image.kubernetes, ""),
  };
  const { changes, steps } = planCluster(intent, { members, api, others: {} });
  assert.equal(changes.length, texts.length + 1);
  const idle = steps.map((step) => ({ ...step, run: async () => {} }));
  await runSteps(idle, undefined, { signal: new AbortController().signal, emit() {} });
  return steps;
}

/** The record and the API of the cluster that these steps would make. */
async function outcomeOf(steps) {
  let record;
  const update = async (change) => {
    record = JSON.parse(JSON.stringify(change()));
  };
  await steps.find(({ id }) => id === "cluster/record").run({ state: { update } });
  for (const host of record.hosts.slice(0, PLANES)) host.etcdStarted = true;
  const nodeInfo = { kubeletVersion: `v${record.kubernetes}` };
  const status = { conditions: [{ type: "Ready", status: "True" }], nodeInfo };
  const nodes = record.hosts.map(({ name }) => ({ metadata: { name }, spec: {}, status }));
  return { record, api: { nodes, systemObjects: {}, podsOn: {}, joiningTrust: "" } };
}

export async function benchPlanning(rounds, folder) {
  await mkdir(folder);
  const recorded = await readFile(new URL("facts.txt", import.meta.url), "utf8");
  const [older, image] = await Promise.all([openImage(imageFile(PREVIOUS_KUBERNETES)), openImage(imageFile())]);
  const keys = await createKeys();
  const costs = { create: SIZES.map(() => []), upgrade: SIZES.map(() => []) };
  // The first round only warms the compiler up, which would otherwise flatter the ratio.
  for (let round = 0; round <= rounds; round++) {
    for (const [n, size] of SIZES.slice(0, round === 0 ? 1 : undefined).entries()) {
      const path = await writeCluster(folder, size);
      const bare = Array.from({ length: size }, (_, i) => factsOf(recorded, i));
      let steps;
      const create = await measure(async () => {
        steps = await plan(path, bare, { image: older, keys });
      });
      const running = await outcomeOf(steps);
      steps = undefined;
      const nodes = bare.map((facts, i) => asNode(facts, i, running.record));
      const upgrade = await measure(() => plan(path, nodes, { image, keys, ...running }));
      if (round > 0) for (const [name, cost] of Object.entries({ create, upgrade })) costs[name][n].push(cost);
    }
  }
  for (const [name, runs] of Object.entries(costs)) {
    const [few, many] = runs.map(medianCost);
    for (const [n, cost] of [few, many].entries()) console.log(`${name}, ${SIZES[n]} hosts: ${describeCost(cost)}`);
    const [time, cpu] = [many.seconds / few.seconds, many.cpu / few.cpu];
    const growth = `${time.toFixed(1)} times the time, and ${cpu.toFixed(1)} times the CPU`;
    report(`planning to ${name}: ${growth}`, cpu <= MOST_GROWTH, `at most ${MOST_GROWTH} times the CPU`);
  }
}
