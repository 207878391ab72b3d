import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes } from "../support/hosts.js";
import { during, KeyWitness, ROBOT } from "../support/key-rotation.js";
import { Lab } from "../support/lab.js";
import { start, succeeded } from "../support/run.js";
import { Traffic } from "../support/traffic.js";

const lab = new Lab();
const planes = ["cp-1", "cp-2"];
const witness = new KeyWitness(lab, planes);
let file;

beforeAll(async () => {
  await lab.up([...planes, "w-1"]);
  const [control, workers] = lab.groups(planes, ["w-1"]);
  file = await lab.file("keys", { groups: [{ ...control, taints: [] }, workers] });
  await lab.apply(file);
  await witness.deploy("w-1");
  await lab.kubectl(["drain", "w-1", "--pod-selector=k8s-app=kube-dns"]);
  await lab.powerOff("w-1");
  await new Traffic(lab).deploy();
});
afterAll(() => lab.down());

async function rotate(...flags) {
  const result = await lab.garboard("keys", "rotate", "keys", "--yes", ...flags);
  console.log(result.stderr, result.stdout);
  return succeeded(result);
}

async function callService() {
  const get = 'exec 3<>"/dev/tcp/$0/30080"; printf "GET / HTTP/1.0\\r\\n\\r\\n" >&3; grep -q ^shop- <&3';
  succeeded(await start(lab.network.inside("timeout", "2", "bash", "-ec", get, lab.address("cp-1"))).done);
}

test("with a worker off, the API and a Service stay up through a rotation, after which the old key's token is refused", async () => {
  await expect.poll(() => readyNodes(lab)).toEqual(planes);
  const rotation = (async () => {
    expect(await rotate("--pause")).toContain("not used yet");
    expect(await rotate("--pause")).toContain("old and new tokens both work");
    expect(await witness.usersOf(witness.token)).toEqual([ROBOT, ROBOT]);
    expect(await rotate()).toContain("has new keys: service-account, encryption");
  })();
  const [gap, calls] = await Promise.all([witness.checkWrites(rotation), during(rotation, callService)]);
  console.log(`${calls.answered.length} calls of the Service were answered, at most ${calls.gap} s apart`);
  expect.soft(Math.max(gap, calls.gap)).toBeLessThan(20);
  await witness.checkRotated();
});

test("the worker comes back, and its pod gets a token that works", async () => {
  await lab.powerOn("w-1");
  await lab.kubectl(["uncordon", "w-1"]);
  await expect.poll(() => witness.usersOfPod("w-1").catch(String)).toEqual([ROBOT, ROBOT]);
  await expect.poll(async () => (await lab.garboard("plan", "-f", file)).stdout).toBe("keys: no changes\n");
});
