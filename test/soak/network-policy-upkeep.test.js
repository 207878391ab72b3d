import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { actorOf, waitForPods } from "../support/network-policy.js";
import { applyAll } from "../support/policy/compare.js";
import { account, namespace, PORTS, pod, policy } from "../support/policy/draw.js";
import { processes, released } from "../support/released.js";

// A cluster of the last release has policies that do nothing, and is taken up by this build. The tests run in order.

const NODES = ["cp", "w"];
const API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const lab = new Lab();
let file;
let actors = {};

const role = (name) => ({ podSelector: { matchLabels: { role: name } } });
const member = (name, node, kind, more) => pod("shop", name, node, { labels: { role: kind }, ...more });
const isReady = ({ conditions = [] }) => conditions.some(({ type, status }) => type === "Ready" && status === "True");
const ENFORCED = { "far-client": true, "far-stranger": false, "near-client": true, "near-stranger": false };

async function enterPods() {
  for (const { prober } of Object.values(actors)) prober.stop();
  const pods = await waitForPods(lab, "role", isReady);
  actors = Object.fromEntries(await Promise.all(pods.map(async (one) => [one.metadata.name, await actorOf(lab, one)])));
}

async function whoReachesServer() {
  const reaches = async (name) => [name, await actors[name].prober.reaches(actors.server.addresses[0])];
  return Object.fromEntries(await Promise.all(Object.keys(ENFORCED).map(reaches)));
}

beforeAll(async () => {
  await lab.up(NODES);
  file = await lab.file("prod", { groups: lab.groups(["cp"], ["w"]) });
  await released(lab, "apply", "-f", file, "--yes");
  await lab.connect("prod");
  const probed = {
    command: ["httpd", "-f", "-p", "8080"],
    readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
  };
  await applyAll(lab.kubectl, [
    ...[namespace("shop"), account("shop"), member("server", "w", "server", probed)],
    ...["client", "stranger"].flatMap((kind) => [member(`near-${kind}`, "w", kind), member(`far-${kind}`, "cp", kind)]),
    policy("shop", "server", { ...role("server"), ingress: [{ from: [role("client")], ports: [{ port: PORTS[0] }] }] }),
    policy("kube-system", "dns", { ingress: [{ from: [{ namespaceSelector: {} }] }] }),
  ]);
  await enterPods();
});
afterAll(() => {
  for (const { prober } of Object.values(actors)) prober.stop();
  return lab.down();
});

test("the plan names the policies, and they take effect with no pod restarted", async () => {
  expect(Object.values(await whoReachesServer())).toEqual([true, true, true, true]);
  const { stdout } = await lab.garboard("plan", "-f", file);
  expect(stdout.replace(/\s+/g, " ")).toContain("begin to enforce NetworkPolicy: kube-system/dns, shop/server");
  const before = await Promise.all(NODES.map((name) => processes(lab, name)));
  await lab.apply(file);
  expect(await Promise.all(NODES.map((name) => processes(lab, name)))).toEqual(before);
  await expect.poll(whoReachesServer).toEqual(ENFORCED);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
  // The kubelet's probe has passed meanwhile, on a port that the policy does not allow.
  expect(isReady((await lab.get("pod", "server", "-n", "shop")).status)).toBe(true);
});

test("the rules hold with the API down, through a flush and a restart of the agent", async () => {
  await lab.sh("cp", `mv ${API_SERVER} /root/; while pgrep -x kube-apiserver; do sleep 1; done`);
  expect(await whoReachesServer()).toEqual(ENFORCED);
  const flush = "for family in inet bridge; do /opt/garboard/bin/nft delete table $family garboard-policy; done";
  await lab.sh("w", `systemctl stop garboard-watcher; ${flush}`);
  expect(await whoReachesServer()).toEqual({ ...ENFORCED, "near-stranger": true });
  await lab.sh("w", "systemctl start garboard-watcher");
  await expect.poll(whoReachesServer).toEqual(ENFORCED);
  await lab.sh("cp", `mv /root/kube-apiserver.yaml ${API_SERVER}`);
});

test("after every host has lost its power, the pods come back under their policies, and resolve names", async () => {
  await Promise.all(NODES.map((name) => lab.powerOff(name)));
  await Promise.all(NODES.map((name) => lab.powerOn(name)));
  const restarted = async () => {
    const { items } = await lab.get("pods", "-n", "shop", "--request-timeout=5s");
    return items.filter(({ status }) => isReady(status) && status.containerStatuses[0].restartCount > 0).length;
  };
  await expect.poll(restarted, { timeout: 240_000 }).toBe(5);
  await enterPods();
  await expect.poll(whoReachesServer).toEqual(ENFORCED);
  const lookUp = [
    "-n",
    "shop",
    "exec",
    "near-client",
    "--",
    "nslookup",
    "-type=A",
    "kubernetes.default.svc.cluster.local.",
  ];
  await expect.poll(() => lab.kubectl(lookUp)).toContain("10.96.0.1\n");
});
