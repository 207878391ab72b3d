import { describe, expect, test } from "vitest";
import { forUnlisted } from "../../src/agent/peer-rules.ts";
import { compareRules } from "../../src/node/firewall/changes.ts";
import { firewalldObstacles } from "../../src/node/firewall/firewalld.ts";
import { grantsOf } from "../../src/node/firewall/grants.ts";
import { nodePorts } from "../../src/node/firewall/node-ports.ts";
import { peersOf, unexpired } from "../../src/node/firewall/peers.ts";
import { Ufw } from "../model/ufw.js";
import { scratch } from "../support/files.js";
import { siteOf } from "../support/plan-site.js";
import { behind, fileOf, ids, planFor } from "../support/world.js";

// test/hosts/firewalls.test.js shows that the real firewalls take these rules, and report them like this.

const peer = (n, isControlPlane = false) => ({ name: `h${n}`, addresses: [`10.0.0.${n}`], isControlPlane });
const SETTINGS = {
  ...{ addresses: ["10.0.0.1"], device: "eth0", pods: ["10.244.0.0/16"], peers: [peer(2, true), peer(4)] },
  openings: [
    { protocol: "tcp", port: 2379, lastPort: 2380, from: "control-planes" },
    { protocol: "tcp", port: 6443, from: "anyone" },
  ],
};

describe("firewalld's zones", () => {
  const zone = (name, more) => ({
    ...{ name, target: "default", priority: 0, interfaces: [], sources: [], admitsSsh: false, richRules: [] },
    ...more,
  });
  const firewalldOf = (zones, more) => {
    const all = Object.entries({ public: {}, trusted: { target: "ACCEPT" }, ...zones }).map((one) => zone(...one));
    return { defaultZone: "public", hasNetworkManager: false, runtime: all, permanent: all, ...more };
  };
  /** Each rule as its zone, source and port. */
  const placed = (firewalld, settings = SETTINGS) =>
    compareRules(settings, [], { firewalld, ours: [] })
      .add.filter((rule) => rule.includes(" permanent "))
      .map((rule) => [rule.split(" ")[2], ...rule.match(/\d[\d./-]{3,}/g)].join(" "));
  const obstacles = (zones) => firewalldObstacles(grantsOf(SETTINGS, []), firewalldOf(zones), []);
  const PODS = "trusted 10.244.0.0/16";

  test.each([
    ["the default one", {}, ["public 6443", "public 10.0.0.2 2379-2380", PODS]],
    ["the interface's", { dmz: { interfaces: ["eth0"] } }, ["dmz 6443", "dmz 10.0.0.2 2379-2380", PODS]],
    [
      "one that has the nodes as sources",
      { work: { sources: ["10.0.0.0/24"] } },
      ["public 6443", "work 10.0.0.2 6443", "work 10.0.0.4 6443", "work 10.0.0.2 2379-2380", PODS],
    ],
    [
      "the admins'",
      { admins: { sources: ["192.0.2.0/24"], admitsSsh: true }, drop: { sources: ["ipset:bad"] } },
      ["public 6443", "admins 6443", "public 10.0.0.2 2379-2380", PODS],
    ],
  ])("rules go into %s", (_, zones, expected) => {
    expect(placed(firewalldOf(zones))).toEqual(expected);
  });

  test("an interface that only the runtime has bound needs the default zone too, unless NetworkManager binds it", () => {
    const { runtime } = firewalldOf({ dmz: { interfaces: ["eth0"] } });
    expect(placed(firewalldOf({ dmz: {} }, { runtime }))).toContain("public 6443");
    expect(placed(firewalldOf({ dmz: {} }, { runtime, hasNetworkManager: true }))).not.toContain("public 6443");
  });

  test("a zone that holds the pods' range is an obstacle only if it comes before `trusted`", () => {
    const wide = { sources: ["10.0.0.0/8"] };
    expect(obstacles({ internal: wide })).toHaveLength(1);
    expect(obstacles({ work: wide })).toEqual([]);
    expect(obstacles({ internal: wide, trusted: { target: "ACCEPT", priority: -1 } })).toEqual([]);
    expect(obstacles({ work: { sources: ["10.244.0.0/16"] } })).toHaveLength(1);
  });

  test("with another pod network the nodes are trusted, but never put into a zone that could shut them out", () => {
    const settings = { ...SETTINGS, openings: [{ protocol: "all", from: "nodes" }] };
    expect(placed(firewalldOf({}), settings)).toEqual(["trusted 10.0.0.2", "trusted 10.0.0.4", PODS]);
    expect(placed(firewalldOf({ trusted: { target: "DROP" } }), settings).join()).not.toContain("trusted");
  });
});

test("a port that the operator has opened to some sources is opened only to the nodes, unless it is open already", () => {
  const TO_ANYONE = "ufw in tcp 6443 0.0.0.0/0 0.0.0.0/0";
  const forApi = (source, ours = []) => {
    const ufw = { ...new Ufw().facts().ufw, theirs: [`ufw in tcp 6443 ${source} 0.0.0.0/0`] };
    const { add, remove } = compareRules(SETTINGS, [], { ufw, ours });
    return [...add, ...remove].filter((rule) => rule.includes(" 6443 ")).map((rule) => rule.split(" ")[4]);
  };
  expect(forApi("192.0.2.0/24")).toEqual(["10.0.0.2", "10.0.0.4"]);
  expect(forApi("192.0.2.0/24", [TO_ANYONE])).toEqual([]);
  expect(forApi("10.0.0.2")).toEqual(["0.0.0.0/0"]);
});

