import "./mocks.js";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openBackup } from "../../src/backup/archive.ts";
import { keysForRestore } from "../../src/backup/restore-keys.ts";
import { guardUnseenTokens } from "../../src/cluster/checks/key-rotation.ts";
import { apply, backupEtcd, plan, restoreEtcd, rotateCa, rotateKeys } from "../../src/index.ts";
import { refusals } from "../support/world.js";
import { running } from "./operator.js";

// The model checks after every change that each API server reads every Secret, and accepts every token in use.

const storedKeys = ({ site }) => JSON.parse(site.documents.get("keys.json"));

async function backUp(operator, name) {
  const out = join(operator.folder, name);
  await operator.run(backupEtcd, { out });
  operator.site.keys.backUp();
  return out;
}

function restore({ site, folder: home, file }, from) {
  return restoreEtcd({ ...site.begin(undefined, true), home, file, from });
}

test("a rotation that is killed again and again at each stage replaces both keys, and nothing is ever unreadable", async () => {
  const operator = await running([1, 2], [6]);
  const { site } = operator;
  const old = site.keys.servers;
  const stages = new Set();
  // Each run gets a little further than the last, until it reaches the next stage.
  for (let killAt = 1, isDone = false; !isDone; killAt += 2.5) {
    const before = storedKeys(operator).keyRotation?.stage;
    const error = await operator.run(rotateKeys, { killAt }).then(
      () => undefined,
      (thrown) => thrown,
    );
    expect([error?.message ?? "killed", site.violations]).toEqual(["killed", []]);
    const stage = storedKeys(operator).keyRotation?.stage;
    if (stage !== before) killAt = 1;
    if (stage) stages.add(stage);
    isDone = before !== undefined && stage === undefined;
  }
  expect([...stages]).toEqual(expect.arrayContaining(["trust", "switch", "rewrite", "tokens", "drop"]));
  site.keys.checkReplaced(old);
  expect(await operator.run(plan)).toMatchObject({ changes: [], faults: [] });
});

test("a control plane that is off stops a rotation, a worker does not, and one can join during a pause", async () => {
  const operator = await running([1, 2, 3], [6]);
  const { site } = operator;
  const old = site.keys.servers;
  operator.host(3).isUp = false;
  expect(await refusals(operator.run(rotateKeys))).toEqual([expect.stringMatching(/^h3.*without the new keys/)]);
  expect(site.changes).toBe(0);

  operator.host(3).isUp = true;
  expect(await operator.run(rotateKeys, { pause: true })).toMatchObject({ pausedAfter: "trust" });
  expect(JSON.stringify((await operator.run(plan)).warnings)).toContain("a rotation of the keys is unfinished");
  await operator.edit([1, 2, 3, 4], [6]).run(apply);
  operator.host(6).isUp = false;
  site.objects.register(operator.host(6), false);
  expect(await operator.run(rotateKeys, { pause: true })).toMatchObject({ pausedAfter: "tokens" });
  expect(site.keys.servers.map(({ accepted }) => accepted.includes(old[0].signer))).toEqual(Array(4).fill(true));
  expect(await operator.run(rotateKeys, { pause: true })).toMatchObject({ pausedAfter: undefined });
  site.keys.checkReplaced(old);
});

test("an enrolled control plane holds each stage up until it has had a bundle, and a stranger refuses the rotation", async () => {
  const operator = await running([1]);
  const { objects } = operator.site;
  const labels = { "node-role.kubernetes.io/control-plane": "" };
  objects.all["/api/v1/nodes/far"] = { ...structuredClone(objects.nodes()[0]), metadata: { name: "far", labels } };
  expect(await refusals(operator.run(rotateKeys))).toEqual([expect.stringContaining("far is none of garboard's")]);
  labels["garboard/enrolled"] = "control";
  const { problems } = await operator.run(rotateKeys).catch((error) => error);
  expect(problems).toMatchObject([{ message: "a new bundle is needed on far: the rotation is at the stage trust" }]);
});

test("a rotation of the keys waits for one of the CAs", async () => {
  const operator = await running([1]);
  await operator.run(rotateCa, { pause: true });
  expect(await refusals(operator.run(rotateKeys))).toEqual(["a rotation of the CAs is unfinished"]);
});

test("a backup from two rotations ago restores with no old token valid, and an old state is refused", async () => {
  const operator = await running([1], [6]);
  const { site } = operator;
  const [old, oldKeys, oldState] = [site.keys.servers, storedKeys(operator), new Map(site.documents)];
  const before = await backUp(operator, "before.tar");
  for (let i = 0; i < 2; i++) await operator.run(rotateKeys);
  const [{ signer, ciphers }] = site.keys.servers;

  // As with a bare snapshot, or a backup whose keys are encrypted.
  const bare = { ...(await openBackup(before)), about: undefined };
  const { encryptionConfig } = (await keysForRestore(storedKeys(operator), bare)).keys;
  expect(encryptionConfig.match(/key-\d/g)).toEqual(["key-3", "key-1"]);

  await restore(operator, before);
  expect(site.keys.stored.plain).toBe(old[0].ciphers[0]);
  expect(site.keys.servers).toEqual([{ signer, accepted: [signer], ciphers: [...ciphers, ...old[0].ciphers] }]);
  await operator.run(rotateKeys);
  site.keys.checkReplaced(old);

  const after = await backUp(operator, "after.tar");
  expect(JSON.stringify(await (await openBackup(after)).keys())).not.toContain(oldKeys.encryption);
  site.documents = oldState;
  expect(await refusals(operator.run(rotateKeys))).toEqual([expect.stringContaining("is older than the cluster")]);
  // With every host gone, only the backup can tell.
  for (const host of site.hosts) host.reinstall();
  expect(await refusals(restore(operator, after))).toEqual([expect.stringContaining("would be valid again")]);
  expect(site.changes).toBe(0);
});

test("where only the service-account key was replaced, a restore says that the tokens in Secrets need renewing", async () => {
  const keys = (privateKey) => ({ serviceAccount: { publicKey: "public", privateKey }, encryption: "" });
  const backup = { path: "old.tar", about: { name: "prod" }, keys: async () => keys("old") };
  expect(await keysForRestore(keys("new"), backup)).toMatchObject({
    keys: { serviceAccount: { privateKey: "new" }, keyRotation: { stage: "align" } },
    warnings: [{ message: expect.stringContaining("the tokens in its Secrets are of an old key") }],
  });
});

test("a pod on a node without SSH holds a rotation up until its kubelet must have renewed its token", () => {
  const pod = (creationTimestamp, expirationSeconds) => ({
    metadata: { namespace: "shop", name: "web", creationTimestamp },
    spec: { nodeName: "far", volumes: [{ projected: { sources: [{ serviceAccountToken: { expirationSeconds } }] } }] },
  });
  const at = (time) => `2030-01-01T${time}:00Z`;
  const waits = (one, now) => guardUnseenTokens([one], at("01:00"), at(now)).map(({ hint }) => /T(.{5})/.exec(hint)[1]);
  expect(waits(pod(at("00:59"), 3600), "01:50")).toEqual(["01:51"]);
  expect(waits(pod(at("00:59"), 3600), "01:52")).toEqual([]);
  expect(waits(pod(at("00:59"), 36_000), "01:52")).toEqual(["09:03"]);
  expect(waits(pod(at("01:01"), 3600), "01:02")).toEqual([]);
});
