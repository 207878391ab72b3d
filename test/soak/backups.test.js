import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { checkScheduledBackups, listBackups, makeAgeKey, startLabS3 } from "../support/backups.js";
import { readyNodes, snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { create, gatekeeper, SHOP } from "../support/rehearsal.js";
import { succeeded } from "../support/run.js";
import { BUSYBOX } from "../support/workload.js";

// A cluster that is lost whole, and comes back from MinIO. The tests run in order.

const lab = new Lab();
const TO = "s3://backups/our clusters";
let [s3, key, file, secretFile, blank] = [];

const status = async () => JSON.parse((await lab.garboard("status", "prod", "-o", "json")).stdout);
const word = async () => atob((await lab.get("secret", "kept")).data.word);
const inBucket = async () =>
  (await listBackups(lab, "prod", ["--from", TO], s3.env)).filter((b) => b.place === "bucket");

async function expectWebhookInCharge() {
  expect((await lab.get("validatingwebhookconfiguration", "gate")).webhooks[0].matchConditions).toBeUndefined();
  await lab.kubectl(["run", "admitted", `--image=${BUSYBOX}`, "--dry-run=server"]);
}

beforeAll(async () => {
  await lab.up(["old", "new", "third"]);
  [s3, key, blank] = await Promise.all([startLabS3(lab), makeAgeKey(lab.folder), snapshot(lab, "third")]);
  secretFile = join(lab.folder, "s3-secret");
});
afterAll(async () => {
  await s3?.stop();
  await lab.down();
});

test("apply finds a wrong access key, and the apply that corrects it is not held up", async () => {
  const access = { endpoint: s3.endpoint, caFile: s3.caFile, accessKeyId: s3.credentials.accessKeyId };
  const snapshots = { every: "1m", keep: 2, to: TO, recipients: [key.recipient] };
  const etcd = { snapshots: { ...snapshots, s3: { ...access, secretAccessKey: { file: secretFile } } } };
  file = await lab.file("prod", { etcd, groups: lab.groups(["old"]) });
  await writeFile(secretFile, "not the right secret\n");
  const wrong = await lab.garboard("apply", "-f", file, "--yes");
  expect.soft(wrong.status, wrong.stderr).toBe(2);
  expect.soft(wrong.stdout).toMatch(/old.*do not reach the bucket.*signature/s);
  expect.soft((await status()).verdict).toBe("degraded");

  await writeFile(secretFile, `${s3.credentials.secretAccessKey}\r\n`);
  const { stdout, stderr } = await lab.apply(file);
  expect.soft(stdout + stderr).not.toContain(s3.credentials.secretAccessKey);
  await lab.kubectl(["create", "secret", "generic", "kept", "--from-literal=word=still-here"]);
  // It judges every new pod, even its own and kube-proxy's, and fails closed.
  const [gate, { webhooks, ...configuration }] = await gatekeeper(lab, 1, BUSYBOX);
  await create(lab, SHOP, gate);
  await lab.kubectl(["-n", "shop", "rollout", "status", "deployment/gate"]);
  await create(lab, { ...configuration, webhooks: [{ ...webhooks[0], namespaceSelector: {} }] });
  const since = new Date(Date.now() + 1000).toISOString();
  await checkScheduledBackups(lab, "prod", "old");
  await expect.poll(async () => (await inBucket())[0]?.taken > since, { interval: 3000 }).toBe(true);
  expect.soft(await status()).toMatchObject({ healthy: true, backups: { to: TO, sent: { age: expect.any(Number) } } });
  expect.soft(await lab.sh("old", "pgrep -fc 'snapshots[.]sh$'")).toBe("1\n");
  expect.soft((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
});

test("with every host, the state and the file gone, the cluster comes back from the bucket and one age key", async () => {
  await lab.machines.get("old").destroy();
  await Promise.all([join(lab.home, "state"), file].map((path) => rm(path, { recursive: true })));

  const [{ from }] = await inBucket();
  const garboard = (...args) => lab.start(args, { env: s3.env }).done;
  expect.soft((await garboard("etcd", "draft", "--from", from)).stderr).toContain("are encrypted");
  const draft = succeeded(await garboard("etcd", "draft", "--from", from, "--identity", key.identity));
  await writeFile(file, draft.replace(lab.address("old"), lab.address("new")));
  const flags = ["--from", from, "--identity", key.identity, "--dead", "old", "--yes"];
  succeeded(await lab.garboard("etcd", "restore", "-f", file, ...flags));

  await lab.connect("prod");
  expect(await word()).toBe("still-here");
  expect.soft(await readyNodes(lab)).toEqual(["new"]);
  await expectWebhookInCharge();
  expect.soft((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
  expect.soft(await readdir(join(lab.home, "backups/prod"))).toEqual([]);
});

test("a backup on a host is restored by the name that the list gives it", async () => {
  const from = await checkScheduledBackups(lab, "prod", "new");
  const document = parse(await readFile(file, "utf8"));
  // From here on it has the schedule that every new cluster has.
  await writeFile(file, stringify({ ...document, spec: { ...document.spec, etcd: undefined } }));
  await lab.kubectl(["delete", "secret", "kept"]);
  succeeded(await lab.garboard("etcd", "restore", "-f", file, "--from", from, "--identity", key.identity, "--yes"));
  await lab.connect("prod");
  expect(await word()).toBe("still-here");
  await expectWebhookInCharge();
  await lab.kubectl(["delete", "validatingwebhookconfiguration", "gate"]);
  await expect.poll(async () => (await listBackups(lab, "prod"))[0].encrypted).toBe(false);
  expect
    .soft((await lab.garboard("status", "prod")).stdout)
    .toMatch(/backups: every 6h; the newest is \d+s old; on the/);
});

test("replacing the only control plane keeps its newest backup, and delete leaves none on a host", async () => {
  const [newest] = await listBackups(lab, "prod");
  await lab.apply(await lab.file("prod", { groups: lab.groups(["third"]) }));
  const saved = (await listBackups(lab, "prod")).filter(({ place }) => place === "here");
  expect(saved).toMatchObject([{ taken: newest.taken, bytes: newest.bytes }]);
  expect.soft(succeeded(await lab.garboard("etcd", "draft", "--from", saved[0].from))).toContain("name: prod");
  await checkScheduledBackups(lab, "prod", "third");

  succeeded(await lab.garboard("delete", "prod", "--yes"));
  expect(await snapshot(lab, "third")).toEqual(blank);
});
