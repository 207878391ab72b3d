import { expect, test } from "vitest";
import { parseFacts } from "../../src/host/facts.ts";
import { onBareHost } from "../support/bare-host.js";
import { succeeded } from "../support/run.js";

// The real facts.sh, on a host whose mounts, network and files the test lays out.

async function factsOf(script, ...questions) {
  const host = `export CONNECTION=''; cp /usr/lib/os-release /etc; write /etc/machine-id 1\n${script}`;
  return parseFacts(succeeded(await onBareHost(`${host}\nstep facts ${questions.join(" ")}`)), 0, 0);
}

test("each folder has the space and options of the mount that it lies on, also through a link", async () => {
  const { mounts } = await factsOf(`
    mkdir '/data/a disk' /var/li
    mount -t tmpfs -o size=8m,noexec disk '/data/a disk'; mkdir '/data/a disk/opt'; rmdir /opt; ln -s '/data/a disk/opt' /opt
    mount -t tmpfs -o size=1m,nosuid below /var/lib; mount -t tmpfs -o size=3000g,ro above /var/lib
    mount -t tmpfs -o nodev beside /var/li`);
  expect(mounts.opt).toMatchObject({ size: 2 ** 23, free: 2 ** 23, options: expect.arrayContaining(["noexec"]) });
  expect(mounts.lib).toMatchObject({ size: 3000 * 2 ** 30, options: expect.arrayContaining(["ro"]) });
  expect(mounts.lib.options.join()).not.toMatch(/nosuid|nodev/);
  expect(mounts.etc.options.join()).toMatch(/^rw(?!.*noexec)/);
  expect(Object.keys(mounts).sort()).toEqual(["bin", "etc", "lib", "opt"]);
});

test("it has both families' default routes from the main table alone, the ports that listen, and settings that are absent", async () => {
  const server = `const server = net.createServer().listen(4321, "127.0.0.1", () =>
    net.connect(4321, "127.0.0.1", () => fs.writeFileSync("/tmp/connected", "")))`;
  const facts = await factsOf(
    `ip link add eth0.100 mtu 1400 type veth peer eth1; ip link add garboard0 type vxlan id 1 dstport 8555
    for device in lo eth0.100 eth1 garboard0; do ip link set $device up; done
    ip address add 192.0.2.1/24 dev eth0.100; ip address add 2001:db8::1/64 dev eth1 nodad; ip address add 10.244.0.0/32 dev garboard0
    ip route add default via 192.0.2.2; ip route add default via 2001:db8::2; ip route add default dev garboard0 table 7
    /garboard/node -e '${server}' >/dev/null 2>&1 &
    until [ -e /tmp/connected ]; do sleep 0.05; done`,
    ...["net.ipv4.conf.eth0/100.rp_filter", "net.ipv4.conf.eth9.rp_filter", "runtime=sh", "runtime=absent"],
  );
  expect(facts.addresses.toSorted((a, b) => a.device.localeCompare(b.device))).toEqual([
    { address: "192.0.2.1", device: "eth0.100", mtu: 1400, onDefaultRoute: true },
    { address: "2001:db8::1", device: "eth1", mtu: 1500, onDefaultRoute: true },
    { address: "10.244.0.0", device: "garboard0", mtu: 1500, onDefaultRoute: false },
  ]);
  expect(facts).toMatchObject({ vxlanPort: 8555, listening: { tcp: [4321] }, missingRuntimes: ["absent"] });
  expect(facts.lockedSysctls).toEqual({ "net.ipv4.conf.eth9.rp_filter": "absent" });
});

test("kubeadm's files are sent only if they were edited or deleted", async () => {
  const manifest = (tag) => `spec:\n    image: r.test:5000/x:${tag}\n    image: r.test/sidecar:9\n`;
  const { installation } = await factsOf(`
    write /var/lib/garboard/owner 'id prod cp control-plane\n'
    cd /var/lib/garboard
    write rendered/etcd.yaml '${manifest("3.5.16-0")}'; write rendered/kube-apiserver.yaml '${manifest("v1.34.3")}'
    write rendered/kube-scheduler.yaml 'a\n'
    write /etc/kubernetes/manifests/kube-apiserver.yaml 'mine\n'; cp rendered/etcd.yaml /etc/kubernetes/manifests
    write /var/lib/kubelet/config.yaml 'as it was found\n'`);
  expect(installation.versions).toMatchObject({ etcd: "3.5.16-0", "kube-apiserver": "v1.34.3" });
  expect(installation.edits).toEqual([
    { path: "/etc/kubernetes/manifests/kube-apiserver.yaml", before: manifest("v1.34.3"), after: "mine\n" },
    { path: "/etc/kubernetes/manifests/kube-scheduler.yaml", before: "a\n", after: undefined },
  ]);
});
