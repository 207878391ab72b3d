import "./mocks.js";
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import { draftOf, sketchOf } from "../../src/backup/draft.ts";
import { backupsAmong, expired, nameOf } from "../../src/backup/names.ts";
import { recoveredStatus, withEncryptionFile } from "../../src/backup/recover.ts";
import { makeRoom } from "../../src/backup/room.ts";
import { pruneNodes } from "../../src/cluster/steps/restore.ts";
import { KUBE_PROXY_CONFIG } from "../../src/cluster/system-objects/paths.ts";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { apply, backupEtcd, listBackups, plan, restoreEtcd, rotateCa, status } from "../../src/index.ts";
import { encryptionConfigFor } from "../../src/pki/encryption.ts";
import { makeAgeKey } from "../support/backups.js";
import { problemsOf, write } from "../support/files.js";
import { fileOf, keys, refusals } from "../support/world.js";
import { Operator, running } from "./operator.js";

const HOUR = 3_600_000;
const SECRET = "the bucket's own secret";
const SCHEDULE = "/etc/kubernetes/bootstrap/backup/schedule.json";
const s3 = { endpoint: "https://s3.test", accessKeyId: "id", secretAccessKey: { env: "BUCKET_SECRET" } };

const aged = (hours) => nameOf({ time: Date.now() - hours * HOUR, isEncrypted: false });
const withSnapshots = (snapshots) => ({ spec: { etcd: { snapshots } } });
const reasons = ({ changes }) => changes.flatMap((change) => change.reasons).join("\n");

afterEach(() => vi.unstubAllEnvs());

describe("the schedule", () => {
  test("is on for a new cluster, off for an older one, and can be turned off", async () => {
    const operator = await running([1], [2]);
    const runs = (number, { site } = operator) => site.hosts[number - 1].text(SCHEDULE) !== undefined;
    expect(JSON.parse(operator.host(1).text(SCHEDULE))).toEqual({ every: 6 * 3600, keep: 10 });
    expect([runs(2), runs(1, await running([1], [], { spec: { defaults: 0 } }))]).toEqual([false, false]);
    await operator.edit([1], [2], withSnapshots({ enabled: false })).run(apply);
    expect(runs(1)).toBe(false);
  });

  test("carries the CAs of a rotation", async () => {
    const operator = await running([1]);
    const carried = () => JSON.parse(operator.host(1).text("/etc/kubernetes/bootstrap/backup/keys.json")).ca.key;
    const before = carried();
    await operator.run(rotateCa);
    expect(carried()).not.toBe(before);
    expect(carried()).toBe(operator.host(1).text("/etc/kubernetes/pki/ca.key"));
  });

  test("gives the bucket's key to one private file of the control planes, and to no plan, log or state", async () => {
    vi.stubEnv("BUCKET_SECRET", SECRET);
    const operator = new Operator().edit([1], [2], withSnapshots({ to: "s3://backups", s3 }));
    const events = [];
    const perform = vi.spyOn(operator.site, "perform");
    const result = await operator.run(apply, { onEvent: (event) => events.push(event) });
    const holders = (host) => host.list.filter(({ path }) => host.text(path).includes(SECRET));
    expect([holders(operator.host(1)), holders(operator.host(2))]).toMatchObject([
      [{ path: SCHEDULE, mode: 0o600 }],
      [],
    ]);
    const args = perform.mock.calls.map(([, action]) => action.args);
    expect(JSON.stringify([events, result, args, [...operator.site.documents]])).not.toContain(SECRET);
    expect(JSON.stringify(events)).toContain("whoever can read s3://backups gets the cluster's keys");
  });

  test.each([
    [{ to: "s3://backups", s3 }, /BUCKET_SECRET is not set/],
    [{ to: "https://backups", s3 }, /to/],
    [{ s3 }, /no bucket is named/],
    [{ recipients: [`age1${"q".repeat(58)}`] }, /not an age public key/],
  ])("%j is refused", async (snapshots, message) => {
    const operator = new Operator().edit([1], [], withSnapshots(snapshots));
    expect(await refusals(operator.run(apply))).toEqual([expect.stringMatching(message)]);
    expect(operator.host(1).owner).toBeUndefined();
  });

  test("never gets the operator's own access key unasked", async () => {
    vi.stubEnv("AWS_ACCESS_KEY_ID", "id").stubEnv("AWS_SECRET_ACCESS_KEY", SECRET);
    const operator = new Operator().edit([1], [], withSnapshots({ to: "s3://backups" }));
    expect(await problemsOf(operator.run(plan))).toMatchObject([
      { message: expect.stringMatching(/no access key/), at: { line: expect.any(Number) } },
    ]);
  });
});

