import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkOneEtcd, readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";

// Control planes alone, from three to five and down to one, and lost quorum. The tests run in order.

const PLANES = ["cp-1", "cp-2", "cp-3", "cp-4", "cp-5"];
const lab = new Lab();

const describe = (planes) => lab.file("planes", { groups: lab.groups(planes) });

async function expectOnly(planes) {
  await lab.connect("planes");
  await checkOneEtcd(lab, planes);
  expect(await readyNodes(lab)).toEqual(planes);
  expect((await lab.garboard("plan", "-f", await describe(planes))).stdout).toBe("planes: no changes\n");
}

beforeAll(async () => {
  await lab.up(PLANES);
  await lab.apply(await describe(PLANES.slice(0, 3)));
});
afterAll(() => lab.down());

test("three become five, one of them on a system that was reinstalled", async () => {
  await lab.install("cp-2");
  await lab.apply(await describe(PLANES));
  await expectOnly(PLANES);
});

test("five become three, with the first among those that go and another dead", async () => {
  await lab.powerOff("cp-2");
  await lab.apply(await describe(PLANES.slice(2)));
  await expectOnly(PLANES.slice(2));
});

test("with quorum lost, apply refuses, and a survivor's data is restored with no write missing", async () => {
  await lab.kubectl(["create", "configmap", "last-word"]);
  await Promise.all(["cp-3", "cp-4"].map((name) => lab.powerOff(name)));
  const file = await describe(["cp-5"]);
  expect((await lab.garboard("apply", "-f", file, "--yes")).stderr).toMatch(/etcd has no quorum: cp-3, cp-4/);
  const backup = join(lab.folder, "backup.tar");
  expect((await lab.garboard("etcd", "backup", "planes", "--out", backup)).stderr).toContain(
    "warning: etcd has no quorum",
  );
  succeeded(await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--dead", "cp-3,cp-4", "--yes"));
  await expectOnly(["cp-5"]);
  expect((await lab.get("configmap", "last-word")).kind).toBe("ConfigMap");
});
