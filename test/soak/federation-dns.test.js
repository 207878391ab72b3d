import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { DnsReconciler } from "../../dist/federation/controller/dns-reconciler.js";
import { startBind, ZONE } from "../support/federation/bind.js";
import { startDesignate } from "../support/federation/designate.js";
import { startRoute53 } from "../support/federation/route53.js";
import {
  answersBelow,
  delayedWrite,
  entries,
  fence,
  fleet,
  publishFleet,
  recordsBelow,
  registryOn,
  timed,
  withoutMember,
} from "../support/federation/zone-checks.js";
import { scratch } from "../support/files.js";
import { releasedCli } from "../support/released.js";

// The controller's DNS loop on each provider, at full size. The members are made up: it is handed their offers.

const DOMAIN = `shop.${ZONE}`;
const OWNER = randomUUID();
const SERVICES = Array.from({ length: 200 }, (_, i) => `service-${i}.store.svc.${DOMAIN}`).sort();
const NAMES = 200 * 32;

const PROVIDERS = {
  async BIND() {
    const bind = await startBind(scratch());
    return { ...bind, access: { rfc2136: bind.access } };
  },
  "Route 53": startRoute53,
  Designate: startDesignate,
};

async function start(provider) {
  const server = await PROVIDERS[provider]();
  onTestFinished(server.stop, 300_000);
  return server;
}

const until = (check) => vi.waitUntil(check, { timeout: 900_000, interval: 500 });

/** One term of a controller with the default settings. `see` resolves to its report, once all is written. */
function lead({ access }, members, epoch) {
  const ending = new AbortController();
  onTestFinished(() => ending.abort());
  const [counts, logged] = [{ dns: 0 }, []];
  let last;
  const record = {
    set dnsReport(report) {
      last = { report, writes: counts.dns };
    },
  };
  const context = {
    ...{ counts, term: { ...fence(epoch), record, signal: ending.signal }, log: (line) => logged.push(line) },
    settings: { id: OWNER, leaseSeconds: 15 },
    home: { id: "hub", connection: { nodes: { values: () => [{ isReady: true, addresses: ["192.0.2.1"] }] } } },
    members: members.map(({ id, region }) => ({ id, settings: { labels: { region } } })),
  };
  const exported = new Map();
  const { loop } = new DnsReconciler(context, { name: DOMAIN, ttl: 10, access }, exported);
  async function see(view) {
    for (const { id, offers } of view) exported.set(id, { offers, began: -Infinity });
    const writes = counts.dns;
    loop.wake();
    await until(() => record.dns || (last?.writes > writes && !last.report.warning?.includes("still writing")));
    expect(record.dns).toBe("");
    return last.report;
  }
  return { see, counts, logged, end: () => ending.abort() };
}

/** The values of each name. */
async function answersOf(server) {
  const byName = new Map();
  for (const record of await answersBelow(server, DOMAIN)) {
    const name = record.slice(0, record.indexOf(" "));
    byName.set(name, [...(byName.get(name) ?? []), record.slice(record.lastIndexOf(" ") + 1)]);
  }
  return byName;
}

const isLost = (value) => /^10\.0\.|cluster-0/.test(value);