describe("status", () => {
  const failure = (isPassing) => ({ message: "no luck", isPassing });
  test.each([
    ["a recent backup", { names: [aged(7), aged(1)] }, []],
    ["none, soon after the start", { names: [], started: Date.now() }, []],
    ["none, long after", { names: [] }, [/has taken no backup/]],
    ["two missed", { names: [aged(13)] }, [/newest backup is 13h old/]],
    ["only one from the future", { names: [aged(-99)] }, [/has taken no backup/]],
    ["an etcd that is restarting", { names: [aged(7)], backupFailure: failure(true) }, []],
    ["a full disk", { names: [aged(1)], backupFailure: failure(false) }, [/backups fail: no luck/]],
    ["a failed upload", { names: [aged(1)], uploadFailure: failure(false) }, [/do not reach the bucket: no luck/]],
  ])("with %s", async (_, backups, faults) => {
    vi.stubEnv("BUCKET_SECRET", SECRET);
    const operator = await running([1], [], withSnapshots({ to: "s3://backups", s3 }));
    operator.host(1).backups = { started: Date.now() - 99 * HOUR, ...backups };
    const shown = await operator.run(status);
    expect(shown.faults).toMatchObject(
      faults.map((text) => ({ cause: "backup", message: expect.stringMatching(text) })),
    );
    if (backups.names.length === 2) expect(Math.round(shown.backups.newest.age / 3600)).toBe(1);
    expect((await operator.run(apply)).converged).toBe(faults.length === 0);
  });
});

describe("removing a control plane", () => {
  test.each([
    ["the only recent backup", [aged(1)], [aged(9)], true],
    ["the newest of backups that are all old", [aged(20)], [aged(30)], true],
    ["a backup while another has a recent one", [aged(1)], [aged(2)], false],
  ])("with %s", async (_, own, others, isSaved) => {
    const operator = await running([1, 2, 3]);
    operator.host(3).backups = { names: [aged(40), ...own] };
    operator.host(1).backups = { names: others };
    expect(reasons(await operator.edit([1, 2]).run(apply)).includes("save its newest backup")).toBe(isSaved);
    const saved = (await operator.run(listBackups)).backups.filter(({ place }) => place === "here");
    expect(saved.map(({ from }) => readFileSync(from, "utf8"))).toEqual(isSaved ? [`h3 ${own[0]}`] : []);
  });

  test("does not reset it while its backup cannot be saved", async () => {
    const operator = await running([1, 2, 3]);
    operator.host(3).backups = { names: [aged(1)] };
    write("a file where the folder should be", "backups", operator.folder);
    await expect(operator.edit([1, 2]).run(apply)).rejects.toThrow();
    expect(operator.host(3).backups.names).toHaveLength(1);
  });
});

test("an encrypted backup restores without the state, and its snapshot is in the clear only until that ends", async () => {
  const operator = new Operator();
  const { identity, recipient } = await makeAgeKey(operator.folder);
  await operator.edit([1], [], withSnapshots({ recipients: [recipient] })).run(apply);
  expect(await operator.run(backupEtcd)).toMatchObject({ encrypted: true });
  operator.site.documents.clear();
  operator.host(1).reinstall();
  const restore = (more) => operator.run(restoreEtcd, { from: operator.out, identity, ...more });
  const folder = join(operator.folder, "backups/prod/restoring");

  await expect(restore({ yes: false, confirm: undefined })).rejects.toThrow();
  expect(existsSync(folder)).toBe(false);
  await expect(restore({ killAt: 8 })).rejects.toThrow("killed");
  expect(readdirSync(folder)).toHaveLength(1);
  expect(await operator.run(apply)).toMatchObject({ converged: true });
  expect([operator.site.etcd.working.isRestored, existsSync(folder)]).toEqual([true, false]);
});

test("a bucket keeps periods, not objects, and what a wrong clock has dated pushes nothing out", () => {
  const all = backupsAmong([-50, 0.1, 0.2, 1.1, 5.1, 5.2].map((hours) => nameOf({ time: (100 - hours) * HOUR })));
  const ages = (keep) => expired(all, 99.95 * HOUR, HOUR, keep).map(({ time }) => Math.round(100 - time / HOUR));
  expect([ages(3), ages(2), ages(1)]).toEqual([[], [5, 5], [1, 5, 5]]);
});

test("old backups make room on a disk that etcd shares, but never the newest, and none in vain", () => {
  const GB = 2 ** 30;
  const own = ["new", "middle", "old"].map((name) => ({ name, bytes: GB }));
  const going = (free) =>
    makeRoom({ size: 100 * GB, free: free * GB, isShared: true }, GB, own).map(({ name }) => name);
  expect([going(19), going(17.5), going(16.5)]).toEqual([[], ["old"], ["old", "middle"]]);
  expect(() => going(15.5)).toThrow(/a backup needs/);
});

