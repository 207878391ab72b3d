import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import { Blobs } from "../../dist/image/blobs.js";
import { openImage } from "../../dist/image/image.js";
import { writeArchive } from "../../dist/image/transfer.js";
import { LayoutWriter } from "../../dist/image/writer.js";
import { withScratch } from "../../dist/os/files.js";
import { run } from "./run.js";

/** Writes files into a folder. What is not text is written as YAML, and a list as several documents. */
export async function writeTree(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    const isText = typeof content === "string" || Buffer.isBuffer(content);
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(
      join(folder, name),
      isText
        ? content
        : [content]
            .flat()
            .map((one) => stringify(one))
            .join("---\n"),
    );
  }
  return folder;
}

export function recipe(name, spec) {
  return { apiVersion: "garboard/v1", kind: "Image", metadata: { name }, spec };
}

/** Writes a container image as an OCI archive. */
export function containerArchive(out, entries, architecture = "amd64") {
  return withScratch(dirname(out), async (scratch) => {
    const layers = [{ name: "image", entries, container: { reference: "localhost/unnamed:1" } }];
    const [{ digest }] = await new LayoutWriter(scratch).layers({ config: { architecture }, layers });
    await copyFile(join(scratch, "blobs", digest.replace(":", "/")), out);
    return out;
  });
}

/** Writes a cluster image that no host could run, with one layer of these entries. */
export function smallClusterImage(out, entries, architectures = ["amd64"]) {
  return withScratch(dirname(out), async (scratch) => {
    const variants = architectures.map((architecture) => ({
      config: { architecture, os: "linux", kubernetes: "1.34.3", components: [], kubeadm: {} },
      layers: [{ name: "kubelet", entries }],
    }));
    const root = await new LayoutWriter(scratch).image(variants);
    await writeArchive(await openImage(scratch, root), out, new AbortController().signal);
    return out;
  });
}

/** Archives that only say what they stand for, for the other platforms that a public image's index lists. */
export async function foreignArchives(folder) {
  const archives = {};
  for (const platform of ["386", "arm/v7", "arm64"]) {
    const [name] = platform.split("/");
    archives[platform] = await containerArchive(join(folder, `${name}.tar`), [{ name, content: "" }], name);
  }
  return archives;
}

/** Pushes OCI archives, by `ARCHITECTURE[/VARIANT]`, as one image. Resolves to the digest of its index. */
export async function pushArchives(archives, name, { tls, login, inside = (...command) => command }) {
  return withScratch(dirname(tls.certs), async (layout) => {
    const manifests = [];
    for (const [platform, archive] of Object.entries(archives)) {
      const [architecture, variant] = platform.split("/");
      await run(["tar", "-xf", archive, "-C", layout]);
      const { annotations: _, ...manifest } = JSON.parse(await run(["cat", join(layout, "index.json")])).manifests[0];
      manifests.push({ ...manifest, platform: { os: "linux", architecture, variant } });
    }
    const mediaType = "application/vnd.oci.image.index.v1+json";
    const root = await new Blobs(layout).json(mediaType, { schemaVersion: 2, mediaType, manifests });
    await writeFile(join(layout, "index.json"), JSON.stringify({ schemaVersion: 2, manifests: [root] }));
    const flags = [
      "--dest-cert-dir",
      tls.certs,
      ...(login ? ["--dest-creds", `${login.username}:${login.password}`] : []),
    ];
    await run(
      inside("skopeo", "copy", "-q", "--all", "--preserve-digests", ...flags, `oci:${layout}`, `docker://${name}`),
    );
    return root.digest;
  });
}

/** Makes a .deb that installs /usr/share/NAME/version. */
export async function makeDeb(folder, name, version, more = "") {
  const control = `Package: ${name}\nVersion: ${version}\nArchitecture: all\nMaintainer: none\nDescription: a test\n${more}`;
  const root = await writeTree(join(folder, `${name}-root`), {
    "DEBIAN/control": control,
    [`usr/share/${name}/version`]: version,
  });
  const out = join(folder, `${name}_${version}_all.deb`);
  await run(["dpkg-deb", "--root-owner-group", "--build", root, out]);
  return out;
}
