import "./mocks.js";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { addonDigest } from "../../src/addons/addon.ts";
import { planAddons } from "../../src/cluster/addons/plan.ts";
import { apply, deleteCluster, plan } from "../../src/index.ts";
import { afterCloudClass } from "../../src/platform/storage.ts";
import { saveVolumes, volumesToSave } from "../../src/providers/local/volumes.ts";
import { nodeStorage } from "../../src/spec/storage.ts";
import { scratch } from "../support/files.js";
import { Operator, running } from "./operator.js";

const ADDON = "addon/garboard-storage";
const folderOn = (host) => /^VOLUME_FOLDER=(.*)/m.exec(host.text("/etc/kubernetes/bootstrap/node.env"))?.[1];

test("a new cluster gets the class beside its nodes' start, and delete says where its volumes stay", async () => {
  const hosts = ["10.0.0.6", { address: "10.0.0.7", storage: { folder: "/mnt/own" } }];
  const operator = new Operator().edit([1], [], { workers: { storage: { folder: "/mnt/data" }, hosts } });
  const { steps } = await operator.run(plan);
  expect(steps.find(({ id }) => id === `cluster/${ADDON}`).needs).toEqual(["cluster/access"]);
  await operator.run(apply);
  expect([1, 6, 7].map((n) => folderOn(operator.host(n)))).toEqual([
    "/var/lib/garboard-volumes",
    "/mnt/data",
    "/mnt/own",
  ]);
  // The model would not let a cluster lose its etcd.
  const asked = [];
  operator.site.perform = async (_, { args = [] }) => String(asked.push(...args));
  operator.host(6).volumes = ["/mnt/data/pvcs/a"];
  expect((await operator.run(deleteCluster)).volumes).toEqual([{ node: "h6", path: "/mnt/data/pvcs/a" }]);
  expect(asked).not.toContain("--delete-volumes");
});

test("a cluster without the default gets it only when its file asks, and then only the agent restarts", async () => {
  const operator = await running([1], [], { spec: { defaults: 0 } });
  expect([
    folderOn(operator.host(1)),
    (await operator.edit([1]).run(plan)).changes.map(({ subject }) => subject),
  ]).toEqual([undefined, expect.not.arrayContaining([ADDON])]);
  const { changes, steps } = await operator.edit([1], [], { spec: { platform: { storage: true } } }).run(plan);
  expect(changes).toMatchObject([
    { subject: "h1", effect: undefined },
    { subject: ADDON, action: "add" },
  ]);
  expect(steps.map(({ id }) => id)).toContain("h1/watcher");
});

test("a folder is a plain absolute path that no reset or reboot empties", () => {
  const isTaken = (folder) => nodeStorage.safeParse({ folder }).success;
  const bad = [
    "/",
    "data",
    "/a/",
    "/a/../etc",
    "/a b",
    "/a$b",
    "/a\nb",
    "/etc",
    "/tmp/a",
    "/var/lib/kubelet/a",
    "/var/lib/garboard",
  ];
  expect(bad.filter(isTaken)).toEqual([]);
  expect(["/data", "/var/lib/garboard-volumes", "/usr/local/data", "/etcetera/.a"].every(isTaken)).toBe(true);
});

test("the class waits for a cloud's default class, which is no change to it", () => {
  const own = { name: "garboard-storage", namespace: "kube-system", needs: [], objects: [], timeout: "1m" };
  const beside = (annotations) =>
    afterCloudClass(
      [{ ...own, name: "cloud", objects: [{ kind: "StorageClass", metadata: { name: "a", annotations } }] }],
      [own],
    );
  const needs = (wanted) => planAddons({ wanted, installed: [], allowed: [], isNew: true, hosts: [] }).steps[1].needs;
  const withDefault = beside({ "storageclass.kubernetes.io/is-default-class": "true" });
  expect([needs(withDefault), needs(beside({}))]).toEqual([[expect.stringContaining("cloud")], []]);
  expect(addonDigest(withDefault[1])).toBe(addonDigest(own));
});

test("a local machine's volumes are moved off its disk, and none is looked for behind a link", async () => {
  const [folder, into] = [scratch(), join(scratch(), "prod")];
  const machine = { name: "a", folder, number: async () => 11 };
  const put = (path, content) => {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  };
  put("var-lib/garboard/volume-ledger/pvc-1", "uid 1 /var/lib/garboard-volumes/pvcs/pvc-1_a\n");
  put("var-lib/garboard/volume-ledger/pvc-2", "uid 1 /data/pvcs/pvc-2_a\n");
  put("var-lib/garboard-volumes/pvcs/pvc-1_a/file", "one");
  put("upper/data/pvcs/pvc-2_a/file", "two");
  await saveVolumes(await volumesToSave(machine, into));
  expect(["pvc-1_a", "pvc-2_a"].map((name) => readFileSync(join(into, name, "file"), "utf8"))).toEqual(["one", "two"]);
  expect(await volumesToSave(machine, into)).toEqual([]);

  put("var-lib/garboard/volume-ledger/pvc-3", "uid 1 /link/pvc-1_a\n");
  symlinkSync(into, join(folder, "upper/link"));
  await expect(volumesToSave(machine, into)).rejects.toThrow("behind a link or a mount");
});
