import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { Traffic } from "../support/traffic.js";
import { BUSYBOX } from "../support/workload.js";

// A Service with one pod on each of two workers, as an ingress controller has. The pods take a while to start, and have
// a startup probe with the default period. The Service is called at the control plane.

const lab = new Lab();
const traffic = new Traffic(lab);
const groups = () => lab.groups(["cp"], ["w-1", "w-2"]);
const ENTRY = { app: "shop", kind: "daemon" };
const serve = (delay) => `mkdir /www; hostname >/www/index.html; sleep ${delay}; exec httpd -f -p 8080 -h /www`;

function daemonSet(name, labels, script) {
  const container = {
    name,
    image: BUSYBOX,
    command: ["sh", "-ec", script],
    startupProbe: { tcpSocket: { port: 8080 }, failureThreshold: 1000 },
  };
  const pod = { terminationGracePeriodSeconds: 3, containers: [container], volumes: [{ name: "cache", emptyDir: {} }] };
  const template = { metadata: { labels }, spec: pod };
  const spec = { selector: { matchLabels: labels }, template };
  return JSON.stringify({ apiVersion: "apps/v1", kind: "DaemonSet", metadata: { name }, spec });
}

const kubectl = (words, input) => lab.kubectl(["-n", "traffic", ...words.split(" ")], input);

async function callsLost(...args) {
  await kubectl("wait --for=condition=Ready pods -l kind=daemon --timeout=90s");
  let output;
  const change = async () => {
    const result = await lab.garboard(...args, "--yes", "--verbose");
    succeeded(result);
    output = result.stderr;
    // The last kubelet may not have reported yet.
    await sleep(10_000);
  };
  const lost = await traffic.callsLostDuring(change);
  // The pod that is never ready must not use up the wait.
  expect(output).not.toContain("no longer waiting");
  return lost;
}

beforeAll(async () => {
  await lab.up(["cp", "w-1", "w-2"]);
  await lab.apply(await lab.file("shop", { groups: groups() }));
  await traffic.start("cp");
  await kubectl("create -f -", daemonSet("entry", ENTRY, serve(25)));
  await kubectl("create -f -", daemonSet("never-ready", { app: "never-ready" }, "exec sleep 1d"));
  await kubectl("rollout status daemonset/entry --timeout=90s");
  await kubectl("delete deployment/shop pdb/shop --cascade=foreground");
});
afterAll(async () => {
  await traffic.stop();
  await lab.down();
});

// When a restarted kubelet first probes a pod is a matter of chance.
test.each([60, 61, 62])("a kubelet's setting changes to %i, and no call is lost", async (maxPods) => {
  const kubelet = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", maxPods };
  expect(await callsLost("apply", "-f", await lab.file("shop", { groups: groups() }, kubelet))).toBe(0);
});

const checkReboots = () =>
  lab.withFirmware(async () => {
    expect(await callsLost("reboot", "shop", "--node", "w-1", "--node", "w-2")).toBe(0);
  });

test("a reboot's plan names the pod that is deleted with its emptyDir, and not the one in no Service", async () => {
  const { stdout, stderr } = await lab.garboard("reboot", "shop", "--node", "w-1");
  expect(stdout + stderr).toMatch(/pods that lose their emptyDir data: traffic\/entry-\w+\n/);
});

test("the workers reboot, and no call is lost", checkReboots);

test("the signing key is rotated, and no call is lost", async () => {
  expect(await callsLost("keys", "rotate", "shop")).toBe(0);
});

// A deleted pod's replacement could then be in the Service before its node stops.
describe("with pods that are ready at once", () => {
  beforeAll(async () => {
    const hasty = JSON.parse(daemonSet("entry", ENTRY, serve(0)));
    delete hasty.spec.template.spec.containers[0].startupProbe;
    await kubectl("replace -f -", JSON.stringify(hasty));
    await kubectl("rollout status daemonset/entry --timeout=90s");
  });

  test("the workers reboot, and no call is lost", checkReboots);

  test("a worker is removed, and no call is lost", async () => {
    const file = await lab.file("shop", { groups: lab.groups(["cp"], ["w-1"]) });
    expect(await callsLost("apply", "-f", file)).toBe(0);
  });
});
