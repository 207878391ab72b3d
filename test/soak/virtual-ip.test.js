import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { run } from "../support/run.js";
import { VIRTUAL_IP } from "../support/traffic.js";

// A new control plane hears no VRRP until the others list it, so for a while it holds the virtual IP as well. When the
// other holder lets go, no election tells the neighbours. The operator's machine remembers them as long as a router does.

const lab = new Lab();
const fileWith = (...planes) => lab.file("shop", { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(planes, []) });
const ip = (...args) => run(lab.network.inside("ip", ...args));
const neighbour = async () => JSON.parse(await ip("-json", "neighbour", "show", VIRTUAL_IP))[0];

beforeAll(async () => {
  await lab.up(["cp-1", "cp-2"]);
  await lab.apply(await fileWith("cp-1"));
  await readyNodes(lab);
  const { dev } = await neighbour();
  const hours = ["base_reachable", "delay_probe", "gc_stale"].flatMap((name) => [name, String(4 * 3600_000)]);
  await ip("ntable", "change", "name", "arp_cache", "dev", dev, ...hours);
});
afterAll(() => lab.down());

test("the virtual IP answers after a second control plane has joined, with a pause half-way", async () => {
  const file = await fileWith("cp-1", "cp-2");
  const first = lab.start(["apply", "-f", file, "--yes", "-o", "json"]);
  await first.until(/"cp-2\/reach-virtual-ip"/);
  first.child.kill("SIGKILL");
  await first.done;
  await expect.poll(() => lab.sh("cp-2", "ip -o address"), { timeout: 20_000 }).toContain(` ${VIRTUAL_IP}/`);
  // Until the announcements that follow an election are over.
  await sleep(3000);
  await lab.apply(file);
  expect(await readyNodes(lab)).toEqual(["cp-1", "cp-2"]);
});

test("a neighbour that has missed an announcement is put right", async () => {
  const { dev, lladdr } = await neighbour();
  await ip("neighbour", "replace", VIRTUAL_IP, "dev", dev, "lladdr", "02:00:00:00:00:01", "nud", "reachable");
  await expect.poll(neighbour, { timeout: 12_000 }).toMatchObject({ lladdr });
});
