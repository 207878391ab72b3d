import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { compareWithReference } from "../support/policy/compare.js";
import { account, Draw, namespace, PORTS, pod, policy } from "../support/policy/draw.js";
import { Rig } from "../support/policy/rig.js";
import { run, start } from "../support/run.js";

const rig = new Rig();
const draw = new Draw(process.env.GARBOARD_POLICY_SEED ?? 1);
const soon = (look) => expect.poll(look, { timeout: 40_000, interval: 50 });
let folder;
let log = "";

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "garboard-"));
  rig.onLog = (line) => {
    log += line;
  };
  await rig.start(folder);
  for (const name of ["one", "two", "shop"]) for (const make of [namespace, account]) await rig.api.apply(make(name));
});
beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(log)));
afterAll(async () => {
  await rig.stop();
  await rm(folder, { recursive: true });
});

test("with no policy, a pod gets its network unchanged, and the node has no table", async () => {
  const first = await rig.attach(pod("one", "first", "b"), 10);
  expect(JSON.parse(await first.add())).toEqual(first.result);
  expect(await rig.sh("b", "nft list tables")).toBe("");
  await first.detach();
  expect(await rig.sh("b", "find /run/garboard -type f")).toBe("");
});

test("connections agree with the reference under random policies, also for pods older than the plugin", async () => {
  const start = async (i) => {
    const object = pod(i % 2 ? "one" : "two", `pod-${i}`, i < 3 ? "a" : "b", { ports: draw.containerPorts() });
    const actor = await rig.attach(object, 11 + i);
    await (i % 3 ? actor.add() : actor.note());
    await rig.report(actor.pod, actor.addresses);
    return actor;
  };
  const actors = await Promise.all([...[0, 1, 2, 3, 4, 5].map(start), rig.host("b")]);
  const rounds = Number(process.env.GARBOARD_POLICY_ROUNDS ?? 2);
  await compareWithReference({ kubectl: rig.kubectl, draw, actors, rounds, probes: 400 });
  expect(log).not.toContain("nft");
}, 900_000);

test("a TCP connection that has passed is cut once a policy refuses it", async ({ onTestFinished }) => {
  for (const make of [namespace, account]) await rig.api.apply(make("stream"));
  const door = (ingress) => rig.api.apply(policy("stream", "door", { policyTypes: ["Ingress"], ingress }));
  await door([{}]);
  const from = await rig.run(pod("stream", "from", "a"), 41);
  const to = await rig.run(pod("stream", "to", "a"), 42);
  const launch = async (actor, script) => {
    const program = start(actor.inside(process.execPath, "-e", script, to.addresses[0]));
    onTestFinished(() => program.child.kill());
    await program.until(/ready/);
    return program;
  };
  const sink = await launch(
    to,
    "net.createServer((s) => s.pipe(process.stdout)).listen(7100, () => console.error('ready'))",
  );
  let bytes = 0;
  sink.child.stdout.on("data", (data) => {
    bytes += data.length;
  });
  await launch(
    from,
    `const s = net.connect(7100, process.argv[1], () => console.error("ready")); setInterval(() => s.write("x"), 10)`,
  );
  await soon(() => bytes).toBeGreaterThan(10);
  expect(await rig.sh("a", "nft list table inet garboard-policy")).toMatch(/ \. 7100 .*expires/);

  await door([]);
  await soon(() => from.prober.reaches(to.addresses[0])).toBe(false);
  const before = bytes;
  await sleep(500);
  expect(bytes).toBe(before);
});

// In the shop, only clients may reach the server, and nothing else is allowed.
const shop = {};
const role = (name) => ({ podSelector: { matchLabels: { role: name } } });
const ports = [
  { protocol: "UDP", port: PORTS[0] },
  { protocol: "SCTP", port: 7000, endPort: 7001 },
];
const datagram = { protocol: "UDP", fromPort: 4000 };

/** Whether a datagram arrives, whatever becomes of the answer. */
async function arrives(from, to, address = to.addresses[0]) {
  const id = String(Math.random());
  await from.prober.reaches(address, { ...datagram, id });
  return (await to.prober.heard()).includes(id);
}

test("a new pod is closed when the plugin returns, and waits for that while the agent is down", async () => {
  await rig.stopAgent("a");
  for (const [name, spec] of Object.entries({
    closed: { policyTypes: ["Ingress", "Egress"] },
    out: { ...role("client"), policyTypes: ["Egress"], egress: [{ to: [role("server")], ports }] },
    in: { ...role("server"), ingress: [{ from: [role("client")], ports }] },
  }))
    await rig.api.apply(policy("shop", name, spec));
  shop.server = await rig.run(pod("shop", "server", "b", { labels: { role: "server" } }), 20);
  shop.client = await rig.attach(pod("shop", "client", "a", { labels: { role: "client" } }), 21);
  const added = shop.client.add();
  const host = await rig.host("a");
  expect(await Promise.race([added, arrives(shop.client, host)])).toBe(true);

  rig.startAgent("a");
  await added;
  expect(await arrives(shop.client, host)).toBe(false);
  expect(await arrives(host, shop.client)).toBe(true);
  await rig.report(shop.client.pod, shop.client.addresses);
  await soon(() => arrives(shop.client, shop.server)).toBe(true);
});

