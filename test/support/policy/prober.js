import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { PORTS } from "./draw.js";

const SOURCE = readFileSync(new URL("prober-main.cjs", import.meta.url), "utf8");

/** `node` is a command line that runs Node.js in the namespace. One request at a time. */
export async function startProber([program, ...args]) {
  const child = spawn(program, [...args, "-e", SOURCE, ...PORTS.map(String)], { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  child.stdin.on("error", () => {});
  const ask = async (request) => {
    child.stdin.write(`${JSON.stringify(request)}\n`);
    const { value, done } = await lines.next();
    if (done) throw new Error(`a prober has ended: ${args.join(" ")}`);
    return JSON.parse(value);
  };
  await ask([]);
  return {
    attempt: ask,
    heard: () => ask(null),
    reaches: async (address, more) =>
      (await ask([{ id: randomUUID(), protocol: "TCP", address, port: PORTS[0], ...more }]))[0],
    stop: () => child.stdin.end(),
  };
}
