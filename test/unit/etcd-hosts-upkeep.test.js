import { describe, expect, test } from "vitest";
import { guardEnrolment } from "../../src/cluster/checks/enrolled.ts";
import { guardKeyRotation } from "../../src/cluster/checks/key-rotation.ts";
import { guardEtcdPlace, guardUnfinished } from "../../src/cluster/checks/state.ts";
import { planKeyStage } from "../../src/cluster/plan/key-rotation.ts";
import { linksBetween } from "../../src/cluster/plan/port-probes.ts";
import { planReboot } from "../../src/cluster/plan/reboot.ts";
import { awaitSpare } from "../../src/cluster/steps/reboot.ts";
import { peersOf } from "../../src/node/firewall/peers.ts";
import { advanceKeyRotation, beginKeyRotation } from "../../src/pki/key-rotation.ts";
import { findCauses } from "../../src/support/causes.ts";
import { Ufw } from "../model/ufw.js";
import { scratch } from "../support/files.js";
import { siteOf } from "../support/plan-site.js";
import { keys } from "../support/settled.js";
import { behind, ids } from "../support/world.js";

// The daily commands in a cluster with etcd hosts. test/soak/etcd-upkeep.test.js has them on real hosts.

const DEDICATED = { control: [1, 2], workers: [4], etcdHosts: [7, 8, 9] };
const STACKED = { ...DEDICATED, etcdHosts: [] };

const having = (plan, step) => ids(plan).flatMap((id) => (id.endsWith(`/${step}`) ? id.split("/")[0] : []));
const messages = (problems) => problems.map(({ message }) => message);
const running = (from = DEDICATED) => siteOf(scratch(), { from });

/** h2 has yet to give its member up. */
async function moving() {
  const site = await running();
  site.host(2).holdMember(true);
  site.record.status = { ...site.record.status, movingEtcd: true };
  return site;
}

describe("reboot", () => {
  function planned(site, ...numbers) {
    const { record } = site;
    const hosts = numbers.length > 0 ? numbers.map((n) => site.host(n).record) : record.hosts;
    return planReboot(
      record,
      hosts.map((host) => ({ host, cluster: record.cluster, pods: [], daemonPodsWithData: [], daemonSets: [] })),
      site.ownHosts(),
    );
  }
  const losingApi = ({ changes }) => changes.flatMap(({ subject, effect }) => (effect ? subject : []));

  test("the plan names the pods that lose their emptyDir, evicted or deleted", async () => {
    const site = await running(STACKED);
    const pod = (name, volumes) => ({ metadata: { name, namespace: "shop" }, spec: { volumes } });
    const pods = [pod("cache", [{ emptyDir: {} }]), pod("web", [])];
    const node = { host: site.host(4).record, cluster: site.record.cluster, pods, daemonSets: [] };
    const daemonPodsWithData = [pod("entry", [{ emptyDir: {} }])];
    const [change] = planReboot(site.record, [{ ...node, daemonPodsWithData }], site.ownHosts()).changes;
    expect(change.reasons.at(-1)).toBe("pods that lose their emptyDir data: shop/cache, shop/entry");
  });

  test("a node that has a member of an external etcd waits for the other members, even if it is a worker", async () => {
    const site = await running({ ...STACKED, workers: [4, 5] });
    const { hosts, cluster } = site.record;
    const urlOf = (n) => `https://10.0.0.${n}:2379`;
    cluster.spec.etcd = { external: { endpoints: [1, 2, 4].map(urlOf) } };
    expect(having(planned(site), "still-spare")).toEqual(["h1", "h2", "h4"]);

    const surveys = [
      [1, 4],
      [1, 2],
    ].map((healthy) => [
      ...[1, 2, 4].map((n) => `member a${n}, started, etcd${n}, https://peer${n}:2380, ${urlOf(n)}, false`),
      ...healthy.map((n) => `healthy ${urlOf(n)}`),
    ]);
    const [asked, waits] = [[], []];
    const perform = async ({ name }) => asked.push(name) && surveys.shift().join("\n");
    const node = { host: site.host(4).record, cluster, controlPlanes: hosts.slice(0, 2), members: hosts.slice(0, 3) };
    const control = { signal: new AbortController().signal, waiting: (reason) => waits.push(reason) };
    await awaitSpare(node, "spare").run({ perform }, control);
    expect([asked, waits[0]]).toEqual([["h1", "h1"], "etcd to have quorum without it"]);
  });

  test("takes an ailing member first and workers last, and an etcd host stops leading before it goes down", async () => {
    const site = await running();
    site.host(8).breakEtcd();
    const plan = planned(site);
    expect([having(plan, "reboot"), plan.problems, losingApi(plan)]).toEqual([
      ["h8", "h1", "h2", "h7", "h9", "h4"],
      [],
      [],
    ]);
    expect(having(plan, "stand-down")).toEqual(["h8", "h7", "h9"]);
    expect(behind(plan, "h7/reboot")).toEqual(
      expect.arrayContaining(["h7/still-spare", "h7/stand-down", "h8/components"]),
    );
  });

  test("a control plane with a member stops leading too, and a worker has nothing to hand over", async () => {
    const plan = planned(await running(STACKED));
    expect(having(plan, "stand-down")).toEqual(["h1", "h2"]);
    expect(behind(plan, "h2/reboot")).toContain("h2/stand-down");
  });

  test("with an etcd host off refuses another, also behind a control plane, and allows a control plane alone", async () => {
    const site = await running();
    site.host(9).powerOff();
    expect(messages(planned(site, 1, 7).problems)).toEqual([
      "h7 (10.0.0.7): etcd would lose quorum, because the member on h9 is down",
    ]);
    expect(planned(site, 1, 4).problems).toEqual([]);
  });

  test("says that the API is away with the only etcd host, or the only control plane", async () => {
    expect(losingApi(planned(await running({ ...DEDICATED, etcdHosts: [7] })))).toEqual(["h7"]);
    expect(losingApi(planned(await running({ ...DEDICATED, control: [1] })))).toEqual(["h1"]);
  });

  test("drains no control plane whose pods could go only to etcd hosts", async () => {
    const plan = planned(await running({ control: [1], etcdHosts: [7, 8, 9] }));
    expect(having(plan, "drain")).toEqual(["h7", "h8", "h9"]);
  });
});

