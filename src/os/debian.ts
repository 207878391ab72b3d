import { rm } from "node:fs/promises";
import { GarboardError, type Problem } from "../errors.ts";
import { exec } from "./process.ts";
import type { Report } from "./progress.ts";

export interface DebianRoot {
  suite: string;
  /** `extract` only unpacks the packages; `minbase` installs a system that can boot. */
  variant: "extract" | "minbase";
  /** Default: this machine's. */
  architecture?: string;
  packages: readonly string[];
  onWarning?: ((problem: Problem) => void) | undefined;
  /** Hears of each phase that mmdebstrap begins. */
  report?: Report | undefined;
}

/** Gives apt the security archive, with the keyring that mmdebstrap has chosen for the mirror. */
const ADD_SECURITY_ARCHIVE = `options=$(grep -hos '\\[[^ ]*signed-by=[^]]*]' "$1/etc/apt/sources.list" | head -n 1)
  printf 'deb %s %s main\\n' "$options" "$SECURITY_ARCHIVE" >"$1/etc/apt/sources.list.d/security.list"`;

/** Fills `folder` through apt. Its `packages` file lists the downloaded .deb files, as sha256sum does. */
export async function bootstrapDebian(root: DebianRoot, folder: string, signal?: AbortSignal): Promise<void> {
  const { GARBOARD_DEBIAN_MIRROR: mirror, GARBOARD_DEBIAN_SECURITY_MIRROR: security } = process.env;
  // mmdebstrap adds the security archive only when it is given no mirror.
  if (security) return mmdebstrap(root, folder, { mirror: mirror || "http://deb.debian.org/debian", security }, signal);
  if (!mirror || !/^\S+:\/\/\S+$/.test(mirror)) return mmdebstrap(root, folder, { mirror }, signal);
  try {
    // Debian's own mirrors, and most others, have it beside the main archive.
    await mmdebstrap(root, folder, { mirror, security: `${mirror.replace(/\/+$/, "")}-security` }, signal);
  } catch (error) {
    if (!(error instanceof GarboardError) || !error.log?.includes(`${root.suite}-security`)) throw error;
    await rm(folder, { recursive: true, force: true });
    await mmdebstrap(root, folder, { mirror }, signal);
    root.onWarning?.({
      message:
        "there is no security archive beside GARBOARD_DEBIAN_MIRROR, so Debian's packages lack their latest fixes",
      hint: "name one in GARBOARD_DEBIAN_SECURITY_MIRROR, and build again with --refresh.",
    });
  }
}

async function mmdebstrap(
  root: DebianRoot,
  folder: string,
  { mirror, security }: { mirror: string | undefined; security?: string },
  signal: AbortSignal | undefined,
): Promise<void> {
  await exec(
    [
      // Installing mounts /dev and /proc in the folder, where nothing that cleans up after a failure may find them.
      ...(root.variant === "minbase" ? (["unshare", "--mount", "mmdebstrap"] as const) : (["mmdebstrap"] as const)),
      `--mode=${process.getuid?.() === 0 ? "root" : "chrootless"}`,
      `--variant=${root.variant}`,
      `--include=${root.packages.join(",")}`,
      ...(root.architecture ? [`--architectures=${root.architecture}`] : []),
      ...(security ? [`--setup-hook=${ADD_SECURITY_ARCHIVE}`] : []),
      '--extract-hook=(cd "$1/var/cache/apt/archives" && sha256sum -- *.deb) >"$1/packages"',
      root.suite,
      folder,
      ...(mirror ? [mirror] : []),
    ],
    {
      signal,
      endsChildren: true,
      env: { ...process.env, SECURITY_ARCHIVE: security && `${security} ${root.suite}-security` },
      onStderr(text) {
        for (const [, phase = ""] of text.matchAll(/^I: ([a-z -]+)\.\.\.$/gm)) root.report?.(phase);
      },
    },
  );
}