test.each(Object.keys(PROVIDERS))(
  "10 members with 200 Services on 50 nodes are published on %s, and fail over",
  async (provider) => {
    const [server, members, delay] = [await start(provider), fleet(10, 200, 50), monitorEventLoopDelay()];
    const first = lead(server, members, 1);
    delay.enable();
    const { trouble } = await timed("publishing", () => first.see(members));
    console.log(`longest pause of the event loop: ${Math.round(delay.max / 1e6)} ms`);
    const published = await answersOf(server);
    console.log(`${published.size} names, ${[...published.values()].flat().length} records. ${trouble ?? ""}`);
    expect([...SERVICES, `api.${DOMAIN}`].filter((name) => !published.has(name))).toEqual([]);
    const omitted = trouble ? 3 + Number(/^the zone's quota has no room for .* and (\d+) more/.exec(trouble)[1]) : 0;
    expect([published.size - 1 + omitted, omitted > 0]).toEqual([NAMES, provider !== "BIND"]);

    const last = SERVICES.findLast((name) => published.get(name).some(isLost));
    await Promise.all([
      timed("failover of all names", () => first.see(withoutMember(members, 0))),
      timed("failover of the Services' own names", () => until(async () => !(await server.dig(last)).some(isLost))),
    ]);
    const after = await answersOf(server);
    expect([...after.values()].flat().filter(isLost)).toEqual([]);
    expect([...after.keys()]).toEqual([...published.keys()].filter((name) => !name.includes(".cluster-0.")));

    first.end();
    const second = lead(server, members, 2);
    await timed("takeover", () => second.see(withoutMember(members, 0)));
    expect(second.counts.dns).toBe(1);
    await timed("the member's return", () => second.see(members));
    const sorted = (answers) => [...answers].map(([name, values]) => `${name} ${values.length}`);
    expect(sorted(await answersOf(server))).toEqual(sorted(published));
    second.end();

    const errors = [...first.logged, ...second.logged].filter((line) => !line.startsWith("DNS: the zone's quota"));
    expect([errors, server.refusals ?? []]).toEqual([[], []]);
    if (provider === "Route 53") expect(server.size() / 10_000).toBeCloseTo(0.95);
  },
);

test.each([
  ["BIND", [3, 6, 2], undefined],
  ["Route 53", [2, 2, 2], undefined],
  ["Designate", [3, 7, 1], /quota/i],
])("what the last release wrote on %s is taken up whole, stuck or not", async (provider, size, stuckOn) => {
  const [server, members] = [await start(provider), fleet(...size)];
  const modules = [];
  for (const path of ["dns/open.js", "dns/registry.js", "federation/exports.js"])
    modules.push(await import(join(await releasedCli(), "../..", path)));
  const { openZone, Registry, serviceEntries } = Object.assign({}, ...modules);
  const zone = await openZone(server.access, DOMAIN, new AbortController().signal);
  const old = new Registry(zone, DOMAIN, OWNER);
  await old.load();
  const writing = old.publish(serviceEntries(DOMAIN, 10, members, new Map()), fence(1)).finally(() => zone.close());
  await (stuckOn ? expect(writing).rejects.toThrow(stuckOn) : writing);
  const before = await answersBelow(server, DOMAIN);

  const leader = lead(server, members, 2);
  expect(await leader.see(members)).toEqual({});
  expect(await answersBelow(server, DOMAIN)).toEqual(expect.arrayContaining(before));
  expect((await answersOf(server)).size).toBe(1 + size[1] * (2 + 3 * size[0]));
  await leader.see(withoutMember(members, 0));
  expect([...(await answersOf(server)).values()].flat().filter(isLost)).toEqual([]);
  leader.end();
  await (await registryOn(server, DOMAIN, OWNER)).erase();
  expect(await recordsBelow(server, DOMAIN)).toEqual([]);
});

describe("Designate", () => {
  test("whichever request of a former leader arrives after a takeover, it changes nothing", async () => {
    const server = await start("Designate");
    const names = (address, ...all) =>
      entries(Object.fromEntries(all.map((name) => [`${name}.${DOMAIN}`, { A: [address] }])));
    const [kept, wish] = [names("192.0.2.1", "web", "gone"), names("192.0.2.66", "web", "new")];
    const methods = [];
    for (let late = true; late; ) {
      let writes = 0;
      const isLate = () => writes++ === methods.length;
      late = await delayedWrite(server, { domain: DOMAIN, epoch: 2 * methods.length + 1, kept, wish, isLate });
      if (late) methods.push(late.method);
    }
    console.log(`delayed: ${methods.join(" ")}`);
    expect(new Set(methods)).toEqual(new Set(["POST", "PUT", "DELETE"]));
    await (await registryOn(server, DOMAIN)).erase();
    expect((await server.list()).map(({ type }) => type).sort()).toEqual(["NS", "SOA"]);
  });

  test("where the quota is hidden, refused names are reported, and the others fail over", async () => {
    const [server, members] = [await start("Designate"), fleet(2, 1, 1)];
    await server.project.setQuota({ dns: { zone_records: 16 } });
    server.proxy.hook(({ path }) => path.endsWith("/limits") && { status: 403 });
    const registry = await registryOn(server.proxied, DOMAIN);
    const { refused } = await publishFleet(registry, DOMAIN, members);
    expect([refused.size > 0, refused.size + (await answersOf(server)).size]).toEqual([true, 8]);
    await publishFleet(registry, DOMAIN, withoutMember(members, 0));
    expect(await server.dig(SERVICES[0])).toEqual(["10.1.0.1"]);
    expect([...(await answersOf(server)).values()].flat().filter(isLost)).toEqual([]);
  });
});
