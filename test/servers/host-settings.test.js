import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { run } from "../support/run.js";

// The real system.sh, with a network, /etc and /var/lib of its own.

const SYSTEM = fileURLToPath(new URL("../../assets/node/system.sh", import.meta.url));
const HOST = `
  mount -t tmpfs none /var/lib
  mkdir -p /var/lib/upper /var/lib/work /var/lib/garboard/found
  mount -t overlay none -o lowerdir=/etc,upperdir=/var/lib/upper,workdir=/var/lib/work /etc
  mkdir -p /etc/kubernetes/bootstrap /etc/sysctl.d /etc/modules-load.d
  echo w >/etc/kubernetes/bootstrap/hostname
  echo '192.0.2.1 w' >/etc/kubernetes/bootstrap/hosts
  : >/etc/modules-load.d/garboard.conf
  echo 'net.ipv6.conf.all.forwarding = 1' >/etc/sysctl.d/99-zz-garboard.conf
  cd /proc/sys/net/ipv6/conf
  echo 0 >default/accept_dad
  echo 1 >default/accept_ra
  ip link add eth0.100 type veth peer eth1
  system() { sh "$0" "$1"; }`;

const onHost = (script) => run(["unshare", "--mount", "--net", "--uts", "sh", "-ec", `${HOST}\n${script}`, SYSTEM]);

test("an interface on which the kernel does not listen to routers is left alone, and all is put back", async () => {
  const show = "echo $(cat eth0.100/accept_ra eth1/accept_ra all/forwarding)";
  const output = await onHost(`echo 0 >eth1/accept_ra; system apply; system check; ${show}; system undo; ${show}`);
  expect(output).toBe("2 0 1\n1 0 0\n");
});

test("a host that was a router does not begin to listen to others", async () => {
  expect(await onHost("echo 1 >all/forwarding; system apply; cat eth1/accept_ra")).toBe("1\n");
});

test("the file's own accept_ra wins", async () => {
  const output = await onHost(`
    echo 'net.ipv6.conf.eth0/100.accept_ra = 0' >>/etc/sysctl.d/99-zz-garboard.conf
    system apply; system check; cat eth0.100/accept_ra`);
  expect(output).toBe("0\n");
});

test("a node that forwards already, and has lost its route, asks the routers again", async () => {
  const output = await onHost(`
    echo 1 >all/forwarding
    echo "$PWD/all/forwarding 0" >/var/lib/garboard/found/kernel
    ip link set eth0.100 up; ip link set eth1 up
    until ip -6 address show dev eth1 | grep -q fe80; do sleep 0.1; done
    asked() { awk '$1 == "Icmp6OutRouterSolicits" { print $2 }' /proc/net/snmp6; }
    asked; system apply; asked; ip token get dev eth1`);
  expect(output).toMatch(/^0\n[1-9]\d*\ntoken :: dev eth1\n$/);
});

test("check names a hostname, a line of /etc/hosts and a kernel setting that are not as they were set", async () => {
  const output = await onHost(`
    printf '192.0.2.9 w.example.com W # mine' >/etc/hosts
    echo 'net.ipv4.ip_local_port_range = 2000 3000' >>/etc/sysctl.d/99-zz-garboard.conf
    system apply; system check; sed -n 2p /etc/hosts
    hostname other; sed -i s/192.0.2.1/192.0.2.2/ /etc/hosts; echo 2000 4000 >/proc/sys/net/ipv4/ip_local_port_range
    system check; system apply; sed -i '/^# END/,$d' /etc/hosts; system check`);
  expect(output.split("\n")).toEqual([
    "192.0.2.1 w.example.com w",
    "the hostname is other",
    "garboard's block in /etc/hosts was edited",
    "/proc/sys/net/ipv4/ip_local_port_range is 2000 4000 instead of 2000 3000",
    "garboard's block in /etc/hosts was edited",
    "",
  ]);
});
