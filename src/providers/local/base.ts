import { rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { bootstrapDebian } from "../../os/debian.ts";
import { asset, ensureFolder, sha256 } from "../../os/files.ts";
import { type OnProgress, type Report, withProgress } from "../../os/progress.ts";

export const INIT = "/usr/sbin/garboard-init";

const PACKAGES = ["systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "iproute2", "procps", "ca-certificates"];

/** Units that would act on the real machine, or wait for hardware. */
const MASKED = [
  ...["getty.target", "console-getty.service", "systemd-modules-load.service", "systemd-binfmt.service"],
  ...["proc-sys-fs-binfmt_misc.automount", "dev-hugepages.mount", "apt-daily.timer", "apt-daily-upgrade.timer"],
  ...["config", "debug", "tracing"].map((name) => `sys-kernel-${name}.mount`),
];

export interface BaseSystem {
  suite: string;
  extraPackages: string[];
}

export const DEFAULT_BASE: BaseSystem = { suite: "trixie", extraPackages: [] };

/** The folder with the read-only system that local machines share, built on first use. */
export async function ensureBase(
  cache: string,
  base: BaseSystem,
  signal?: AbortSignal,
  report?: Report,
): Promise<string> {
  const packages = [...PACKAGES, ...base.extraPackages];
  const init = asset("local/init.sh");
  const path = join(cache, "systems", `${base.suite}-${sha256(JSON.stringify([packages, MASKED, init])).slice(0, 12)}`);
  await ensureFolder(path, async (root) => {
    await bootstrapDebian({ suite: base.suite, variant: "minbase", packages, report }, root, signal);
    const keys = ["rsa", "ecdsa", "ed25519"].flatMap((type) => [`${type}_key`, `${type}_key.pub`]);
    const personal = ["packages", "etc/machine-id", "var/lib/dbus/machine-id", "etc/resolv.conf"];
    for (const name of [...personal, ...keys.map((key) => `etc/ssh/ssh_host_${key}`)]) {
      await rm(join(root, name), { force: true });
    }
    for (const unit of MASKED) await symlink("/dev/null", join(root, "etc/systemd/system", unit));
    await writeFile(join(root, INIT), init, { mode: 0o755 });
  });
  return path;
}

/** Reports the build as a task of its own, for a caller that has no step to show it in. */
export async function ensureDefaultBase(
  cache: string,
  signal: AbortSignal,
  onProgress: OnProgress | undefined,
): Promise<void> {
  await withProgress(onProgress, "the machines' system", (report) => ensureBase(cache, DEFAULT_BASE, signal, report));
}