describe("status and diagnose", () => {
  /** `down` is what the hosts' own health checks say. */
  function faults(site, down = {}) {
    const { record, api } = site;
    const hosts = record.hosts.map((host) => ({ host, ...site.observe(host.nodeAddress), sections: {} }));
    const evidence = { record, hosts, down, now: Date.now(), state: [], certificates: [] };
    const all = findCauses({ ...evidence, api: api && { ...api, pods: [], events: [] } });
    return all.filter(({ level }) => level === "error");
  }
  const causes = (...args) => faults(...args).map(({ cause, host = "" }) => `${cause} ${host}`.trim());

  test("miss no member on a control plane, and no API server on an etcd host", async () => {
    expect(faults(await running())).toEqual([]);
  });

  test("name an etcd host that has lost its data, and a control plane that reaches none", async () => {
    const site = await running();
    site.host(8).loseEtcdData();
    expect(messages(faults(site, { h2: ["etcd", "kube-apiserver"] }))).toEqual([
      "h8 (10.0.0.8): its etcd has lost its data",
      "h2 (10.0.0.2): it reaches no etcd member that has quorum",
    ]);
  });

  test("put lost quorum before the control planes that it has stopped", async () => {
    const site = Object.assign(await running(), { api: undefined });
    for (const n of [7, 8]) site.host(n).powerOff();
    site.host(9).breakEtcd();
    expect(causes(site, { h1: ["etcd"], h2: ["etcd"] })).toEqual([
      ...["unreachable h7", "unreachable h8", "etcd-majority"],
      ...["component h1", "component h2", "component h9"],
    ]);
  });

  test("advise no restore while a control plane reaches etcd hosts that this machine does not", async () => {
    const site = Object.assign(await running(), { api: undefined });
    for (const n of [7, 8, 9]) site.host(n).powerOff();
    const found = causes(site, { h1: ["kube-apiserver"], h2: ["kube-apiserver"] });
    expect([found.includes("api"), found.includes("etcd-majority")]).toEqual([true, false]);
  });

  test("name an unfinished move, which other commands wait for, and miss no member that has moved", async () => {
    const site = await moving();
    const unfinished = ["a move of the etcd of prod is unfinished"];
    expect([messages(faults(site)), messages(guardUnfinished(site.record))]).toEqual([unfinished, unfinished]);
  });
});

