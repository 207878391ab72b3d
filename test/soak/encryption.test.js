import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { firewallRules, switchOn } from "../support/firewalls.js";
import { snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { checkOverlay, isReadableOnTheWire, NFT } from "../support/overlay.js";
import { run, start } from "../support/run.js";
import { UBUNTU_LIKE } from "../support/setup.js";
import { BUSYBOX } from "../support/workload.js";

// Encryption is turned on and off in a running cluster. The tests run in order. `w` has ufw and systemd-networkd.

const lab = new Lab();
const KEY = "/run/garboard/wireguard.key";
const pods = {};
let found;

const describe = (encryption, workers) =>
  lab.file("prod", { network: { encryption }, groups: lab.groups(["cp"], workers) });
const mtuOf = (pod) => pod.sh("cat /sys/class/net/eth0/mtu");

/** No controller would bring it back after a drain. */
async function startPod(node) {
  const overrides = JSON.stringify({ spec: { nodeName: node, terminationGracePeriodSeconds: 0 } });
  const serve = "mkdir -p /www; head -c 5000000 /dev/urandom >/www/large; exec httpd -f -p 8080 -h /www";
  await lab.kubectl(["run", node, "--image", BUSYBOX, "--overrides", overrides, "--", "sh", "-c", serve]);
  await lab.kubectl(["wait", "--for=condition=Ready", `pod/${node}`, "--timeout=90s"]);
  await findPod(node);
}

async function findPod(node) {
  const { podIP } = (await lab.get("pod", node)).status;
  const sh = async (script) => (await lab.kubectl(["exec", node, "--", "sh", "-ec", script])).trim();
  pods[node] = { node, address: podIP, url: `http://${podIP}:8080`, sh };
}

/** Resolves to the most pings in a row that were lost during `work`, at five a second. */
async function longestGap(work) {
  await pods.cp.sh(`ping -i 0.2 ${pods.w.address} >/tmp/pings 2>&1 </dev/null & echo $! >/tmp/pid`);
  await work();
  const said = await pods.cp.sh(
    "sleep 1; kill -INT $(cat /tmp/pid); sleep 0.3; kill $(cat /tmp/pid) || true; cat /tmp/pings",
  );
  const answered = [...said.matchAll(/seq=(\d+)/g)].map(([, number]) => Number(number));
  expect(answered.length).toBeGreaterThan(5);
  return Math.max(...answered.map((number, i) => number - (answered[i - 1] ?? -1) - 1));
}

beforeAll(async () => {
  await lab.up(["cp", "w", "late"], { w: UBUNTU_LIKE });
  await switchOn(lab, "w", "ufw");
  found = await snapshot(lab, "late");
  await lab.apply(await describe("none", ["w"]));
  await Promise.all(["cp", "w"].map(startPod));
});
afterEach(async ({ task }) => {
  if (task.result.state !== "fail") return;
  const look = "journalctl -n 25 -o cat -u garboard-watcher -u garboard-wireguard; ip route; /opt/garboard/bin/wg";
  for (const name of ["cp", "w", "late"]) console.log(name, (await lab.attempt(name, look)).stdout);
  console.log(task.result.errors);
});
afterAll(() => lab.down());

test("a new cluster takes no packet from outside, and its pods' traffic can be read on the wire", async () => {
  await checkOverlay(lab);
  expect(await isReadableOnTheWire(lab, pods.cp, pods.w)).toBe(true);
});

test("encryption is turned on while a node joins, and the same pods go on, unread", async () => {
  const file = await describe("wireguard", ["w", "late"]);
  console.log("pings lost in a row while turning it on:", await longestGap(() => lab.apply(file)));
  expect(await isReadableOnTheWire(lab, pods.cp, pods.w)).toBe(false);
  await startPod("late");
  expect(await isReadableOnTheWire(lab, pods.late, pods.w)).toBe(false);
  expect(await Promise.all(Object.values(pods).map(mtuOf))).toEqual(["1440", "1440", "1440"]);
  expect(await pods.w.sh(`timeout 30 wget -qO- ${pods.cp.url}/large | md5sum`)).toBe(
    await pods.cp.sh("md5sum </www/large"),
  );
  expect(await firewallRules(lab, "w")).toContain("8473");
  expect((await lab.garboard("plan", "-f", file)).status).toBe(0);

  const key = (await lab.sh("w", `cat ${KEY}`)).trim();
  expect(JSON.stringify(await lab.get("nodes"))).not.toContain(key);
  expect((await start(["grep", "-rlF", "-f", "-", lab.home], { input: key }).done).stdout).toBe("");
  expect(await lab.sh("w", `journalctl | grep -cFf ${KEY} || true`)).toBe("0\n");
});

test("it outlasts a restart of the agent and of networkd, and returns after a crash, a flush and a reboot", async () => {
  const restart = () => lab.sh("w", "systemctl restart garboard-watcher systemd-networkd; sleep 3");
  expect.soft(await longestGap(restart)).toBe(0);
  await lab.sh("cp", "systemctl kill --signal KILL garboard-wireguard");
  await expect.poll(() => isReadableOnTheWire(lab, pods.cp, pods.w), { timeout: 40_000 }).toBe(false);
  await lab.sh("cp", `${NFT} delete table inet garboard-overlay`);
  const table = () => lab.sh("cp", `${NFT} list table inet garboard-overlay`);
  await expect.poll(table, { timeout: 10_000 }).toContain("chain detours");

  const before = await lab.sh("late", `cat ${KEY}`);
  await lab.powerOff("late");
  await lab.powerOn("late");
  const afterBoot = () => findPod("late").then(() => isReadableOnTheWire(lab, pods.late, pods.cp));
  await expect.poll(afterBoot, { timeout: 90_000 }).toBe(false);
  expect(await lab.sh("late", `cat ${KEY}`)).not.toBe(before);
});

test("a node that leaves is as it was found, and encryption is turned off again", async () => {
  await lab.kubectl(["delete", "pod", "late"]);
  const file = await describe("none", ["w"]);
  console.log("pings lost in a row while turning it off:", await longestGap(() => lab.apply(file)));
  expect.soft(await snapshot(lab, "late")).toEqual(found);
  expect
    .soft(
      await lab.sh(
        "late",
        "pgrep -f 'wireguard-g[o]' || true; ls -d /run/garboard /run/wireguard /dev/net 2>/dev/null || true",
      ),
    )
    .toBe("");
  const pid = await readFile(join(lab.machines.get("late").folder, "pid"), "utf8");
  expect.soft(await run(["nsenter", "-t", pid.trim(), "-n", "nft", "list", "tables"])).not.toContain("garboard");

  expect(await isReadableOnTheWire(lab, pods.cp, pods.w)).toBe(true);
  expect(await mtuOf(pods.w)).toBe("1450");
  expect(await firewallRules(lab, "w")).not.toContain("8473");
  expect((await lab.garboard("plan", "-f", file)).status).toBe(0);
});
