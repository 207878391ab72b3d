import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { Lab } from "../support/lab.js";
import { advertiseRouter, PREFIX } from "../support/router.js";
import { succeeded } from "../support/run.js";
import { checkWorkload } from "../support/workload.js";

// Hosts with a firewall, routes and leftovers of their own, in a dual-stack cluster. The tests run in order.

const FIREWALLED = { suite: "trixie", extraPackages: ["iptables", "nftables"] };
const DROP_IN = "/etc/systemd/system/kubelet.service.d/90-extras.conf";
const NFT_CHAIN =
  "nft add table inet own; nft add chain inet own through '{ type filter hook forward priority 0; policy drop; }'";
const VLAN = "/proc/sys/net/ipv4/conf/eth0.100/rp_filter";
const OWN_SETTINGS = `
  iptables -S; ip6tables -S; hostname -f; ls /etc/sysctl.d
  cd /proc/sys/net/ipv6/conf; grep . all/forwarding eth0/accept_ra default/accept_ra ${VLAN}`;

const lab = new Lab();
let stopRouter;
let found;

function describe({ sysctls, ...more } = {}) {
  const worker = { address: lab.address("w"), sysctls: { "net.ipv4.conf.eth0/100.rp_filter": "1", ...sysctls } };
  const network = { pods: ["10.244.0.0/16", "fd00:1::/56"], services: ["10.96.0.0/12", "fd00:2::/112"] };
  return lab.file("used", { network, groups: lab.groups(["cp"], [worker]), ...more });
}
const apply = async (more) => lab.garboard("apply", "--yes", "-f", await describe(more));
const defaultRoute = (name) => lab.sh(name, "ip -6 route show default");

beforeAll(async () => {
  await lab.up(["cp", "w"], { cp: FIREWALLED, w: FIREWALLED });
  stopRouter = advertiseRouter(lab);
  await lab.sh("cp", "iptables -P FORWARD DROP; ip6tables -P FORWARD DROP");
  await lab.sh(
    "w",
    `iptables -A FORWARD -d 10.77.0.200 -j DROP; iptables -A FORWARD -j REJECT
    ip6tables -N last; ip6tables -A last -j REJECT; ip6tables -A FORWARD -j last
    ip link add eth0.100 link eth0 type macvlan; echo 0 >${VLAN}
    printf '127.0.0.1 localhost\\n127.0.1.1 w.corp.test w\\n' >/etc/hosts`,
  );
  for (const name of ["cp", "w"]) await vi.waitUntil(() => defaultRoute(name), 20_000);
  found = await lab.sh("w", OWN_SETTINGS);
});
afterAll(() => {
  stopRouter?.();
  return lab.down();
});

test("preflight names a leftover drop-in, flags, CNI config, closed nftables chain and clashing route", async () => {
  await lab.sh(
    "w",
    `mkdir -p /etc/systemd/system/kubelet.service.d /run/systemd/system/containerd.service.d /etc/cni/net.d
    printf '[Service]\\nEnvironment="KUBELET_EXTRA_ARGS=--network-plugin=cni"\\n' >${DROP_IN}
    printf '[Service]\\nLimitCORE=0\\n' >/etc/systemd/system/kubelet.service.d/50-harmless.conf
    printf '[Service]\\nExecStart=\\nExecStart=/usr/bin/containerd\\n' >/run/systemd/system/containerd.service.d/old.conf
    echo KUBELET_EXTRA_ARGS=--max-pods=3 >/etc/default/kubelet; echo {} >/etc/cni/net.d/00-a.conf
    ip route add 10.244.7.0/24 via 10.77.0.1; ${NFT_CHAIN}`,
  );
  const { status, stderr } = await apply();
  for (const text of [
    `${DROP_IN} changes the command line of the kubelet`,
    "/etc/default/kubelet changes",
    "old.conf changes the command line of containerd",
    "00-a.conf would be used",
    'chain inet own through has "policy drop"',
    "its route on eth0 to 10.244.7.0/24 overlaps the pod range",
  ]) {
    expect.soft(stderr).toContain(text);
  }
  expect.soft(stderr).not.toContain("harmless");
  expect.soft(status).toBe(1);
  await lab.sh(
    "w",
    `rm /run/systemd/system/containerd.service.d/old.conf /etc/default/kubelet /etc/cni/net.d/00-a.conf
    ip route delete 10.244.7.0/24; nft delete table inet own`,
  );
});

