import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { expect, onTestFinished, test } from "vitest";
import { KubeClient, routeTo } from "../../dist/kube/client.js";
import { onBareHost } from "../support/bare-host.js";
import { scratch } from "../support/files.js";
import { makeCertificate } from "../support/openssl.js";
import { succeeded } from "../support/run.js";
import { makeTls } from "../support/servers.js";

// The agent's reconcilers against the real kernel. The nodes a and b are network namespaces, joined by a veth pair.

/** One pass of each reconciler, with the Nodes that its arguments name. A name in capitals is a Node made anew. */
const PASS = `
  const { readSettings } = await import("/garboard/dist/agent/settings.js");
  const settings = readSettings(process.env);
  const nodes = process.argv.slice(2).map((word) => {
    const [name, n] = [word.toLowerCase(), " ab".indexOf(word.toLowerCase())];
    const podRanges = settings.families.map(({ version }) => (version === 4 ? "10.244.N.0/24" : "fd00:1:0:N::/64"));
    const uid = "0-" + (word === name ? name : String(n)).repeat(12);
    return { name, uid, addresses: ["10.0.0." + n, "fd00::" + n], podRanges: podRanges.map((one) => one.replace("N", n)) };
  });
  for (const [file, name] of [["firewall", "firewall"], ["overlay", "overlay"], ["service-routes", "serviceRoutes"]]) {
    const reconciler = (await import("/garboard/dist/agent/" + file + ".js"))[name];
    await reconciler.reconcile({ settings, read: () => (nodes.length > 0 ? nodes : undefined) });
  }`;

/** Runs a script with `pass NODE NODES...`, `reaches ADDRESS` and `state`, and returns its output as sections. */
async function onTwoNodes(families, script) {
  const list = (four, six) => families.map((version) => (version === 4 ? four : six));
  const [first, second] = list("10.0.0.$n", "fd00::$n");
  const output = await onBareHost(`
    cat >/tmp/pass.mjs <<'END'\n${PASS}\nEND
    pass() {
      name=$1 n=$([ $1 = a ] && echo 1 || echo 2)
      shift
      NODE_NAME=$name NODE_ROLE=worker NODE_ADDRESS=${first} SECOND_ADDRESS=${second} API_PROXY_PORT=1 NETWORK_PLUGIN=vxlan \\
        VXLAN_PORT=8555 POD_RANGE=${list("10.244.0.0/16", "fd00:1::/56")} SERVICE_RANGE=${list("10.96.0.0/12", "fd00:2::/112")} \\
        nsenter --net=/run/netns/$name /garboard/node \${PROGRAM:-/tmp/pass.mjs} "$@" </dev/null
    }
    on() { name=$1; shift; nsenter --net=/run/netns/$name "$@" </dev/null; }
    # A refusal comes from the other end's kernel, so packets went both ways.
    reaches() { on a timeout 2 bash -c "</dev/tcp/$1/9" 2>&1 | grep -q refused && echo yes || echo no; }
    state() { on a sh -c 'ip -o address; ip -4 route; ip -6 route; ip neighbour show nud permanent; bridge fdb show dev garboard0
      for tool in iptables ip6tables; do $tool -S; $tool -t nat -S; done' | grep -Ev 'fe80[^ ]*/64' | sed 's/^[0-9]*: //' | sort; }
    section() { echo "== $1"; }
    ip netns add a; ip netns add b
    ip link add eth0 netns a type veth peer eth0 netns b
    for host in a:1 b:2; do
      on \${host%:*} sh -ec 'ip link set lo up; ip link set eth0 up; ip address add 10.0.0.$0/24 dev eth0
        ip address add fd00::$0/64 dev eth0 nodad' \${host#*:}
    done
    pass b a b; pass a a b
    ${script}`);
  const [, ...sections] = succeeded(output).split(/^== /m);
  return Object.fromEntries(sections.map((text) => [text.replace(/\n.*/s, ""), text.replace(/.*\n/, "")]));
}

const BOTH = "reaches 10.244.2.0; reaches fd00:1:0:2::";

test.each([
  [[4, 6], 1450],
  [[6, 4], 1430],
])(
  "over the first of the families %j, both reach the other node, and a second pass changes nothing",
  async (families, mtu) => {
    const seen = await onTwoNodes(
      families,
      `section reached; ${BOTH}
    section cni; cat /etc/cni/net.d/*
    section routes; on a ip -4 route show proto 77; on a ip -6 route show proto 77
    section port; on a ip -details link show garboard0 | grep -o 'dstport [0-9]*'
    section advertisements; on a cat /proc/sys/net/ipv6/conf/garboard0/accept_ra
    section changes
    for tool in ip bridge; do
      write /usr/local/bin/$tool "#!/bin/sh\n[ \\$1 = -json ] || cat >>/tmp/changes; exec $(command -v $tool) \\"\\$@\\""
    done
    for tool in iptables-restore ip6tables-restore; do write /usr/local/bin/$tool "#!/bin/sh\ncat >>/tmp/changes"; done
    chmod +x /usr/local/bin/*; : >/tmp/changes
    pass a a b; cat /tmp/changes`,
    );
    expect(seen).toMatchObject({ reached: "yes\nyes\n", port: "dstport 8555\n", advertisements: "0\n", changes: "" });
    expect(seen.routes).toMatch(/^10.96.0.0\/12 dev eth0 .*src 10.0.0.1 \nfd00:2::\/112 dev eth0 src fd00::1 /);
    const ranges = families.map((version) => [{ subnet: version === 4 ? "10.244.1.0/24" : "fd00:1:0:1::/64" }]);
    expect(JSON.parse(seen.cni).plugins[0]).toMatchObject({ mtu, ipam: { ranges } });
  },
);

