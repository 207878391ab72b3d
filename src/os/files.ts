import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { mkdir, open, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { hasCode } from "../errors.ts";

/** Resolves to undefined where the file or folder does not exist. */
export async function ifExists<T>(operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}

/** Reads JSON that garboard wrote itself. */
export async function readJson<T>(path: string): Promise<T | undefined> {
  const content = await ifExists(readFile(path, "utf8"));
  return content === undefined ? undefined : (JSON.parse(content) as T);
}

/** Replaces a file whole or not at all, also across a power cut. Only its owner can read it. */
export async function writePrivate(path: string, content: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await writeFileAtomic(path, content, { mode: 0o600 });
  const folder = await open(dirname(path), "r");
  await folder.sync().finally(() => folder.close());
}

export function sha256(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

/** Expands a leading `~`, and resolves the rest against `base`. */
export function resolvePath(base: string, path: string): string {
  return path === "~" || path.startsWith("~/") ? join(homedir(), path.slice(1)) : resolve(base, path);
}

const assets = new Map<string, string>();

/** A file from the package's assets/ folder. */
export function asset(name: string): string {
  const content = assets.get(name) ?? readFileSync(new URL(`../../assets/${name}`, import.meta.url), "utf8");
  assets.set(name, content);
  return content;
}

/** Reads a large file through one buffer, so each chunk must be used up before the next is asked for. */
export async function* readChunks(path: string): AsyncGenerator<Buffer> {
  const file = await open(path, "r");
  const buffer = Buffer.allocUnsafe(512 * 1024);
  try {
    for (;;) {
      const { bytesRead } = await file.read(buffer, 0, buffer.length);
      if (bytesRead === 0) return;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}
