// The program of the unit garboard-watcher, on every node. It has nothing to clean up, so a signal simply ends it.
import { startAgent } from "../agent/agent.ts";
import { readSettings } from "../agent/settings.ts";
import { printable } from "./text.ts";

process.title = "garboard-agent";
const log = (line: string): void => void process.stderr.write(`${printable(line)}\n`);
startAgent(readSettings(process.env), log, new AbortController().signal);