describe("keys rotate", () => {
  test("is refused while an etcd host is off, since that would keep the old revisions", async () => {
    const site = await running();
    expect(guardKeyRotation(site.record, keys, site.ownHosts())).toEqual([]);
    site.host(8).powerOff();
    expect(messages(guardKeyRotation(site.record, keys, site.ownHosts()))).toEqual([
      "h8 (10.0.0.8): cannot connect, and would keep Secrets that the old key reads",
    ]);
  });

  test("writes the keys only to control planes, and compacts etcd through an etcd host", async () => {
    const site = await running();
    let next = await beginKeyRotation(keys, true);
    while (next.keyRotation.stage !== "drop") next = advanceKeyRotation(next, "2030-01-01T00:00:00Z");
    const policy = { cluster: site.record.cluster, keys: next, now: Date.now() };
    const plan = planKeyStage(site.record, policy, site.ownHosts(), false);
    expect(having(plan, "files")).toEqual(["h1", "h2"]);
    const asked = [];
    await plan.steps.find(({ id }) => id === "cluster/compact").run({ perform: async ({ name }) => asked.push(name) });
    expect(asked).toEqual(["h7"]);
  });
});

describe("firewalls", () => {
  /** The hosts that this one's ufw lets reach each of etcd's ports, once the plan's rules are in. */
  async function admittedBy(number, from, to) {
    const [site, ufw] = [await siteOf(scratch(), { from, to }), new Ufw()];
    site.host(number).facts.firewall = ufw.facts();
    const perform = async (_, { args }) => (args[0] === "show" ? ufw.show() : ufw.change(...args));
    const { steps } = site.plan();
    await steps.find(({ id }) => id === `h${number}/firewall`).run({ perform });
    const others = [1, 2, 4, 7, 8, 9].filter((n) => n !== number);
    const [clients, peers] = [2379, 2380].map((port) => others.filter((n) => ufw.admits(`10.0.0.${n}`, "tcp", port)));
    expect(peers).toEqual(clients);
    return clients;
  }

  test.each([
    ["an etcd host admits the others and the control planes", 7, DEDICATED, {}, [1, 2, 8, 9]],
    ["a control plane without a member admits nobody", 1, DEDICATED, {}, []],
    ["a control plane admits the etcd hosts that etcd moves to", 1, STACKED, DEDICATED, [2, 7, 8, 9]],
    ["a control plane admits the etcd hosts that etcd moves from", 1, DEDICATED, STACKED, [2, 7, 8, 9]],
  ])("to etcd's ports, %s", async (_, number, from, to, expected) => {
    expect(await admittedBy(number, from, to)).toEqual(expected);
  });

  test("a worker gains nothing by the label of an etcd host", () => {
    const metadata = { name: "h4", labels: { "node-role.kubernetes.io/etcd": "" } };
    expect(peersOf({ metadata, status: {} })).toMatchObject([{ isControlPlane: false }]);
  });

  test("only members probe the peer port, and no etcd host a kubelet", async () => {
    const site = await running();
    const ports = (from, to) =>
      linksBetween(site.record, site.host(from).record, site.host(to).record, "nothing").map(({ port }) => port);
    expect([ports(1, 7), ports(8, 7), ports(4, 7), ports(7, 1)]).toEqual([[2379, 10250], [2379, 2380], [], [6443]]);
  });
});

test("beside etcd hosts only workers get a bundle, and without them control planes do too", async () => {
  const refusedIn = ({ record }) =>
    record.cluster.spec.groups.flatMap((group) => (guardEnrolment(record, group).length > 0 ? group.name : []));
  expect([refusedIn(await running()), refusedIn(await running(STACKED))]).toEqual([["control", "etcd"], []]);
});

test("state refresh refuses a copy from before etcd moved, either way", async () => {
  const [stacked, dedicated, halfway] = [await running(STACKED), await running(), await moving()];
  const said = (state, site) => {
    const controlPlanes = [1, 2].map((n) => ({ ...state.host(n).record, facts: site.host(n).facts }));
    return messages(guardEtcdPlace(state.record, controlPlanes)).join();
  };
  for (const site of [stacked, dedicated, halfway]) expect(said(site, site)).toBe("");
  expect(said(stacked, dedicated)).toMatch(/^h1.*h2: etcd has moved/);
  expect(said(dedicated, stacked)).toMatch(/^h1.*h2: etcd has moved/);
  expect(said(dedicated, halfway)).toMatch(/^h2: etcd has moved/);
});
