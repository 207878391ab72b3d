import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { attempt } from "../os/process.ts";
import { program, run } from "./host.ts";

// How reconcilers keep their nftables tables. assets/steps/clear-network.sh names each, for the reset.
//
// Declare sets and maps with `typeof`, never with `type`, and give every map a name. This nft stores the others in a form
// that crashes older ones, such as kube-proxy's and the host's: https://github.com/kubernetes/kubernetes/issues/136786

/** Runs the commands as one transaction. */
export async function nft(commands: string): Promise<void> {
  await run([program("nft"), "--file", "-"], commands);
}

/** In one transaction, so that every packet meets the old rules or the new. `body` is what stands between the braces. */
export function replaceTable(name: string, body: string): Promise<void> {
  return nft(`add table inet ${name}\ndelete table inet ${name}\ntable inet ${name} {\n${body}\n}\n`);
}

/** Its chains and rules with their handles, and without the sets' elements. Undefined if there is no such table. */
export async function listTable(name: string): Promise<string | undefined> {
  const { status, stdout } = await attempt([program("nft"), "-a", "-s", "-t", "list", "table", "inet", name]);
  return status === 0 ? stdout : undefined;
}

const written = new Map<string, { body: string; listing: string }>();

/** Replaces the table, unless this process has written that body, and its chains and rules have not changed since. */
export async function ensureTable(name: string, body: string): Promise<void> {
  const last = written.get(name);
  if (last?.body === body && last.listing === (await listTable(name))) return;
  written.delete(name);
  await replaceTable(name, body);
  const listing = await listTable(name);
  if (listing) written.set(name, { body, listing });
}

/** For `wakesOn`: the table was deleted or replaced, also by its own reconciler, or events were lost. */
export function tableEvent(name: string): string {
  return `^delete table inet ${name}$|^# ERROR`;
}

/** Passes on a line for each table that is added or deleted, as by `nft flush ruleset`, until `nft` ends. */
export async function monitorTables(onEvent: (line: string) => void, signal: AbortSignal): Promise<void> {
  const args = ["monitor", "tables"];
  const child = spawn(program("nft"), args, { signal, stdio: ["ignore", "pipe", "pipe"] });
  // It warns of every set whose elements it fails to follow, although it was asked only for tables.
  createInterface(child.stderr).on("line", (line) => line.startsWith("W: ") || process.stderr.write(`${line}\n`));
  createInterface(child.stdout).on("line", onEvent);
  await once(child, "close");
}
