import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { Blobs } from "../../dist/image/blobs.js";
import { containerLayers } from "../../dist/image/containers.js";
import { fetchDebian, OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { DEBIAN } from "../../dist/image/packages.js";
import { readSlice } from "../../dist/os/files.js";
import { withImageStore } from "../../dist/reconcile/image-store.js";
import { scratch } from "../support/files.js";
import { containerArchive, writeTree } from "../support/images.js";
import { run } from "../support/run.js";
import { CACHE } from "../support/setup.js";

// assets/steps/container.sh and Debian's containerd, in a root that has only a read-only view of this machine's binaries.

const STEPS = fileURLToPath(new URL("../../assets/steps", import.meta.url));
const IN_ROOT = `cd "$1"
  mount -o bind,ro /usr usr; mount -t tmpfs bin usr/local/bin; mount -o bind,ro "$2" debian; mount -o bind,ro "$3" steps
  mount -o bind,ro /etc/alternatives etc/alternatives; mount --bind /dev/null dev/null; mount -t proc proc proc
  exec chroot . sh -ec "$4"`;
const WITH_CONTAINERD = `export PATH=/usr/local/bin:/usr/sbin:/usr/bin
  for name in containerd ctr; do
    libraries=$(echo /debian/usr/lib/*-linux-gnu)
    echo "#!/bin/sh
      exec $(echo "$libraries"/ld-linux-*) --library-path $libraries /debian/usr/bin/$name \\"\\$@\\"" >/usr/local/bin/$name
    chmod +x /usr/local/bin/$name
  done
  containerd --config /containerd.toml 2>/log &
  until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || { cat /log >&2; exit 1; }; sleep 0.1; done`;

/** An OCI layout with one manifest for each platform. Each has a /mark with its place in the list. */
async function layoutWith(platforms) {
  const [layout, manifests] = [scratch(), []];
  for (const [i, name] of platforms.entries()) {
    const [architecture, variant] = name.split("/");
    const archive = await containerArchive(
      join(scratch(), "one.tar"),
      [{ name: "mark", content: `${i}` }],
      architecture,
    );
    await run(["tar", "-xf", archive, "-C", layout]);
    const { annotations: _, ...manifest } = JSON.parse(await run(["cat", join(layout, "index.json")])).manifests[0];
    manifests.push({ ...manifest, platform: { os: "linux", architecture, variant } });
  }
  const mediaType = "application/vnd.oci.image.index.v1+json";
  const root = await new Blobs(layout).json(mediaType, { schemaVersion: 2, mediaType, manifests });
  return writeTree(layout, { "index.json": JSON.stringify({ schemaVersion: 2, manifests: [root] }) });
}

test.each([
  [
    "platforms that the host could also run",
    ["386", "arm/v7", "amd64/v3", "amd64", "arm64/v8"],
    { amd64: 3, arm64: 4 },
  ],
  ["its own platform twice, as for gzip and zstd", ["amd64", "arm64", "amd64", "arm64"], { amd64: 0, arm64: 1 }],
])("a host imports and unpacks an image whose index lists %s", async (_, platforms, marks) => {
  const debian = await fetchDebian(DEBIAN, { architecture: OWN_ARCHITECTURE, cache: CACHE });
  const layout = await layoutWith(platforms);
  const root = scratch();
  const digest = await withImageStore({ home: scratch() }, {}, async (imageStore) => {
    const [layer] = await containerLayers(imageStore, "r.test/web:1", [layout], [OWN_ARCHITECTURE]);
    await writeTree(root, { "layer.tar": await readSlice(imageStore.cache.blobs.slice(layer)) });
    return layer.annotations["garboard.container.digest"];
  });
  const config = 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n';
  await writeTree(root, { "var/lib/garboard/owner": "", "dev/null": "", "containerd.toml": config });
  for (const name of [
    "usr",
    "run",
    "tmp",
    "proc",
    "debian",
    "steps",
    "etc/alternatives",
    "var/lib/garboard/containers",
  ])
    mkdirSync(join(root, name), { recursive: true });
  for (const name of ["bin", "sbin", "lib", "lib64"]) symlinkSync(`usr/${name}`, join(root, name));

  const script = `${WITH_CONTAINERD}
    sh -c '. /steps/common.sh; . /steps/container.sh' sh app-web r.test/web:1 ${digest} </layer.tar
    ctr -n k8s.io images list | awk 'NR > 1 { print $1, $3, $NF }'
    cat /var/lib/containerd/*.overlayfs/snapshots/*/fs/mark`;
  const namespaces = ["--mount", "--net", "--pid", "--fork", "--kill-child"];
  expect(await run(["unshare", ...namespaces, "sh", "-ec", IN_ROOT, "sh", root, debian.path(""), STEPS, script])).toBe(
    `r.test/web:1 ${digest} io.cri-containerd.pinned=pinned\n${marks[OWN_ARCHITECTURE]}`,
  );
});