describe("the file in a backup", () => {
  test("gives the same cluster again", async () => {
    const spec = {
      source: "packages",
      network: { pods: ["10.1.0.0/16", "fd00:1::/56"], services: ["10.2.0.0/16", "fd00:2::/112"] },
      etcd: { snapshots: { to: "s3://backups", s3 } },
      ssh: { user: "ops" },
    };
    const kubelet = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", maxPods: 40 };
    const { cluster } = await fileOf([1], [{ address: "10.0.0.2", labels: { zone: "no" } }], spec, kubelet);
    for (const one of [cluster, (await fileOf([1], [], { source: "packages" })).cluster]) {
      expect((await loadCluster(write(draftOf(one, "1.34.3")))).cluster).toEqual(one);
    }
  });

  test("is valid for a cloud, and has no secret that was written out", async () => {
    const { cluster } = await loadCluster(join(import.meta.dirname, "../../examples/openstack.yaml"));
    const again = (await loadCluster(write(draftOf(cluster, cluster.spec.kubernetes)))).cluster;
    expect(again).toEqual(cluster);
    const open = await fileOf([1], [], {
      etcd: { snapshots: { to: "s3://b-1", s3: { ...s3, secretAccessKey: SECRET } } },
    });
    expect(draftOf(open.cluster, "1.34.3")).not.toContain(SECRET);
  });

  test("is sketched for a backup that has none", async () => {
    const { network } = (await fileOf([1])).cluster.spec;
    const about = {
      name: "prod",
      kubernetes: "1.34.3",
      network,
      controlPlanes: [{ name: "a", nodeAddress: "10.0.0.1" }],
    };
    expect((await loadCluster(write(sketchOf(about)))).cluster.spec).toMatchObject({ source: "packages", network });
  });
});

describe("an adopted cluster without its state", () => {
  const secret = randomBytes(32).toString("base64");
  const encryptionFile = encryptionConfigFor(secret).replace("secretbox", "aescbc");
  const apiServer = parse(`
    extraArgs: [{name: encryption-provider-config, value: /etc/enc/enc.yaml}, {name: v, value: "2"}]
    extraVolumes: [{name: enc, mountPath: /etc/enc}, {name: logs, mountPath: /var/log/api}]`);
  const adopted = { endpoint: "10.0.0.1:6443", hasPodRange: true, kubeadm: { cluster: { apiServer } } };
  const backup = { encryptionFile, about: { adopted, controlPlanes: [{ name: "h1", nodeAddress: "10.0.0.1" }] } };

  test("gets its own encryption file as part of its keys", () => {
    expect(withEncryptionFile({ ...keys, encryption: "" }, backup)).toMatchObject({ encryptionConfig: encryptionFile });
    expect(withEncryptionFile(keys, { encryptionFile: encryptionConfigFor(keys.encryption) })).toBe(keys);
  });

  test.each([
    [1, "10.0.0.1:6443"],
    [2, "127.0.0.1"],
  ])("on h%i, loses the Nodes that are named dead, and has kube-proxy dial %s", async (number, server) => {
    const { site } = await running([1]);
    const { cluster } = await fileOf([number]);
    const { all } = site.objects;
    all[KUBE_PROXY_CONFIG] = { data: { "kubeconfig.conf": "- cluster:\n    server: https://10.0.0.1:6443\n" } };
    for (const name of ["gone", "other"]) all[`/api/v1/nodes/${name}`] = { metadata: { name }, spec: {}, status: {} };
    const record = { cluster, status: recoveredStatus(backup, cluster).status, hosts: [], restore: { dead: ["gone"] } };
    const { signal } = site.begin();
    await pruneNodes(record, []).run({ api: () => site.client([{ nodeAddress: "10.0.0.1" }]) }, { signal });
    expect(all[KUBE_PROXY_CONFIG].data["kubeconfig.conf"]).toContain(`    server: https://${server}`);
    expect(["gone", "other"].filter((name) => all[`/api/v1/nodes/${name}`])).toEqual(["other"]);
  });

  test("keeps its settings, and its endpoint unless that was a host which is gone", async () => {
    const same = recoveredStatus(backup, (await fileOf([1])).cluster);
    const kept = { extraArgs: apiServer.extraArgs.slice(1), extraVolumes: apiServer.extraVolumes.slice(1) };
    expect(same).toEqual({
      status: { adopted: { ...adopted, kubeadm: { cluster: { apiServer: kept } } } },
      warnings: [],
    });
    const moved = recoveredStatus(backup, (await fileOf([2])).cluster);
    expect([moved.status.adopted.endpoint, moved.warnings.length]).toEqual([
      expect.stringMatching(/^127\.0\.0\.1:/),
      1,
    ]);
  });
});