test("with that check ignored, the kubelet's crash loop fails the join, and the drop-in is blamed", async () => {
  const { stderr } = await apply({ preflight: { ignore: ["leftovers"] } });
  const restarts = Number(
    await lab.sh("w", `systemctl show -p NRestarts --value kubelet; rm ${DROP_IN}; systemctl daemon-reload`),
  );
  expect(stderr).toMatch(/error: w: the kubelet did not start\n.*\n.*unknown flag: --network-plugin/);
  expect(stderr).toContain(`hint: ${DROP_IN} on the host sets --network-plugin`);
  expect(restarts).toBeLessThan(20);
});

test("pods work behind a rule or a policy that refuses all forwarding, and the host's other rules come first", async () => {
  const file = await describe();
  await lab.apply(file);
  expect(await checkWorkload(lab.kubectl)).toEqual(["cp", "w"]);
  expect(await lab.sh("w", "iptables -S FORWARD")).toMatch(/10.77.0.200.*GARBOARD-FORWARD.*-j REJECT/s);
  expect(await lab.sh("w", "ip6tables -S FORWARD")).toMatch(/GARBOARD-FORWARD.*-j last/s);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("used: no changes\n");
});

test("a host keeps its advertised route and address, and its full name; a VLAN's sysctl is set", async () => {
  expect(await defaultRoute("w")).toContain("proto ra");
  await lab.sh("cp", "ip -6 route flush default; ip -6 address flush dev eth0 scope global");
  await expect.poll(() => defaultRoute("cp"), { timeout: 15_000 }).toContain("proto ra");
  expect(await lab.sh("cp", "ip -6 address show dev eth0")).toContain(PREFIX.slice(0, -1));
  expect(await lab.sh("w", `hostname -f; cat ${VLAN}`)).toBe("w.corp.test\n1\n");
  const later =
    "ip link add eth7 link eth0 type macvlan; cd /proc/sys/net/ipv6/conf; cat eth7/accept_ra cni0/accept_ra garboard0/accept_ra";
  expect(await lab.sh("cp", later)).toBe("2\n0\n0\n");
});

test("a rule that is put first later does not cut the pods off", async () => {
  await lab.sh("w", "iptables -I FORWARD -j DROP");
  await expect
    .poll(() => lab.sh("w", "iptables -S FORWARD"), { timeout: 30_000 })
    .toMatch(/GARBOARD-FORWARD\n-A FORWARD -j DROP/);
  await lab.sh("w", "iptables -D FORWARD -j DROP");
});

test("a rule that stops pods fails the next change by name, until it is gone", async () => {
  const change = { sysctls: { "net.ipv4.conf.eth0/100.rp_filter": "2" } };
  await lab.sh("w", "iptables -I FORWARD -i cni0 -j REJECT");
  const failed = await apply(change);
  await lab.sh("w", "iptables -D FORWARD -i cni0 -j REJECT");
  expect(failed.stderr).toMatch(/error: w: its pods cannot reach .*\n.*"iptables -A FORWARD -i cni0 -j REJECT/);
  expect((await lab.garboard("plan", "-f", await describe(change))).stdout).toContain("wait until it works");

  await lab.sh("w", NFT_CHAIN);
  const again = await apply(change);
  await lab.sh("w", "nft delete table inet own");
  expect(again.stderr).toMatch(/nft chain inet own through: .*policy drop/);
  succeeded(await apply(change));
  expect(await lab.sh("w", "grep -rl garboard-probe /run/garboard/addresses || true")).toBe("");
});

test("delete puts back the firewall, the kernel's settings and the name", async () => {
  succeeded(await lab.garboard("delete", "used", "--yes"));
  expect(await lab.sh("w", OWN_SETTINGS)).toBe(found);
  expect(await defaultRoute("w")).toContain("proto ra");
});
