import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { run } from "../support/run.js";
import { VIRTUAL_IP } from "../support/traffic.js";

// A control plane that the holder of the virtual IP does not list hears no VRRP, and takes the address too. When one of two
// holders lets go, no election tells the neighbours. The operator's machine remembers them as long as a router does.

const HOSTS = ["cp-1", "cp-2", "cp-3", "cp-4"];
const lab = new Lab();
const fileWith = (...planes) => lab.file("shop", { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(planes, []) });
const ip = (...args) => run(lab.network.inside("ip", ...args));
const neighbour = async () => JSON.parse(await ip("-json", "neighbour", "show", VIRTUAL_IP))[0];

beforeAll(async () => {
  await lab.up(HOSTS);
  await lab.apply(await fileWith("cp-1"));
  await readyNodes(lab);
  const { dev } = await neighbour();
  const hours = ["base_reachable", "delay_probe", "gc_stale"].flatMap((name) => [name, String(4 * 3600_000)]);
  await ip("ntable", "change", "name", "arp_cache", "dev", dev, ...hours);
});
afterAll(() => lab.down());

/** The longest time in seconds for which several hosts hold the address while `change` runs, and for which none does. */
async function watchHolders(change) {
  const longest = { several: 0, none: 0 };
  let [state, since, isOver] = ["one", 0, false];
  const done = change.finally(() => {
    isOver = true;
  });
  const watch = async () => {
    for (; !isOver; await sleep(200)) {
      const shown = await Promise.all(
        HOSTS.map((name) => lab.sh(name, `ip -o address show to ${VIRTUAL_IP} scope global`)),
      );
      const now = ["none", "one"][shown.filter((line) => line.trim()).length] ?? "several";
      if (now !== state) [state, since] = [now, performance.now()];
      if (now !== "one") longest[now] = Math.max(longest[now], (performance.now() - since) / 1000);
    }
  };
  await Promise.all([done, watch()]);
  console.log(longest);
  return longest;
}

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

test.each([
  ["one of three is replaced", ["cp-1", "cp-2", "cp-4"]],
  ["two of three leave", ["cp-4"]],
  ["the only one is replaced", ["cp-1"]],
])("%s, and no two hold the virtual IP at once", async (_, planes) => {
  // The hosts are not asked in the same instant, so one look can see both sides of a hand-over.
  expect((await watchHolders(lab.apply(await fileWith(...planes)))).several).toBeLessThan(1);
  expect(await readyNodes(lab)).toEqual(planes);
});
