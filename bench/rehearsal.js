import { readdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { crowd } from "../test/support/crowd.js";
import { run, succeeded } from "../test/support/run.js";
import { imageFile, PREVIOUS_KUBERNETES } from "../test/support/setup.js";
import { median, onFreshHosts, PLANES, report, timed, WORKERS } from "./measure.js";

const describe = (lab, version) =>
  lab.file("bench", { image: imageFile(version), groups: lab.groups(PLANES, WORKERS) });

/** Production has hardware of its own. So once it has been read, its hosts are frozen, and the twin has the cores as the create had. */
async function passed(lab, file) {
  const everyHost = (verb) =>
    Promise.all([...lab.machines.keys()].map((name) => run(["runc", "--root", lab.network.runtimeFolder, verb, name])));
  const { done, until } = lab.start(["rehearse", "-f", file, "-o", "json"]);
  await until(/building a twin/);
  await everyHost("pause");
  await until(/erasing the twin/).finally(() => everyHost("resume"));
  return JSON.parse(succeeded(await done));
}

/** In GB, with shared pages counted once: garboard, its helpers, and every process of the twin's machines. */
async function memoryInUse() {
  let kilobytes = 0;
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    const read = (name) => readFile(`/proc/${pid}/${name}`, "latin1").catch(() => "");
    if (/garboard-twin-|\0rehearse\0|twin\.cjs|\/twins\//.test((await read("cgroup")) + (await read("cmdline"))))
      kilobytes += Number(/^Pss: +(\d+)/m.exec(await read("smaps_rollup"))?.[1] ?? 0);
  }
  return (kilobytes * 1024) / 1e9;
}

async function withPeak(work) {
  let [peak, isOver] = [0, false];
  const done = work.finally(() => {
    isOver = true;
  });
  for (; !isOver; await Promise.race([done, sleep(5000)])) peak = Math.max(peak, await memoryInUse());
  return { ...(await done), peak };
}

async function benchLarge(lab) {
  const stop = await crowd(lab, { nodes: 200 - PLANES.length - WORKERS.length, objects: 20_000 });
  try {
    const { twin, apply, peak } = await withPeak(passed(lab, await describe(lab)));
    const size = `${twin.nodes.length + twin.leftOut.length} Nodes and ${twin.objects} objects`;
    console.log(
      `its twin was ready in ${(twin.ms / 1000).toFixed(0)} s, and upgraded in ${(apply.ms / 1000).toFixed(0)} s`,
    );
    report(
      `rehearsing the upgrade of ${size}: ${peak.toFixed(1)} GB`,
      peak <= 8 && twin.objects >= 20_000,
      "at most 8",
    );
  } finally {
    await stop();
  }
}

/** The last round's cluster then grows, and its upgrade is rehearsed. */
export async function benchRehearsal(rounds) {
  const [creates, twins] = [[], []];
  for (let round = 1; round <= rounds; round++) {
    await onFreshHosts(async (lab) => {
      const file = await describe(lab, PREVIOUS_KUBERNETES);
      creates.push((await timed("create", lab, () => lab.apply(file))).seconds);
      const { twin } = await passed(lab, file);
      twins.push(twin.ms / 1000);
      console.log(`its twin: ${twins.at(-1).toFixed(1)} s`);
      if (round < rounds) return;
      const ratio = median(twins) / median(creates);
      report(`the twin of 3 + 2: ratio ${ratio.toFixed(2)}`, ratio <= 1.5, "at most 1.5");
      await benchLarge(lab);
    });
  }
}
