import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { expect, vi } from "vitest";
import { makeCertificate } from "./openssl.js";
import { run, start, succeeded } from "./run.js";
import { installMinio } from "./s3.js";

/** An age key file in `folder`, and its public key. */
export async function makeAgeKey(folder, name = "age-key.txt") {
  const secret = await generateIdentity();
  await writeFile(join(folder, name), `${secret}\n`);
  return { identity: join(folder, name), recipient: await identityToRecipient(secret) };
}

/** MinIO at the lab's gateway, under a private CA, with the buckets `backups` and `team`. `env` points at it. */
export async function startLabS3(lab) {
  const folder = join(lab.folder, "minio");
  const certs = join(folder, "certs");
  await mkdir(certs, { recursive: true });
  const { gateway } = lab.network;
  const ca = await makeCertificate(folder, "ca");
  const extensions = [`subjectAltName=IP:${gateway}`, "basicConstraints=CA:FALSE"];
  const { certFile, keyFile } = await makeCertificate(folder, "server", { issuer: ca, extensions });
  await run(["cp", certFile, join(certs, "public.crt")]);
  await run(["cp", keyFile, join(certs, "private.key")]);

  const { program, env: own, credentials } = await installMinio(folder);
  const flags = ["--quiet", "--address", `${gateway}:9000`, "--certs-dir", certs];
  const server = start(lab.network.inside(program, "server", ...flags, join(folder, "data")), { env: own });
  const endpoint = `https://${gateway}:9000`;
  const env = {
    AWS_ACCESS_KEY_ID: credentials.accessKeyId,
    AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
    AWS_REGION: "us-east-1",
    AWS_ENDPOINT_URL: endpoint,
    AWS_CA_BUNDLE: ca.certFile,
    AWS_EC2_METADATA_DISABLED: "true",
  };
  const create = `
    const s3 = new (require("@aws-sdk/client-s3").S3)({ forcePathStyle: true });
    s3.createBucket({ Bucket: "backups" }).then(() => s3.createBucket({ Bucket: "team" }))`;
  const stop = async () => {
    server.child.kill("SIGKILL");
    await server.done;
  };
  const options = { env: { ...env, NODE_EXTRA_CA_CERTS: ca.certFile }, cwd: import.meta.dirname };
  await vi
    .waitFor(() => run(lab.network.inside(process.execPath, "-e", create), options), { timeout: 60_000 })
    .catch(async (error) => {
      await stop();
      throw error;
    });
  return { endpoint, caFile: ca.certFile, credentials, env, stop };
}

export async function listBackups(lab, name, flags = [], env = {}) {
  return JSON.parse(succeeded(await lab.start(["etcd", "list", name, "-o", "json", ...flags], { env }).done)).backups;
}

/** For any cluster with a schedule, some time after an apply. Resolves to its newest backup, as `--from` takes it. */
export async function checkScheduledBackups(lab, name, controlPlane) {
  const onHosts = async () => (await listBackups(lab, name)).filter(({ place }) => place === "host");
  const [newest] = await vi.waitUntil(async () => onHosts().then((all) => all.length > 0 && all), {
    timeout: 60_000,
    interval: 1000,
  });
  const { backups, faults } = JSON.parse((await lab.garboard("status", name, "-o", "json")).stdout);
  expect(faults.filter(({ cause }) => cause === "backup")).toEqual([]);
  expect(Date.parse(backups.newest.taken)).toBeGreaterThanOrEqual(Date.parse(newest.taken));
  const open = "find /var/lib/garboard/backups /etc/kubernetes/bootstrap/backup -type f -perm /077";
  expect(await lab.sh(controlPlane, open)).toBe("");
  return newest.from;
}
