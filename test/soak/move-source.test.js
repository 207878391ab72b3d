import { rm } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkOneEtcd, readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { startMirror } from "../support/lab-mirror.js";
import { run, succeeded } from "../support/run.js";
import { makeTls } from "../support/servers.js";
import { CACHE, KUBERNETES } from "../support/setup.js";
import { Traffic, VIRTUAL_IP } from "../support/traffic.js";
import { checkWorkload } from "../support/workload.js";

// A cluster moves from the packages source to upstream under traffic: containerd 1.7 to 2, and etcd 3.5.16 to a late
// patch. The tests run in order.

const PLANES = ["cp-1", "cp-2", "cp-3"];
const NODES = [...PLANES, "w-1"];
const lab = new Lab();
const traffic = new Traffic(lab);
let mirror;

const write = (spec) =>
  lab.file("prod", {
    ...{ image: undefined, kubernetes: KUBERNETES, api: { virtualIP: VIRTUAL_IP } },
    ...{ groups: lab.groups(PLANES, ["w-1"]), ...spec },
  });
const plan = (file) => lab.garboard("plan", "-f", file);
const runtimes = async () =>
  (await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.containerRuntimeVersion);
const shop = async () =>
  (await lab.get("pods", "-n", "traffic")).items.map(({ metadata, status }) => ({
    name: metadata.name,
    container: status.containerStatuses[0].containerID,
  }));

/** A state that `adopt` rebuilds from a file that names no source must plan no change. */
async function expectRebuiltStateToFit(file) {
  await rm(join(lab.home, "state/prod"), { recursive: true });
  succeeded(await lab.garboard("adopt", "-f", file, "--yes"));
  expect(await plan(file)).toMatchObject({ status: 0, stdout: "prod: no changes\n" });
}

beforeAll(async () => {
  await lab.up(NODES);
  // A copy, so that the shared cache gets no image from this mirror.
  await rm(join(lab.home, "cache"));
  await run(["mkdir", join(lab.home, "cache")]);
  await run(["cp", "-al", join(CACHE, "images"), join(CACHE, "packages"), join(lab.home, "cache")]);
  mirror = await startMirror(lab, await makeTls(lab.folder, lab.network.gateway));
  await lab.apply(await write({ source: "packages" }));
});
afterAll(async () => {
  await traffic.stop();
  await mirror?.stop();
  await lab.down();
});

test("a file that names no source keeps the cluster on packages, also with a rebuilt state", async () => {
  expect(await runtimes()).toEqual(NODES.map(() => expect.stringContaining("containerd://1.7.")));
  const file = await write();
  const stderr = expect.stringContaining("1.34 reached its end of support");
  expect.soft(await plan(file)).toMatchObject({ status: 0, stdout: "prod: no changes\n", stderr });
  expect.soft(await lab.garboard("status", "prod")).toMatchObject({ status: 0, stderr });
  await expectRebuiltStateToFit(file);
});

test("the move is shown, loses no write, and restarts no application", async () => {
  const { containerd, runc, etcd } = mirror.settings.versions;
  const file = await write({ ...mirror.settings, source: "upstream" });
  const { stdout, stderr } = await plan(file);
  console.log(stdout, stderr);
  expect.soft(stdout).toContain("move from the source packages to upstream");
  expect.soft(stdout).toContain(`upgrade etcd from 3.5.16-0 to ${etcd}-0`);
  for (const change of [`containerd 1.7.\\d+ to ${containerd}`, `runc 1.1.\\d+ to ${runc}`]) {
    expect.soft(stdout.match(new RegExp(change, "g"))).toHaveLength(NODES.length);
  }

  await traffic.start("w-1");
  const [pods, { cluster }] = await Promise.all([shop(), checkOneEtcd(lab, PLANES, PLANES)]);
  const gaps = await traffic.gapsDuring(() => lab.apply(file));
  console.log(gaps);
  await traffic.stop();
  expect.soft(gaps.service).toBeLessThan(5);
  expect.soft(gaps.api).toBeLessThan(30);
  const { acknowledged, lost } = await traffic.audit();
  expect.soft([acknowledged > 50, lost]).toEqual([true, []]);
  expect.soft(await shop()).toEqual(pods);
  expect.soft((await checkOneEtcd(lab, PLANES, PLANES)).cluster).toBe(cluster);
  expect.soft(await readyNodes(lab)).toEqual(NODES);
  expect.soft(await runtimes()).toEqual(NODES.map(() => expect.stringContaining(`containerd://${containerd}`)));
  for (const name of PLANES) {
    expect.soft(await lab.kubectl(["logs", "-n", "kube-system", `etcd-${name}`])).toContain(`"etcd-version":"${etcd}"`);
  }
  expect(await plan(file)).toMatchObject({ status: 0, stdout: "prod: no changes\n" });
});

test("logs and exec work, in pods that containerd 1.7 started and in new ones, and the old ones can be stopped", async () => {
  const [{ name }] = await shop();
  const inside = (...args) => lab.kubectl(["-n", "traffic", ...args]);
  expect(await inside("exec", name, "--", "sh", "-c", "echo moved >/proc/1/fd/1; hostname")).toBe(`${name}\n`);
  await expect.poll(() => inside("logs", name), { timeout: 10_000 }).toContain("moved");
  const etcdctl = await lab.kubectl(["exec", "-n", "kube-system", "etcd-cp-1", "--", "etcdctl", "version"]);
  expect.soft(etcdctl).toContain(mirror.settings.versions.etcd);
  await inside("delete", "pod", name, "--timeout=60s");
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
});

test("the cluster now keeps upstream, and is not moved back to older releases", async () => {
  const back = await plan(await write({ source: "packages" }));
  expect.soft(back).toMatchObject({ status: 1, stderr: expect.stringContaining("which is older") });
  const file = await write(mirror.settings);
  expect.soft(await plan(file)).toMatchObject({ status: 0, stdout: "prod: no changes\n" });
  await expectRebuiltStateToFit(file);
});
