import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { attempt, type Command } from "../os/process.ts";

// How reconcilers read and change the host. Nothing here decides anything.

/** A network interface, as `ip -json address` prints it. */
export interface Link {
  ifname: string;
  mtu: number;
  flags: string[];
  /** Its MAC address. */
  address?: string;
  /** The bridge that it is a port of. */
  master?: string;
  /** The namespace that has its other end. */
  link_netnsid?: number;
  addr_info: { local?: string; prefixlen?: number; scope?: string }[];
}

/** As `ip -json route` prints it. */
export interface Route {
  dst: string;
  gateway?: string;
  dev?: string;
}

/** The image's own, since the host's may be too old. */
export function program(name: string): string {
  const own = `/opt/garboard/bin/${name}`;
  return existsSync(own) ? own : name;
}

export async function run(command: Command, input = ""): Promise<string> {
  const { status, stdout, stderr } = await attempt(command, { input });
  if (status !== 0) throw new Error(`${command.join(" ")}: ${stderr.trim().replaceAll("\n", "; ")}`);
  return stdout;
}

export async function show<T>(tool: "ip" | "bridge", ...words: string[]): Promise<T[]> {
  return JSON.parse((await run([tool, "-json", ...words])) || "[]") as T[];
}

/** One process runs all the commands, and goes on after one that fails. */
export async function batch(tool: "ip" | "bridge", commands: string[]): Promise<void> {
  if (commands.length > 0) await run([tool, "-force", "-batch", "-"], `${commands.join("\n")}\n`);
}

/** Passes on a line for each change to the kernel's links, addresses and routes, until `ip` ends. */
export async function monitor(onEvent: (line: string) => void, signal: AbortSignal): Promise<void> {
  const args = ["-oneline", "monitor", "link", "address", "route"];
  const child = spawn("ip", args, { signal, stdio: ["ignore", "pipe", "inherit"] });
  createInterface(child.stdout).on("line", onEvent);
  await once(child, "close");
}

export function linkWith(address: string, links: Link[]): Link {
  const link = links.find(({ addr_info }) => addr_info.some(({ local }) => local === address));
  if (!link) throw new Error(`no interface has the address ${address}`);
  return link;
}

/** Leaves a file with this content untouched, and replaces any other in one step, also across a power cut. */
export async function ensureFile(path: string, content: string): Promise<void> {
  if ((await readFile(path, "utf8").catch(() => undefined)) === content) return;
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.new`, content, { flush: true });
  await rename(`${path}.new`, path);
}