/** An INIT or an INIT ACK. The kernel may have no SCTP of its own, but conntrack follows the handshake. */
function sctp(from, to, isAnswer) {
  const hex = (value) => value.toString(16).padStart(4, "0");
  const [tag, chunk] = isAnswer ? ["00000001", "02"] : ["00000000", "01"];
  const packet = Buffer.from(
    `${hex(from)}${hex(to)}${tag}00000000${chunk}000014000000010001000000010001${"0".repeat(7)}1`,
    "hex",
  );
  let crc = ~0;
  for (const byte of packet) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  packet.writeInt32LE(~crc, 8);
  return packet.toString("hex");
}

test("SCTP passes on the allowed ports alone, and so do its answers", async () => {
  const { client, server } = shop;
  const note = `table inet seen { set ports { typeof sctp dport; flags dynamic; }
    chain input { type filter hook input priority 0; meta l4proto sctp add @ports { sctp dport } drop; }; }`;
  const raw =
    'socket(S, AF_INET, SOCK_RAW, 132) or die; $to = pack_sockaddr_in(0, inet_aton(shift)); send(S, pack("H*", $_), 0, $to) for @ARGV';
  const send = async (from, to, packets) => {
    await run(to.inside("nft", "-f", "-"), { input: note });
    await run(from.inside("perl", "-MSocket", "-e", raw, to.addresses[0], ...packets));
    const seen = async () => (await run(to.inside("nft", "list", "set", "inet", "seen", "ports"))).match(/\b\d{4}\b/g);
    await soon(seen).not.toBeNull();
    return seen();
  };
  expect(await send(client, server, [sctp(5002, 7002), sctp(5001, 7001)])).toEqual(["7001"]);
  expect(await send(server, client, [sctp(7000, 5000, true), sctp(7001, 5001, true)])).toEqual(["5001"]);
});

test("a neighbour reaches an isolated pod by no other address, its own or the pod's", async () => {
  await rig.api.apply(namespace("open"));
  await rig.api.apply(account("open"));
  const neighbour = await rig.run(pod("open", "neighbour", "b"), 22);
  shop.neighbour = neighbour;
  const borrower = await rig.run(pod("open", "borrower", "b"), 23);
  const borrow =
    "ip address add $0/32 dev eth0; ip route add $1 dev eth0 src $0; ip neighbour add $1 lladdr 02:00:00:00:02:20 dev eth0";
  await run(borrower.inside("sh", "-ec", borrow, shop.client.addresses[0], shop.server.addresses[0]));
  const attempts = async () => {
    const send = (from, address, word) =>
      run(from.inside("bash", "-c", 'printf $1 >"/dev/udp/$0/7000"', address, word));
    const broadcast =
      'IO::Socket::INET->new(PeerAddr => "10.244.2.255:7000", Proto => "udp", Broadcast => 1)->send("broadcast")';
    await send(borrower, shop.server.addresses[0], "borrowed");
    await send(neighbour, "fe80::ff:fe00:220%eth0", "link-local");
    await run(neighbour.inside("perl", "-MIO::Socket::INET", "-e", broadcast));
    await shop.server.prober.attempt([]);
    return (await shop.server.prober.heard()).sort();
  };
  expect(await attempts()).toEqual([]);

  await rig.stopAgent("b");
  await rig.sh("b", "nft delete table bridge garboard-policy");
  await soon(attempts).toEqual(["borrowed", "broadcast", "link-local"]);
  await borrower.detach();
});

test("the rules come back with no API: when the agent starts, and after a flush", async () => {
  const tables = (node) => rig.sh(node, "nft list tables | grep -c garboard-policy || true");
  rig.setApi(false);
  rig.startAgent("b");
  await rig.sh("a", "nft flush ruleset");
  for (const node of ["a", "b"]) await soon(() => tables(node)).toBe("2\n");
  const { client, server } = shop;
  expect(await arrives(client, server)).toBe(true);
  expect(await client.prober.reaches(server.addresses[0])).toBe(false);
  rig.setApi(true);
});

test("an address's next owner gets no reply to what the former one sent", async () => {
  await rig.api.apply(policy("open", "quiet", role("quiet")));
  const quiet = (name) => rig.run(pod("open", name, "a", { labels: { role: "quiet" } }), 24);
  const [former, peer] = [await quiet("former"), shop.neighbour];
  const send = (from, to, fromPort, port) => from.prober.reaches(to.addresses[0], { protocol: "UDP", fromPort, port });
  const unheard = async ({ inside }) => /^Udp: \d+ (\d+)/m.exec(await run(inside("cat", "/proc/net/snmp")))[1];
  await send(former, peer, 4000, 5000);
  await send(peer, former, 5000, 4000);
  expect(await unheard(former)).toBe("1");

  await former.detach();
  const next = await quiet("next");
  await send(peer, next, 5000, 4000);
  expect(await unheard(next)).toBe("0");
});

test("an address's next owner gets neither its rights nor its connection, even from a node that is behind", async () => {
  const { client, server } = shop;
  await rig.stopAgent("b");
  expect(await client.prober.reaches(server.addresses[0], datagram)).toBe(true);
  await client.detach();
  // No policy selects it, the API still shows the former owner, and it sends from the same port.
  const heir = await rig.run(pod("open", "heir", "a"), 21);
  expect(await arrives(heir, server)).toBe(false);

  await rig.stopAgent("a");
  await rig.sh("a", "nft flush ruleset");
  expect(await arrives(heir, server)).toBe(true);
});
