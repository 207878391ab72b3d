// Creates three control planes and two workers with garboard and with plain kubeadm, in turn, on fresh hosts.
// Usage: npm run bench [-- ROUNDS]
import { readFile } from "node:fs/promises";
import { cpus } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { withScratch } from "../dist/os/files.js";
import { DEFAULT_BASE } from "../dist/providers/local/base.js";
import { Lab } from "../test/support/lab.js";
import { run, succeeded } from "../test/support/run.js";
import { HOME, KUBERNETES, prepare } from "../test/support/setup.js";
import { checkWorkload } from "../test/support/workload.js";
import { plainKubeadm } from "./baseline.js";
import { makePayload } from "./payload.js";

const TARGET = { ratio: 0.8, megabytes: 250 };
const PLANES = ["cp-1", "cp-2", "cp-3"];
const WORKERS = ["w-1", "w-2"];
const rounds = Number(process.argv[2] ?? 3);
const peaks = [];

async function garboard(lab) {
  const groups = [
    { name: "control", role: "control-plane", hosts: PLANES.map((name) => lab.address(name)) },
    { name: "workers", role: "worker", hosts: WORKERS.map((name) => lab.address(name)) },
  ];
  const env = {
    NODE_OPTIONS: `--require "${fileURLToPath(new URL("peak-memory.cjs", import.meta.url))}"`,
    PEAK_MEMORY_FILE: join(lab.folder, "peak"),
  };
  succeeded(await lab.start(["apply", "--yes", "-f", await lab.file("bench", { groups })], { env }).done);
  peaks.push((Number(await readFile(env.PEAK_MEMORY_FILE, "utf8")) * 1024) / 1e6);
  await lab.connect("bench");
}

function cpuSeconds() {
  return cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys + times.irq, 0) / 1000;
}

/** The clock stops when every node and every system pod is Ready. The cluster must then carry a workload. */
async function measure(name, create) {
  const lab = new Lab();
  try {
    await lab.up([...PLANES, ...WORKERS]);
    await run(["sync"]);
    const [started, cpuBefore] = [performance.now(), cpuSeconds()];
    await create(lab);
    await lab.kubectl(["wait", "nodes", "--all", "--for=condition=Ready", "--timeout=5m"]);
    await lab.kubectl(["-n", "kube-system", "wait", "pods", "--all", "--for=condition=Ready", "--timeout=5m"]);
    const seconds = (performance.now() - started) / 1000;
    console.log(`${name}: ${seconds.toFixed(1)} s, with ${(cpuSeconds() - cpuBefore).toFixed(0)} s of CPU`);
    await checkWorkload(lab.kubectl);
    return seconds;
  } finally {
    await lab.down();
  }
}

function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

await prepare([KUBERNETES], [DEFAULT_BASE]);
const [ours, theirs] = [[], []];
await withScratch(HOME, async (folder) => {
  const payload = await makePayload(folder);
  for (let round = 0; round < rounds; round++) {
    ours.push(await measure("garboard", garboard));
    theirs.push(await measure("plain kubeadm", (lab) => plainKubeadm(lab, PLANES, WORKERS, payload)));
  }
});

const ratio = median(ours) / median(theirs);
const peak = Math.max(...peaks);
console.log(
  `medians of ${rounds}: garboard ${median(ours).toFixed(1)} s, plain kubeadm ${median(theirs).toFixed(1)} s`,
);
console.log(`create 3 + 2: ratio ${ratio.toFixed(2)} (target: at most ${TARGET.ratio})`);
console.log(`peak memory of the CLI: ${peak.toFixed(0)} MB (target: under ${TARGET.megabytes})`);
if (ratio > TARGET.ratio || peak >= TARGET.megabytes) process.exitCode = 1;