describe("the agent", () => {
  test("adds and removes only the rules for nodes that the file does not list", () => {
    const ours = ["ufw in tcp 2379:2380 10.0.0.8 0.0.0.0/0", "ufw in tcp 7446 10.0.0.4 0.0.0.0/0"];
    const others = [peer(2, true), peer(4), peer(9, true)];
    const changes = compareRules(SETTINGS, others, { ...new Ufw().facts(), ours });
    expect(forUnlisted(changes, SETTINGS, others)).toEqual({
      add: ["ufw in tcp 2379:2380 10.0.0.9 0.0.0.0/0"],
      load: [],
      remove: [ours[0]],
    });
  });

  test("takes from a Node one real address of each family, and an announcement only from a control plane's", () => {
    const texts = ["10.0.0.5 to any", "0.0.0.0", "::", "10.0.0.0/8", "10.0.0.5", "10.0.0.6", "FD00::5"];
    const status = { addresses: texts.map((address) => ({ type: "InternalIP", address })) };
    const annotations = { "garboard/joining-a": "new 10.0.0.9 100", "garboard/joining-b": "old 10.0.0.8 10" };
    const seen = (labels) => unexpired(peersOf({ metadata: { name: "n", labels, annotations }, status }), 50);
    expect(seen({})).toEqual([{ name: "n", addresses: ["10.0.0.5", "fd00::5"], isControlPlane: false }]);
    expect(seen({ "node-role.kubernetes.io/control-plane": "" }).slice(1)).toMatchObject([{ addresses: ["10.0.0.9"] }]);
  });
});

test.each([
  ["20000-22767", { port: 20000, lastPort: 22767 }],
  ["20000+10", { port: 20000, lastPort: 20010 }],
  ["20000", { port: 20000 }],
])("NodePorts follow service-node-port-range %s", (value, ports) => {
  const kubeadm = { cluster: { apiServer: { extraArgs: [{ name: "service-node-port-range", value }] } } };
  expect(nodePorts({ kubeadm })[0]).toEqual({ protocol: "tcp", from: "anyone", neededBy: "none", ...ports });
});

describe("on a running cluster whose h4 has ufw on", () => {
  const FROM = { control: [1], workers: [4, 5] };

  /** Plans the change, once h4 has the rules for the cluster as it was. */
  async function changed(to, arrange) {
    const ufw = new Ufw();
    const before = await siteOf(scratch(), { from: FROM });
    before.host(4).facts.firewall = ufw.facts();
    const first = before.plan();
    expect(ids(first).filter((id) => !id.startsWith("cluster/"))).toEqual(["h4/firewall"]);
    const perform = async (_, { args }) => (args[0] === "show" ? ufw.show() : ufw.change(...args));
    await first.steps.find(({ id }) => id === "h4/firewall").run({ perform });
    const site = await siteOf(scratch(), { from: FROM, to });
    site.host(4).facts.firewall = ufw.facts();
    arrange?.(site);
    const plan = site.plan();
    return { plan, reasons: plan.changes.find(({ subject }) => subject === "h4")?.reasons ?? [] };
  }

  test("the rules are all that is planned, and then nothing is", async () => {
    expect((await changed({})).plan.steps).toEqual([]);
  });

  test("a new node is let in before it joins, with nothing else done to h4", async () => {
    const { plan, reasons } = await changed({ workers: [4, 5, 6] });
    expect(reasons).toEqual(["ufw: allow 8472/udp, 10250/tcp from h6"]);
    expect(ids(plan).filter((id) => id.startsWith("h4/"))).toEqual(["h4/firewall"]);
    expect(behind(plan, "h6/join")).toContain("h4/firewall");
  });

  test("a removed node is shut out only once it is gone", async () => {
    const { plan, reasons } = await changed({ workers: [4] });
    expect(reasons).toEqual(["ufw: stop allowing 8472/udp, 10250/tcp from h5"]);
    expect(behind(plan, "h4/close-firewall")).toContain("h5/delete-node");
  });

  test("a node that is off keeps its rules, and so does an enrolled one while the API is down", async () => {
    expect((await changed({}, (site) => site.host(5).powerOff())).reasons).toEqual([]);
    const enrolled = (site) => site.host(4).facts.firewall.ours.push("ufw in udp 8472 10.0.0.20 0.0.0.0/0");
    expect((await changed({}, enrolled)).reasons).toEqual(["ufw: stop allowing 8472/udp from 10.0.0.20"]);
    const withoutApi = (site) => enrolled(Object.assign(site, { api: undefined }));
    expect((await changed({}, withoutApi)).reasons.join()).not.toContain("ufw");
  });

  test("going to `leave` takes no rule away", async () => {
    const { reasons } = await changed({ firewall: "leave" });
    expect(reasons).toEqual(["stop managing its firewall: the rules stay until it is reset"]);
  });
});

describe("the probes", () => {
  async function scriptsRun(workers) {
    const plan = await planFor(await fileOf([1, 2, 3], workers));
    let scripts = 0;
    const perform = async () => String(scripts++);
    for (const step of plan.steps.filter(({ id }) => id.endsWith("/ports"))) await step.run({ perform }, { log() {} });
    return scripts;
  }

  test("take a few scripts for each host, however many there are", async () => {
    expect(await scriptsRun(Array.from({ length: 200 }, (_, i) => i + 4))).toBeLessThan(203 * 6);
  });

  test("wait for no layer, hold back Kubernetes, and can be turned off", async () => {
    const plan = await planFor(await fileOf([1, 2, 3], [4]));
    expect(behind(plan, "h1/ports")).toEqual(["h1/claim", "cluster/record"]);
    expect(behind(plan, "h1/etcd")).toContain("h1/ports");
    expect(behind(plan, "h4/join")).toContain("h4/ports");
    const without = await planFor(await fileOf([1, 2, 3], [4], { preflight: { ignore: ["firewall"] } }));
    expect(ids(without).join()).not.toContain("/ports");
  });
});
