import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { checkOut, UsersLab } from "../support/installs.js";
import { startMirror, withoutImages } from "../support/lab-mirror.js";
import { run, succeeded } from "../support/run.js";
import { makeTls } from "../support/servers.js";
import { CACHE, KUBERNETES } from "../support/setup.js";
import { BUSYBOX } from "../support/workload.js";

// scripts/demo.sh, in a copy of this checkout. Only its set-up runs outside the lab's closed network.

const lab = new UsersLab();
const at = (name) => join(lab.folder, name);
const demo = (...files) => lab.startHere([at("checkout/scripts/demo.sh"), ...files]).done;

/** This machine's programs, as a new user's would lack these. */
async function pathWithout(...hidden) {
  const folder = at(`without-${hidden.join("-")}`);
  await mkdir(folder);
  for (const from of process.env.PATH.split(":").filter((one) => one.startsWith("/") && existsSync(one))) {
    for (const name of (await readdir(from)).filter((one) => !hidden.includes(one)))
      await symlink(join(from, name), join(folder, name)).catch(() => {});
  }
  return `${at("bin")}:${folder}`;
}

/** Runs the first command in the demo's advice that has these words. */
async function follow(advice, words) {
  const command = advice.split("\n").find((line) => line.startsWith("  ") && line.includes(words));
  return succeeded(await lab.startHere(["sh", "-c", command]).done);
}

function cleanUpAfterwards() {
  onTestFinished(() => lab.garboard("delete", "hello", "--yes", "--delete-volumes"));
}

beforeAll(async () => {
  await lab.up([]);
  const cwd = await checkOut(lab.folder);
  await run(["sh", "-ec", ". scripts/set-up.sh; set_up"], { cwd });
  lab.program = at("bin/garboard");
});
afterAll(() => lab.down());

test("it ends at a guestbook that answers, repeats nothing when run again, and its advice works", async () => {
  cleanUpAfterwards();
  lab.env = { PREFIX: lab.folder, SUDO_USER: "", PATH: await pathWithout("garboard") };
  const first = await demo();
  const advice = succeeded(first);
  expect(first.stderr).toMatch(/building garboard\n.*from conda-forge\n.*\nworker-1: join the cluster\n/s);
  expect(first.stderr).not.toContain("write its files");
  expect(await follow(advice, "curl")).toBe("Guestbook\nhello\n");
  expect(await follow(advice, " status ")).toContain("hello: healthy");

  const again = await demo();
  expect(succeeded(again)).toContain("hello: no changes\n\nThe guestbook answers at");
  expect(again.stderr).not.toMatch(/installing|building/);

  await follow(advice.replace("--delete-volumes", "$& --yes"), " delete ");
  // In this lab, the cache is a link.
  await follow(advice, "rm -r");
  expect(["checkout/demo.yaml", "bin/garboard", "home/cache"].filter((name) => existsSync(at(name)))).toEqual([]);
});

test("without micromamba it takes the upstream source, and its nodes pull their own busybox", async () => {
  cleanUpAfterwards();
  await rm(at("checkout/demo.yaml"), { force: true });
  await withoutImages(lab.home);
  await symlink(join(CACHE, "systems"), at("home/cache/systems"));
  const mirror = await startMirror(lab, await makeTls(lab.folder, lab.network.gateway));
  onTestFinished(mirror.stop);
  // The mirror has one Kubernetes, and busybox under the name that the packages source gives it.
  const addons = [{ name: "guestbook", values: { image: BUSYBOX } }];
  await writeFile(at("mirror.yaml"), stringify({ spec: { ...mirror.settings, kubernetes: KUBERNETES, addons } }));
  lab.env = { PREFIX: lab.folder, SUDO_USER: "", PATH: await pathWithout("garboard", "micromamba") };

  const result = await demo("mirror.yaml");
  console.log(result.stderr, result.stdout);
  expect(await follow(succeeded(result), "curl")).toBe("Guestbook\nhello\n");
  expect(result.stderr).toContain(`fetching Kubernetes ${KUBERNETES} for amd64 from upstream`);
  expect(await readFile(at("checkout/demo.yaml"), "utf8")).toContain("outbound: true");
});
