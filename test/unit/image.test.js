import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openImage, verifyImage } from "../../src/image/image.ts";
import { writeArchive } from "../../src/image/transfer.ts";
import { LayoutWriter } from "../../src/image/writer.ts";
import { scratch, write } from "../support/files.js";

const PROGRAM = randomBytes(20_000);

async function build(name = "kubelet", more = {}) {
  const folder = scratch();
  const entries = [{ name: "usr/local/bin/kubelet", content: PROGRAM, mode: 0o755 }];
  const config = { architecture: "amd64", os: "linux", kubernetes: "1.34.3", components: [], kubeadm: {} };
  const layers = [
    { name, entries, ...more },
    { name: "etcd-image", entries, controlPlaneOnly: true, container: { reference: "registry.test/etcd:1" } },
  ];
  const root = await new LayoutWriter(folder).image([{ config, layers }]);
  const archive = join(folder, "image.tar");
  await writeArchive(await openImage(folder, root), archive, new AbortController().signal);
  return archive;
}

test("the same content gives the same archive, which reads alike packed and unpacked", async () => {
  const archive = await build();
  expect(readFileSync(archive).equals(readFileSync(await build()))).toBe(true);
  const layout = scratch();
  execFileSync("tar", ["-xf", archive, "-C", layout]);
  for (const image of [await openImage(archive), await openImage(layout)]) {
    await verifyImage(image);
    expect(image.variants[0].layers).toMatchObject([
      { name: "kubelet", compression: "gzip", controlPlaneOnly: false },
      { name: "etcd-image", controlPlaneOnly: true, container: { reference: "registry.test/etcd:1" } },
    ]);
  }
});

test("skopeo copies it, and the copy is the same image", async () => {
  const archive = await build();
  const copy = join(scratch(), "copy");
  execFileSync("skopeo", ["copy", "--quiet", "--all", "--preserve-digests", `oci-archive:${archive}`, `oci:${copy}`]);
  expect((await openImage(copy)).digest).toBe((await openImage(archive)).digest);
});

test("a cut-off archive, a changed byte and a file of another kind are each named", async () => {
  const [cut, changed] = [await build(), await build()];
  truncateSync(cut, 30_000);
  await expect(openImage(cut)).rejects.toThrow(/is missing or cut off/);

  const bytes = readFileSync(changed);
  bytes[(await openImage(changed)).variants[0].layers[0].content.start + 100] ^= 1;
  writeFileSync(changed, bytes);
  await expect(verifyImage(await openImage(changed))).rejects.toThrow(/does not match its digest/);

  await expect(openImage(write("text ".repeat(500), "image.tar"))).rejects.toThrow(/not an uncompressed tar/);
  await expect(openImage(join(scratch(), "none"))).rejects.toThrow(/does not exist/);
});

test("a layer's name cannot be a path", async () => {
  await expect(build("../../etc")).rejects.toThrow(/no valid name/);
});

test("a compressor that fails leaves no image", async () => {
  await expect(build("kubelet", { zstd: "false" })).rejects.toThrow();
});