test("one pass repairs whatever was removed behind its back, and one without the API removes nothing", async () => {
  const damages = {
    routes: "for v in -4 -6; do ip $v route flush dev garboard0 proto boot; ip $v route flush proto 77; done",
    down: "ip link set garboard0 down",
    device: "ip link delete garboard0",
    fdb: "bridge fdb delete 02:bb:bb:bb:bb:bb dev garboard0",
    firewall: "for t in filter nat; do iptables -t $t -F; iptables -t $t -X; ip6tables -t $t -F; done",
    masquerade: "iptables -t nat -F GARBOARD-MASQUERADE",
  };
  const repairs = Object.entries(damages).map(
    ([name, damage]) => `on a sh -ec '${damage}'; pass a a b; section ${name}; state`,
  );
  const { before, reached, ...after } = await onTwoNodes(
    [4, 6],
    `section before; state\n${repairs.join("\n")}\npass a; section offline; state; section reached; ${BOTH}`,
  );
  expect(before).toContain("10.244.2.0/24 via 10.244.2.0 dev garboard0 onlink");
  expect(after).toEqual(Object.fromEntries([...Object.keys(damages), "offline"].map((name) => [name, before])));
  expect(reached).toBe("yes\nyes\n");
});

test("it follows Nodes that are made anew or go, and leaves the user's routes and rules in place", async () => {
  const seen = await onTwoNodes(
    [4, 6],
    `on a ip route add 192.0.2.0/24 via 10.244.2.0 dev garboard0 onlink
    on a sh -ec 'iptables -I FORWARD -j REJECT; iptables -I FORWARD -s 192.0.2.0/24 -j DROP'
    pass b A B; section stale; reaches 10.244.2.0
    pass a A B; section anew; ${BOTH}
    section forward; on a iptables -S FORWARD
    pass a A; section left; state | grep -E '10.244.2|fd00:1:0:2| dst '`,
  );
  expect(seen).toMatchObject({ stale: "no\n", anew: "yes\nyes\n" });
  expect(seen.forward.match(/(?<=-j )\S+/g)).toEqual(["DROP", "GARBOARD-FORWARD", "REJECT"]);
  expect(seen.left).toBe("192.0.2.0/24 via 10.244.2.0 dev garboard0 onlink \n");
});

test("a host's own routes that cover the pod range keep no node from the others' pods", async () => {
  const seen = await onTwoNodes(
    [4, 6],
    `on a sh -ec 'ip link delete garboard0; ip route add 10.0.0.0/8 via 10.0.0.9; ip route add fd00::/8 via fd00::9'
    pass a a b; section reached; ${BOTH}`,
  );
  expect(seen.reached).toBe("yes\nyes\n");
});

test("an IPv6 route by way of its range's first address is replaced, or removed if its Node is gone", async () => {
  const seen = await onTwoNodes(
    [4, 6],
    `section before; state
    on a sh -ec 'ip -6 route flush dev garboard0 proto boot; ip -6 neighbour flush dev garboard0 nud permanent
      for end in fd00:1:0:2:: fd00:1:0:3::; do
        ip neighbour add $end lladdr 02:bb:bb:bb:bb:bb dev garboard0; ip route add $end/64 via $end dev garboard0 onlink
      done'
    pass a a b; section after; state`,
  );
  expect(seen.before).toContain("fd00:1:0:2::/64 via fe80::fd00:1:0:2 dev garboard0");
  expect(seen.after).toBe(seen.before);
});

test("the running agent needs no API to set up the device and the service route, and restores both when they go", async () => {
  const seen = await onTwoNodes(
    [4],
    `has() { for _ in $(seq 150); do on a ip $1 | grep -q "$2" && echo yes && return; sleep 0.1; done; echo no; }
    on a sh -ec 'ip link delete garboard0; ip route flush proto 77'
    PROGRAM=/garboard/dist/bin/agent.cjs pass a 2>/dev/null >&2 &
    section started; has link 'garboard0.*UP'; has route 'proto 77'
    section repaired
    on a ip route flush proto 77; has route 'proto 77'
    on a sh -ec 'ip link set eth0 down; ip link set eth0 up'; has route 'proto 77'
    on a ip link set garboard0 down; has link 'garboard0.*UP'
    on a ip link delete garboard0; has link 'garboard0.*UP'`,
  );
  expect(seen).toEqual({ started: "yes\n".repeat(2), repaired: "yes\n".repeat(4) });
});

test("the next request after a certificate has rotated is made with the new one", async () => {
  const folder = scratch();
  const { cert, key, caFile } = await makeTls(folder);
  const server = createServer({ cert, key, requestCert: true, rejectUnauthorized: false }, ({ socket }, response) =>
    response.end(JSON.stringify(socket.getPeerCertificate().subject.CN)),
  ).listen(0, "127.0.0.1");
  onTestFinished(() => server.close());
  await once(server, "listening");
  let current;
  const read = async () => ({
    ca: readFileSync(caFile),
    cert: readFileSync(current.certFile),
    key: readFileSync(current.keyFile),
  });
  const route = routeTo(`127.0.0.1:${server.address().port}`);
  const client = new KubeClient([route], { read, serverName: "127.0.0.1" }, new AbortController().signal);
  for (const name of ["first", "renewed"]) {
    current = await makeCertificate(folder, name);
    expect(await client.get("/")).toBe(name);
  }
});
