import { stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { run, succeeded } from "../test/support/run.js";
import { imageFile } from "../test/support/setup.js";
import { plainJoin, plainKubeadm } from "./baseline.js";
import { compare, compareEach, median, PLANES, report, timed, WORKERS } from "./measure.js";
import { withPeakMemory } from "./peak.js";

/** Returns the cluster file, and the CLI's peak memory. */
export async function create(lab) {
  const file = await lab.file("bench", { groups: lab.groups(PLANES, WORKERS) });
  const result = await withPeakMemory(lab, ["apply", "--yes", "-f", file]);
  succeeded(result);
  await lab.connect("bench");
  return { file, peak: result.peak };
}

const ADDED = "w-3";

/** Boots one more host, while the new cluster calms down. */
async function addHost(lab) {
  await Promise.all([lab.install(ADDED), sleep(10_000)]);
}

async function timeGarboardJoin(lab) {
  await addHost(lab);
  const file = await lab.file("bench", { groups: lab.groups(PLANES, [...WORKERS, ADDED]) });
  return timed("garboard adds a worker", lab, async () => succeeded(await lab.garboard("apply", "--yes", "-f", file)));
}

async function timePlainJoin(lab, payload) {
  await addHost(lab);
  return timed("plain kubeadm adds a worker", lab, () => plainJoin(lab, PLANES[0], ADDED, payload));
}

/** Each side adds a worker to the cluster that it has made. */
export async function benchCreate(rounds, payload) {
  const peaks = [];
  await compareEach(
    { "create 3 + 2": 0.5, "add a worker": 0.6 },
    rounds,
    async (lab) => [
      await timed("garboard", lab, async () => peaks.push((await create(lab)).peak)),
      await timeGarboardJoin(lab),
    ],
    async (lab) => [
      await timed("plain kubeadm", lab, () => plainKubeadm(lab, PLANES, WORKERS, payload)),
      await timePlainJoin(lab, payload),
    ],
  );
  const peak = Math.max(...peaks);
  report(`peak memory of the CLI: ${peak.toFixed(0)} MB`, peak < 250, "under 250");
}

/** Only what the operator sends leaves through the bridge's own device, so the hosts keep their speed. */
const SLOW_LINK = ["tc", "qdisc", "add", "dev", "bridge0", "root", "tbf"].concat(
  ...Object.entries({ rate: "100mbit", burst: "256kb", latency: "50ms" }),
);

export async function benchLink(rounds, payload) {
  const sent = { garboard: [], "plain kubeadm": [] };
  const side = (name, work) => async (lab) => {
    await run(lab.network.inside(...SLOW_LINK));
    const cost = await timed(name, lab, () => work(lab));
    sent[name].push((await lab.bytesSent()) / 1e6);
    console.log(`${name}: the operator sent ${sent[name].at(-1).toFixed(0)} MB`);
    return cost;
  };
  await compare(
    "create 3 + 2 at 100 Mbit/s",
    rounds,
    0.43,
    side("garboard", create),
    side("plain kubeadm", (lab) => plainKubeadm(lab, PLANES, WORKERS, payload)),
  );
  const copies = median(sent.garboard) / ((await stat(imageFile())).size / 1e6);
  report(`garboard sent ${copies.toFixed(2)} times the image's size`, copies <= 1.2, "at most 1.2");
}
