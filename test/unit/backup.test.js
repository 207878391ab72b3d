import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { expect, test } from "vitest";
import { describeBackup, encryptKeys, keysForBackup, openBackup, writeBackup } from "../../src/backup/archive.ts";
import { guardBackup } from "../../src/cluster/checks/restore.ts";
import { snapshotBytes } from "../model/host.js";
import { scratch, write } from "../support/files.js";
import { fileOf, keys, refusals, runningCluster } from "../support/world.js";

async function backupOf(record, changes) {
  const about = describeBackup(record, record.id, "1.33.4", record.hosts.slice(0, 3));
  const content = { about, keys: keysForBackup(keys), snapshotFile: write(snapshotBytes(), "db"), ...changes };
  return (await writeBackup(content, scratch(), join(scratch(), "backup.tar"))).path;
}

test("a backup is private, and gives its keys back", async () => {
  const path = await backupOf((await runningCluster()).record);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  expect(await (await openBackup(path)).keys()).toEqual(keys);
});

test("a backup has the cluster's defaults, and that of an older cluster has none", async () => {
  const { record } = await runningCluster();
  const statusIn = async (status) => (await openBackup(await backupOf({ ...record, status }))).about.status;
  expect(await statusIn({ defaults: 1, apiNames: ["a.test"] })).toEqual({ defaults: 1 });
  expect(await statusIn({})).toBeUndefined();
});

test("encrypted keys open with their identity alone", async () => {
  const [own, other] = [await generateIdentity(), await generateIdentity()];
  const sealed = await encryptKeys(keysForBackup(keys), [await identityToRecipient(own)]);
  const path = await backupOf((await runningCluster()).record, { keys: sealed });
  expect(readFileSync(path, "latin1")).not.toMatch(/PRIVATE KEY/);
  const backup = await openBackup(path);
  expect(await backup.keys(write(`\uFEFF# created: today\r\n${own}\r\n`, "key.txt"))).toEqual(keys);
  expect(await refusals(backup.keys())).toEqual([expect.stringMatching(/are encrypted/)]);
  expect(await refusals(backup.keys(write(other, "key.txt")))).toEqual([expect.stringMatching(/does not open/)]);
  expect(await refusals(encryptKeys("", [own]))).toEqual(["a recipient is not an age public key"]);
});

test.each([
  ["cut short", (bytes) => bytes.subarray(0, bytes.length - 1700)],
  ["with one byte changed", (bytes) => bytes.fill(1, bytes.length - 1700, bytes.length - 1699)],
  ["compressed", gzipSync],
  ["empty", () => ""],
])("a backup that is %s is refused", async (_, spoil) => {
  const path = write(spoil(readFileSync(await backupOf((await runningCluster()).record))), "bad.tar");
  expect(await refusals(openBackup(path))).toEqual([expect.stringMatching(/bad.tar is not a usable backup/)]);
});

test("a backup of a later format asks for a later release", async () => {
  expect(await refusals(backupOf((await runningCluster()).record, { about: '{"format": 2}' }))).toEqual([
    expect.stringMatching(/has format 2/),
  ]);
});

test("a backup must fit the cluster, its ranges and its version, and old control planes must be accounted for", async () => {
  const { record } = await runningCluster();
  const [backup, bare] = [
    await openBackup(await backupOf(record)),
    await openBackup(write(snapshotBytes(), "bare.db")),
  ];
  const file = await fileOf([1, 2, 3]);
  const said = (...args) =>
    guardBackup(...args)
      .map(({ message }) => message)
      .join("; ");
  expect(said(file, record, backup, "1.33.4", [])).toBe("");
  expect(said(file, undefined, backup, "1.34.3", [])).toBe("");
  expect(said(file, record, bare, "1.33.4", [])).toBe("");
  expect(said(file, undefined, bare, "1.33.4", [])).toMatch(/useless without the cluster's keys/);
  expect(said(file, { ...record, id: "other" }, backup, "1.33.4", [])).toMatch(/of another cluster/);
  for (const version of ["1.32.0", "1.35.0"])
    expect(said(file, record, backup, version, [])).toMatch(/from Kubernetes 1.33.4/);
  expect(said(await fileOf([1], [], { network: { pods: "10.1.0.0/16" } }), record, backup, "1.33.4", [])).toMatch(
    /network.pods/,
  );
  expect(said(await fileOf([1, 8, 9]), undefined, backup, "1.33.4", ["h2"])).toBe(
    "h3 (10.0.0.3): this old control plane cannot be stopped from here",
  );
});
