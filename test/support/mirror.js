import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { digestOf, wholeFile, withScratch } from "../../dist/os/files.js";
import { run } from "./run.js";

/**
 * Lays out one architecture's releases as their projects publish them, under a folder for each host.
 * `binary` gives the path of a binary by its name.
 */
export async function writeReleases(root, architecture, versions, binary) {
  const { kubernetes, containerd, runc, cni, etcd, helm } = versions;
  const github = (project, version) => `github.com/${project}/releases/download/v${version}`;
  const place = async (path) => {
    await mkdir(dirname(join(root, path)), { recursive: true });
    return join(root, path);
  };
  const hex = async (file) => (await digestOf(await wholeFile(file))).replace("sha256:", "");
  const line = async (file) => `${await hex(file)}  ${basename(file)}\n`;
  const archive = async (path, prefix, names) =>
    withScratch(root, async (scratch) => {
      await mkdir(join(scratch, prefix), { recursive: true });
      for (const name of names) await copyFile(binary(name), join(scratch, prefix, name));
      await writeFile(join(scratch, prefix, "README.md"), "");
      await run(["tar", "-I", "gzip -1", "-cf", await place(path), "-C", scratch, prefix]);
      return join(root, path);
    });

  await writeFile(await place(`dl.k8s.io/release/stable-${kubernetes.replace(/\.\d+$/, "")}.txt`), `v${kubernetes}`);
  for (const name of ["kubeadm", "kubelet", "kubectl"]) {
    const file = await place(`dl.k8s.io/release/v${kubernetes}/bin/linux/${architecture}/${name}`);
    await copyFile(binary(name), file);
    await writeFile(`${file}.sha256`, await hex(file));
  }
  const linux = `linux-${architecture}`;
  const plugins = ["bridge", "host-local", "loopback", "portmap", "bandwidth", "tuning"];
  for (const [path, prefix, names, suffix] of [
    [
      `${github("containerd/containerd", containerd)}/containerd-static-${containerd}-${linux}.tar.gz`,
      "bin",
      ["containerd", "containerd-shim-runc-v2", "ctr"],
      ".sha256sum",
    ],
    [`${github("containernetworking/plugins", cni)}/cni-plugins-${linux}-v${cni}.tgz`, ".", plugins, ".sha256"],
    [`get.helm.sh/helm-v${helm}-${linux}.tar.gz`, linux, ["helm"], ".sha256sum"],
  ]) {
    const file = await archive(path, prefix, names);
    await writeFile(file + suffix, await line(file));
  }
  const folder = `etcd-v${etcd}-${linux}`;
  const tarball = await archive(`${github("etcd-io/etcd", etcd)}/${folder}.tar.gz`, folder, [
    "etcd",
    "etcdctl",
    "etcdutl",
  ]);
  await writeFile(join(dirname(tarball), "SHA256SUMS"), await line(tarball), { flag: "a" });
  const file = await place(`${github("opencontainers/runc", runc)}/runc.${architecture}`);
  await copyFile(binary("runc"), file);
  const signed = `-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n${await line(file)}-----BEGIN PGP SIGNATURE-----\n`;
  await writeFile(join(dirname(file), "runc.sha256sum"), signed, { flag: "a" });
}

export function mirrorsAt(url) {
  return Object.fromEntries(
    ["dl.k8s.io", "github.com", "get.helm.sh"].map((host) => [`https://${host}`, `${url}/${host}`]),
  );
}
