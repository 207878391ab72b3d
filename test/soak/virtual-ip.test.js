import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { run } from "../support/run.js";
import { VIRTUAL_IP } from "../support/traffic.js";

// A control plane that the holder of the virtual IP does not list hears no VRRP, and takes the address too. When one of two
// holders lets go, no election tells the neighbours. The operator's machine remembers them as long as a router does.

const lab = new Lab();
const fileWith = (...planes) => lab.file("shop", { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(planes, []) });
const ip = (...args) => run(lab.network.inside("ip", ...args));
const neighbour = async () => JSON.parse(await ip("-json", "neighbour", "show", VIRTUAL_IP))[0];

beforeAll(async () => {
  await lab.up(["cp-1", "cp-2", "cp-3"]);
  await lab.apply(await fileWith("cp-1"));
  await readyNodes(lab);
  const { dev } = await neighbour();
  const hours = ["base_reachable", "delay_probe", "gc_stale"].flatMap((name) => [name, String(4 * 3600_000)]);
  await ip("ntable", "change", "name", "arp_cache", "dev", dev, ...hours);
});
afterAll(() => lab.down());

test("control planes join in an interrupted apply, and no two hold the virtual IP at once", async () => {
  const file = await fileWith("cp-1", "cp-2", "cp-3");
  const first = lab.start(["apply", "-f", file, "--yes", "-o", "json"]);
  await first.until(/"step-started".*"cp-2\/label"/);
  first.child.kill("SIGKILL");
  await first.done;
  await lab.apply(file);
  const log = await lab.sh("cp-1", "journalctl --unit garboard-virtual-ip");
  expect(log).toContain("Entering MASTER STATE");
  expect(log).not.toContain("forcing new election");
  expect(await readyNodes(lab)).toEqual(["cp-1", "cp-2", "cp-3"]);
});

test("a neighbour that has missed an announcement is put right", async () => {
  const { dev, lladdr } = await neighbour();
  await ip("neighbour", "replace", VIRTUAL_IP, "dev", dev, "lladdr", "02:00:00:00:00:01", "nud", "reachable");
  await expect.poll(neighbour, { timeout: 12_000 }).toMatchObject({ lladdr });
});
