import { join } from "node:path";
import { DebianTree } from "../../dist/image/debian-tree.js";
import { ensureFolder } from "../../dist/os/files.js";
import { run } from "./run.js";

// Debian's testing suite has containerd 2, runc 1.3, CNI 1.9 and a late etcd 3.5, which stand in for the projects' own builds.

/** By their names in `versions`. */
export const NEWER = {
  containerd: "containerd",
  runc: "runc",
  cni: "containernetworking-plugins",
  etcd: "etcd-server",
};

const AMD64 = { architecture: "amd64", triplet: "x86_64-linux-gnu", loader: "/lib64/ld-linux-x86-64.so.2" };

/** Unpacks them into `home`, once. */
export async function newerReleases(home) {
  const folder = join(home, "debian-forky");
  await ensureFolder(folder, (draft) =>
    run([
      "mmdebstrap",
      "--variant=extract",
      `--include=${[...Object.values(NEWER), "etcd-client"]}`,
      // This suite's index expires within days, sooner than a caching mirror may renew it. Signatures are still checked.
      '--aptopt=Acquire::Check-Valid-Until "false"',
      '--aptopt=Acquire::Check-Date "false"',
      '--extract-hook=(cd "$1/var/cache/apt/archives" && sha256sum -- *.deb) >"$1/packages"',
      "forky",
      draft,
      process.env.GARBOARD_DEBIAN_MIRROR || "http://deb.debian.org/debian",
    ]),
  );
  return new DebianTree(folder, folder, AMD64);
}
