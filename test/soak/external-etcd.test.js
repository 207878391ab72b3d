import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { openImage } from "../../dist/image/image.js";
import { Lab } from "../support/lab.js";
import { makeCertificate } from "../support/openssl.js";
import { run, succeeded } from "../support/run.js";
import { imageFile, unpack } from "../support/setup.js";

const lab = new Lab();
let file;

const etcdctl = (...args) =>
  lab.sh(
    "db",
    'cd /root; etcdctl --cacert etcd-ca.crt --cert client.crt --key client.key --endpoints "$@"',
    `https://${lab.address("db")}:2379`,
    ...args,
  );

beforeAll(async () => {
  await lab.up(["db", "cp"]);
  const disk = join(lab.machines.get("db").folder, "upper");
  await lab.powerOff("db");
  for (const layer of (await openImage(imageFile())).variants[0].layers) {
    if (["base", "etcd-tools"].includes(layer.name)) await unpack(layer, disk);
  }
  const folder = join(disk, "root");
  const issuer = await makeCertificate(folder, "etcd-ca");
  const extensions = ["basicConstraints=CA:FALSE", `subjectAltName=IP:${lab.address("db")}`];
  await makeCertificate(folder, "server", { issuer, extensions });
  const client = await makeCertificate(folder, "client", { issuer, extensions });
  await lab.powerOn("db");
  const url = `https://${lab.address("db")}:2379`;
  const tls = "--client-cert-auth --trusted-ca-file etcd-ca.crt --cert-file server.crt --key-file server.key";
  await lab.sh(
    "db",
    `systemd-run --working-directory /root /opt/garboard/bin/etcd ${tls} --listen-client-urls $1 --advertise-client-urls $1`,
    url,
  );
  file = await lab.file("apart", {
    groups: lab.groups(["cp"]),
    etcd: { external: { endpoints: [url], caFile: issuer.certFile, ...client } },
  });
});
afterAll(() => lab.down());

test("a cluster keeps its data in an external etcd, runs none of its own, and can be backed up", async () => {
  await lab.apply(file);
  expect(await etcdctl("get", "/registry/minions/", "--prefix", "--keys-only")).toContain("/registry/minions/cp");
  expect(await lab.sh("cp", "ls /etc/kubernetes/manifests /etc/kubernetes/pki/*/")).not.toMatch(/etcd\.yaml|peer/);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("apart: no changes\n");
  expect(succeeded(await lab.garboard("status", "apart"))).toContain("apart: healthy");
  const out = join(lab.folder, "backup.tar");
  succeeded(await lab.garboard("etcd", "backup", "apart", "--out", out));
  expect(await run(["tar", "-tf", out])).toBe("backup.json\nkeys.json\nencryption.yaml\ncluster.yaml\nsnapshot.db\n");
  expect(await readFile(out, "latin1")).toContain("/registry/minions/cp");
});

test("a new cluster never starts on another's data", async () => {
  succeeded(await lab.garboard("delete", "apart", "--yes"));
  expect((await lab.garboard("apply", "-f", file, "--yes")).stderr).toContain(
    "the external etcd holds another cluster's data",
  );
  expect(await lab.sh("cp", "pgrep -l kube-apiserver || true")).toBe("");
});
