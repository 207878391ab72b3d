import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Enrolment } from "../support/enrolment.js";
import { readyNodes, snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { processes, released } from "../support/released.js";
import { succeeded } from "../support/run.js";
import { BUSYBOX, checkWorkload } from "../support/workload.js";

// A cluster that the last release has made is taken up by this build. The tests run in order.

const NODES = ["cp", "w"];
const lab = new Lab();
const [backup, bundle, savedPlan] = ["backup.tar", "bundle.tar", "old.plan"].map((name) => join(lab.folder, name));
const found = {};
let file;

beforeAll(async () => {
  const old = (...args) => released(lab, ...args);
  await lab.up([...NODES, "enrolled"]);
  for (const name of NODES) found[name] = await snapshot(lab, name);
  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "kept" }, stringData: { word: "still-here" } };
  await writeFile(join(lab.folder, "kept.yaml"), JSON.stringify(secret));
  file = await lab.file("prod", {
    groups: lab.groups(["cp"], ["w"]),
    addons: [{ name: "kept", manifests: ["kept.yaml"] }],
  });
  await old("apply", "-f", file, "--yes");
  await old("etcd", "backup", "prod", "--out", backup);
  await old("bundle", "prod", "--group", "workers", "--out", bundle);
  await old("plan", "-f", file, "--out", savedPlan);
  await lab.connect("prod");
  await lab.kubectl(["run", "steady", `--image=${BUSYBOX}`, "--", "sleep", "9999"]);
  await lab.kubectl(["wait", "pod/steady", "--for=condition=Ready", "--timeout=90s"]);
});
afterAll(() => lab.down());

test("its saved plan does not run steps that it never showed", async () => {
  const { status, stderr } = await lab.garboard("apply", "--plan", savedPlan);
  expect([status, stderr]).toEqual([1, expect.stringContaining("another release of garboard made it")]);
});

test("it is healthy, its first apply restarts no component and no pod, and the next plan is empty", async () => {
  expect(succeeded(await lab.garboard("status", "prod"))).toMatch(/^prod: healthy/);
  const before = await Promise.all(NODES.map((name) => processes(lab, name)));
  const { stderr } = await lab.apply(file);
  expect(stderr).not.toMatch(/restarts|drain/);
  expect(await Promise.all(NODES.map((name) => processes(lab, name)))).toEqual(before);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
});

test("its bundle still enrols a worker, which then takes a new one", async () => {
  const enrolment = new Enrolment(lab, "prod");
  succeeded(await enrolment.run("enrolled", bundle));
  succeeded(await enrolment.run("enrolled", (await enrolment.bundle("workers")).file));
  expect(await readyNodes(lab)).toEqual(["cp", "enrolled", "w"]);
  expect(await lab.garboard("plan", "-f", file)).toMatchObject({
    status: 0,
    stderr: expect.not.stringContaining("bundle"),
  });
  succeeded(await lab.garboard("bundle", "expel", "prod", "enrolled", "--yes"));
  succeeded(await enrolment.run("enrolled", undefined, "--reset"));
});

test("its backup is restored", async () => {
  succeeded(await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--yes"));
  await expect(lab.get("pod", "steady")).rejects.toThrow("not found");
  expect(atob((await lab.get("secret", "kept")).data.word)).toBe("still-here");
});

test("delete leaves its hosts as they were found", async () => {
  succeeded(await lab.garboard("delete", "prod", "--yes"));
  for (const name of NODES) expect(await snapshot(lab, name)).toEqual(found[name]);
});
