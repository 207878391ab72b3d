import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { succeeded } from "../test/support/run.js";
import { plainKubeadm } from "./baseline.js";
import { compare, PLANES, report, timed, WORKERS } from "./measure.js";

export async function benchCreate(rounds, payload) {
  const peaks = [];
  const create = async (lab) => {
    const env = {
      NODE_OPTIONS: `--require "${fileURLToPath(new URL("peak-memory.cjs", import.meta.url))}"`,
      PEAK_MEMORY_FILE: join(lab.folder, "peak"),
    };
    const file = await lab.file("bench", { groups: lab.groups(PLANES, WORKERS) });
    succeeded(await lab.start(["apply", "--yes", "-f", file], { env }).done);
    peaks.push((Number(await readFile(env.PEAK_MEMORY_FILE, "utf8")) * 1024) / 1e6);
    await lab.connect("bench");
  };
  await compare(
    "create 3 + 2",
    rounds,
    0.8,
    (lab) => timed("garboard", lab, () => create(lab)),
    (lab) => timed("plain kubeadm", lab, () => plainKubeadm(lab, PLANES, WORKERS, payload)),
  );
  const peak = Math.max(...peaks);
  report(`peak memory of the CLI: ${peak.toFixed(0)} MB`, peak < 250, "under 250");
}
