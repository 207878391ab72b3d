import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { GarboardError, hasCode, messageOf, type Problem } from "../errors.ts";
import { bootstrapDebian } from "../os/debian.ts";
import { ensureFolder, ifExists, sha256 } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { type OnProgress, withProgress } from "../os/progress.ts";

// Debian's packages, unpacked in the cache. Only a build reads them, so renewing them changes no image that exists.

const MAX_AGE = 7 * 24 * 60 * 60_000;

export interface DebianCacheOptions {
  architecture: string;
  cache: string;
  signal: AbortSignal;
  /** Fetch them again whatever their age. */
  refresh?: boolean | undefined;
  onWarning?: ((problem: Problem) => void) | undefined;
  onProgress?: OnProgress | undefined;
}

/** The folder with these packages, at most a week old unless apt cannot be reached. */
export async function unpackedPackages(packages: string[], options: DebianCacheOptions): Promise<string> {
  const { architecture, cache, signal, refresh, onWarning, onProgress } = options;
  const parent = join(cache, "packages");
  const name = `debian-13-${architecture}-${sha256(packages.join()).slice(0, 12)}`;
  // Each fetch gets a folder of its own, because another build may be reading the last one.
  const names = ((await ifExists(readdir(parent))) ?? []).filter((one) => one.startsWith(name));
  const [last, ...older] = names
    .sort()
    .reverse()
    .map((one) => join(parent, one));
  const fetched = last ? (await stat(last)).mtime : new Date(0);
  if (last && !refresh && Date.now() - fetched.getTime() < MAX_AGE) return last;

  const fresh = join(parent, `${name}-${Date.now()}`);
  try {
    await ensureFolder(fresh, (draft) =>
      withProgress(onProgress, `Debian's ${formatList(packages, 1)}`, (report) =>
        bootstrapDebian(
          { suite: "trixie", variant: "extract", architecture, packages, onWarning, report },
          draft,
          signal,
        ),
      ),
    );
  } catch (error) {
    if (!last && error instanceof GarboardError && error.code === "command-failed") {
      throw new GarboardError(error.code, `could not get Debian's packages: ${error.message}`, {
        log: error.log,
        hint: "every source needs some. Name a mirror in GARBOARD_DEBIAN_MIRROR, or an `image` that was built elsewhere.",
      });
    }
    if (!last || !hasCode(error, "command-failed", "missing-tool")) throw error;
    onWarning?.({
      message: `using Debian's packages of ${fetched.toISOString().slice(0, 10)}, since newer ones cannot be had: ${messageOf(error)}`,
      hint: "once apt can be reached, build again with --refresh.",
    });
    return last;
  }
  for (const folder of older) await rm(folder, { recursive: true, force: true });
  return fresh;
}
