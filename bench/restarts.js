import { setTimeout as sleep } from "node:timers/promises";
import { Lab } from "../test/support/lab.js";
import { succeeded } from "../test/support/run.js";
import { checkWorkload } from "../test/support/workload.js";
import { countCpu, measure } from "./cpu.js";
import { apiServerFlag } from "./gaps.js";
import { median, report, settle, timed } from "./measure.js";

/** The seconds from the start of the command until the host is off, and until the command ends. */
async function reboot(lab) {
  let [off, whole] = [];
  await lab.withFirmware(async (boots) => {
    let isOver = false;
    const command = () => lab.garboard("reboot", "bench", "--yes").finally(() => (isOver = true));
    [off, whole] = await Promise.all([
      measure(async () => {
        while (boots.length === 0 && !isOver) await sleep(100);
      }),
      measure(async () => succeeded(await command())),
    ]);
  });
  await settle(lab);
  return { off: off.seconds, whole: whole.seconds };
}

/** A cluster of one host gets a new flag for its API server, and is rebooted. */
export async function benchRestarts(rounds) {
  countCpu();
  const lab = new Lab();
  const apply = async (...documents) =>
    lab.apply(await lab.file("bench", { groups: lab.groups(["cp"]) }, ...documents));
  const [changes, reboots] = [[], []];
  try {
    await lab.up(["cp"]);
    await apply();
    await settle(lab);
    for (let round = 1; round <= rounds; round++) {
      changes.push((await timed("a new flag", lab, () => apply(apiServerFlag(`${round + 1}h`)))).seconds);
      reboots.push(await reboot(lab));
    }
    await checkWorkload(lab.kubectl);
  } finally {
    await lab.down();
  }
  const [change, off, whole] = [changes, reboots.map(({ off }) => off), reboots.map(({ whole }) => whole)].map(median);
  report(`a change on a single control plane: ${change.toFixed(1)} s`, change < 20, "under 20 s");
  report(
    `a reboot of it: off after ${off.toFixed(1)} s, and back after ${whole.toFixed(1)} s`,
    off < 15,
    "off in under 15 s",
  );
}
