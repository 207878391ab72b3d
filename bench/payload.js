import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { openImage } from "../dist/image/image.js";
import { run } from "../test/support/run.js";
import { imageFile, unpack } from "../test/support/setup.js";

/** Plain kubeadm has no use for these. */
const GARBOARDS_OWN = ["etcd-tools", "keepalived", "registry", "helm", "nodejs", "nftables", "wireguard"];

/**
 * The cluster image's programs in the form that suits plain kubeadm best on a fast link: one uncompressed tar of
 * files, and an uncompressed archive for each container image.
 */
export async function makePayload(folder, version) {
  const [variant] = (await openImage(imageFile(version))).variants;
  const root = join(folder, "root");
  const images = [];
  for (const layer of variant.layers) {
    if (layer.container) images.push({ ...layer, file: await plainArchive(layer, join(folder, layer.name)) });
    else if (!GARBOARDS_OWN.includes(layer.name)) await unpack(layer, root);
  }
  const files = join(folder, "files.tar");
  await run(["tar", "-cf", files, "-C", root, "usr/local/bin", "opt/cni", "opt/garboard/lib"]);
  return { files, images, variant };
}

/** The same, in the form that suits a slow link. */
export async function gzipPayload({ files, images, variant }) {
  for (const file of [files, ...images.map((image) => image.file)]) await run(["gzip", "--keep", file]);
  return { files: `${files}.gz`, images: images.map((image) => ({ ...image, file: `${image.file}.gz` })), variant };
}

async function plainArchive(layer, folder) {
  await unpack(layer, folder);
  const blob = (digest) => join("blobs", digest.replace(":", "/"));
  const manifest = JSON.parse(await readFile(join(folder, blob(layer.container.digest))));
  const name = "layer.tar";
  await run(["zstd", "-dq", join(folder, blob(manifest.layers[0].digest)), "-o", join(folder, name)]);
  const config = blob(manifest.config.digest);
  const listing = [{ Config: config, RepoTags: [layer.container.reference], Layers: [name] }];
  await writeFile(join(folder, "manifest.json"), JSON.stringify(listing));
  await run(["tar", "-cf", `${folder}.tar`, "-C", folder, "manifest.json", config, name]);
  return `${folder}.tar`;
}
