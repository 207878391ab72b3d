// What runs inside a twin's network. Arguments: `control` and the path of its settings, or `probe`.
// The prober reads its targets as one line, says when it has begun, and prints the gaps once its input ends.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { messageOf } from "../errors.ts";
import { startController } from "../rehearsal/controller/controller.ts";
import { startProbes } from "../rehearsal/prober.ts";

async function probe(): Promise<void> {
  const input = createInterface({ input: process.stdin });
  const closed = once(input, "close");
  const [line] = (await once(input, "line")) as [string];
  const stop = await startProbes(JSON.parse(line));
  process.stdout.write("begun\n");
  await closed;
  process.stdout.write(`${JSON.stringify(stop())}\n`, () => process.exit());
}

const [verb, file = ""] = process.argv.slice(2);
const log = (line: string): void => void process.stderr.write(`${line}\n`);
(verb === "probe" ? probe() : startController(file, log, new AbortController().signal)).catch((error: unknown) => {
  log(messageOf(error));
  process.exit(1);
});
