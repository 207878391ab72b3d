import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { released } from "../support/released.js";
import { succeeded } from "../support/run.js";
import { BUSYBOX, checkWorkload } from "../support/workload.js";

// A cluster that the last release has made is taken up by this build. The tests run in order.

const NODES = ["cp", "w"];
const lab = new Lab();
const backup = join(lab.folder, "old.tar");
const found = {};
let file;

const processes = (name) =>
  lab.sh(
    name,
    "pgrep -lx 'etcd|kube-apiserver|kube-controller|kube-scheduler|containerd'; pgrep -fx 'sleep 9999' || true",
  );

beforeAll(async () => {
  const old = (...args) => released(lab, ...args);
  await lab.up(NODES);
  for (const name of NODES) found[name] = await snapshot(lab, name);
  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "kept" }, stringData: { word: "still-here" } };
  await writeFile(join(lab.folder, "kept.yaml"), JSON.stringify(secret));
  file = await lab.file("prod", {
    groups: lab.groups(["cp"], ["w"]),
    addons: [{ name: "kept", manifests: ["kept.yaml"] }],
  });
  await old("apply", "-f", file, "--yes");
  await old("etcd", "backup", "prod", "--out", backup);
  await lab.connect("prod");
  await lab.kubectl(["run", "steady", `--image=${BUSYBOX}`, "--", "sleep", "9999"]);
  await lab.kubectl(["wait", "pod/steady", "--for=condition=Ready", "--timeout=90s"]);
});
afterAll(() => lab.down());

test("it is healthy, its first apply restarts no component and no pod, and the next plan is empty", async () => {
  expect(succeeded(await lab.garboard("status", "prod"))).toMatch(/^prod: healthy/);
  const before = await Promise.all(NODES.map(processes));
  const { stderr } = await lab.apply(file);
  expect(stderr).not.toMatch(/restarts|drain/);
  expect(await Promise.all(NODES.map(processes))).toEqual(before);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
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
