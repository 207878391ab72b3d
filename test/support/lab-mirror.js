import { existsSync } from "node:fs";
import { mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { releaseIn } from "../../dist/image/format.js";
import { openImage } from "../../dist/image/image.js";
import { readSlice } from "../../dist/os/files.js";
import { plainVersion } from "../../dist/spec/versions.js";
import { containerArchive, foreignArchives, pushArchives } from "./images.js";
import { mirrorsAt, writeReleases } from "./mirror.js";
import { NEWER, newerReleases } from "./newer-releases.js";
import { startRegistry, startServer } from "./servers.js";
import { CACHE, HOME, imageFile, KUBERNETES, unpack } from "./setup.js";

// Stands in for all that the upstream source downloads, inside a lab's network. Kubernetes, CoreDNS and Helm are
// conda-forge's builds, and the rest is from newer-releases.js.

const WEB_SERVER = fileURLToPath(new URL("web-server.js", import.meta.url));

/** Gives a home a cache that has no image, and only the Debian packages that a closed network cannot fetch. */
export async function withoutImages(home) {
  await rm(join(home, "cache"), { force: true });
  await mkdir(join(home, "cache"), { recursive: true });
  await symlink(join(CACHE, "packages"), join(home, "cache/packages"));
}

async function publishFiles(folder, { layers }, newer, versions) {
  const unpacked = join(folder, "binaries");
  for (const layer of layers.filter(({ name }) => /^(kubeadm|kubelet|kubectl|helm)$/.test(name)))
    await unpack(layer, unpacked);
  const folders = [
    ...["usr/local/bin", "opt/garboard/bin"].map((one) => join(unpacked, one)),
    ...["usr/lib/cni", "usr/bin"].map((one) => newer.path(one)),
  ];
  const binary = (name) => folders.map((one) => join(one, name)).find(existsSync);
  await writeReleases(join(folder, "web"), "amd64", { ...versions, kubernetes: KUBERNETES }, binary);
}

async function publishImages(folder, { layers }, newer, versions, push) {
  const foreign = await foreignArchives(folder);
  for (const { name, container, content } of layers.filter((layer) => layer.container)) {
    const amd64 = join(folder, `${name}.tar`);
    if (name === "etcd-image") {
      await containerArchive(amd64, await newer.forContainer(["etcd", "etcdctl"].map((one) => `usr/bin/${one}`)));
    } else await writeFile(amd64, await readSlice(content));
    // Like some real releases, this etcd has no tag in kubeadm's form.
    const path = container.reference.replace(/^[^/]*\//, "").replace(/^etcd:.*/, `etcd:v${versions.etcd}`);
    await push({ ...foreign, amd64 }, path);
  }
}

/** Resolves to the `settings` that lead a cluster file or a recipe to it, the folder of its `files`, and `stop`. */
export async function startMirror(lab, tls) {
  const folder = join(lab.folder, "mirror");
  await mkdir(folder);
  const inside = (...command) => lab.network.inside(...command);
  const [stock] = (await openImage(imageFile())).variants;
  const newer = await newerReleases(HOME);
  const versions = { coredns: releaseIn(stock, "coredns"), helm: releaseIn(stock, "kubernetes-helm") };
  for (const [key, name] of Object.entries(NEWER)) versions[key] = plainVersion((await newer.component(name)).version);

  const files = join(folder, "web");
  const web = [WEB_SERVER, files, tls.address, "8443", tls.certFile, tls.keyFile];
  const registry = await startRegistry(folder, { tls, inside, port: 5001 });
  const stopWeb = await startServer(inside(process.execPath, ...web), /listening/);
  const stop = () => Promise.all([registry.stop(), stopWeb()]);
  const push = (archives, path) => pushArchives(archives, `${registry.host}/k8s/${path}`, { tls, inside });
  await Promise.all([
    publishFiles(folder, stock, newer, versions),
    publishImages(folder, stock, newer, versions, push),
  ]).catch((error) => stop().then(() => Promise.reject(error)));

  const settings = {
    versions,
    mirrors: mirrorsAt(`https://${tls.address}:8443`),
    registries: {
      "registry.k8s.io": { mirrors: [`${registry.host}/k8s`] },
      // For the tests' busybox, which only the packages source brings along.
      localhost: { mirrors: [`${registry.host}/k8s`] },
      [registry.host]: { caFile: tls.caFile },
      [`${tls.address}:8443`]: { caFile: tls.caFile },
    },
  };
  return { settings, files, stop };
}
