import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { checkOneEtcd, snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { checkWorkload } from "../support/workload.js";

const PLANES = ["cp-1", "cp-2", "cp-3"];
const NODES = [...PLANES, "w-1"];
const lab = new Lab();
let file;
let found;

const snapshots = () => Promise.all(NODES.map((name) => snapshot(lab, name)));

beforeAll(async () => {
  await lab.up(NODES);
  found = await snapshots();
  file = await lab.file("shaky", { groups: lab.groups(PLANES, ["w-1"]) });
});
afterAll(() => lab.down());

// Each test starts on the hosts that the one before has deleted its cluster from.
afterEach(async () => {
  succeeded(await lab.garboard("delete", "shaky", "--yes"));
  expect(await snapshots()).toEqual(found);
});

async function interrupt(signal, moment) {
  const apply = lab.start(["apply", "-f", file, "--yes", "--verbose"]);
  await apply.until(moment);
  apply.child.kill(signal);
  return apply.done;
}

async function expectOneWorkingCluster() {
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
  await checkOneEtcd(lab, PLANES);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("shaky: no changes\n");
}

test("apply killed early, midway and late finishes when run again", async () => {
  for (const moment of [/copy kubeadm\n/, /start etcd: waiting/, /join the cluster: waiting for kubeadm/]) {
    expect((await interrupt("SIGKILL", moment)).signal).toBe("SIGKILL");
  }
  await lab.apply(file);
  await expectOneWorkingCluster();
});

test("Ctrl-C says how to go on, and delete works from the half-made state", async () => {
  const { status, stderr } = await interrupt("SIGINT", /import etcd\n/);
  expect(status).toBe(130);
  expect(stderr).toMatch(/error: interrupted\n {2}hint: .*Run the same command again/);
});

test("a dropped connection is made again, and a host that loses power midway is finished by the next run", async () => {
  const apply = lab.start(["apply", "-f", file, "--yes", "--verbose"]);
  await apply.until(/cp-1: copy containerd\n/);
  await lab.sh("cp-1", "pkill -KILL -x sshd-session");
  await apply.until(/cp-2: start etcd: waiting/);
  await lab.powerOff("w-1");
  const { status, stderr } = await apply.done;
  expect(stderr).toMatch(/cp-1: .*: trying again: the SSH connection was lost/);
  expect(stderr).toMatch(/error: w-1: cannot connect/);
  expect(stderr).toMatch(/cp-1: flush its disk: done/);
  expect(status).toBe(1);

  await lab.powerOn("w-1");
  await lab.apply(file);
  await expectOneWorkingCluster();
});
