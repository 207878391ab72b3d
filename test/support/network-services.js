import { expect } from "vitest";

// Checks of the nodes on which systemd-networkd, systemd-resolved and NetworkManager are in charge.

const OURS = /^(garboard0|cni0|veth)/;

/** A careless operator's file, with which networkd would configure every device that appears. */
export function addCatchAll(lab, name) {
  const network = "[Match]\nName=!lo\n[Link]\nRequiredForOnline=no\n[Network]\nDHCP=yes\n";
  return lab.sh(name, 'printf %s "$1" >/etc/systemd/network/99-all.network; networkctl reload', network);
}

/** By device, what the host's network service makes of it. */
async function deviceStates(lab, name) {
  const list = `if command -v nmcli >/dev/null; then nmcli --terse --fields DEVICE,STATE device
    else networkctl list --no-legend | awk '{ print $2 ":" $5 }'; fi`;
  return (await lab.sh(name, list))
    .trim()
    .split("\n")
    .map((line) => line.split(":"));
}

/** The host must be running a pod. */
export async function checkUnmanaged(lab, name) {
  const states = await deviceStates(lab, name);
  expect(Object.fromEntries(states).eth0).toMatch(/^(configured|connected)$/);
  const ours = states.filter(([device]) => OURS.test(device));
  expect(ours.length).toBeGreaterThanOrEqual(3);
  expect(ours.filter(([, state]) => state !== "unmanaged")).toEqual([]);
}

/** Whether the host's network service takes a device with a pod's name, as it does on a host that is no node. */
export async function takesPodDevice(lab, name) {
  await lab.sh(name, "ip link add veth0123abcd up type veth peer other; ip link set other up");
  const settled = async (device) => Object.fromEntries(await deviceStates(lab, name))[device];
  await expect.poll(() => settled("other"), { interval: 200 }).toMatch(/^(configur|connecting|disconnected)/);
  const state = await settled("veth0123abcd");
  await lab.sh(name, "ip link delete other");
  return state !== "unmanaged";
}

/** Runs a script on a host, and returns the IPv4 addresses, routes and rules that were deleted meanwhile. */
export async function lossesDuring(lab, name, script) {
  const watch = `ip -4 -oneline monitor address route rule >/run/events & sleep 0.3
    ${script}
    sleep 1; kill $!; grep ^Deleted /run/events || true`;
  return (await lab.sh(name, watch)).split("\n").filter(Boolean);
}

/** With a route and a rule on the host's own device, as Calico adds them. */
export function restartNetworkd(lab, name) {
  const foreign = (verb) => `ip route ${verb} 192.0.2.0/24 dev eth0 proto bird; ip rule ${verb} fwmark 7 table 7`;
  const restart = `${foreign("add")}; systemctl restart systemd-networkd systemd-resolved
    /usr/lib/systemd/systemd-networkd-wait-online --interface eth0 --timeout 60`;
  return lossesDuring(lab, name, restart).finally(() => lab.attempt(name, foreign("delete")));
}

export function restartNetworkManager(lab, name) {
  return lossesDuring(lab, name, "systemctl restart NetworkManager; nm-online --quiet; nmcli device reapply eth0 >&2");
}

/** Answers every question with the address 192.0.2.53. */
const NAME_SERVER = String.raw`
  $socket = IO::Socket::INET->new(LocalPort => 53, Proto => "udp") or die;
  while ($socket->recv($query, 512)) {
    ($id, $question) = $query =~ /^(..).{10}(.*?\0....)/s;
    $socket->send($id . pack("n5", 0x8180, 1, 1, 0, 0) . $question . pack("n3NnC4", 0xc00c, 1, 1, 1, 4, 192, 0, 2, 53));
  }`;

/** Puts a CoreDNS pod on the host with systemd-resolved, and moves that host to a name server on the host `outside`. */
export async function checkNewNameServer(lab, name, outside) {
  const serve = 'printf %s "$1" >/root/names.pl; systemd-run --quiet perl -MIO::Socket::INET /root/names.pl';
  await lab.sh(outside, serve, NAME_SERVER);
  const inSystem = (...args) => lab.kubectl(["--namespace", "kube-system", ...args]);
  const { template } = (await lab.get("-n", "kube-system", "deployment", "coredns")).spec;
  const metadata = { name: "dns", namespace: "kube-system", labels: template.metadata.labels };
  const spec = { ...template.spec, nodeName: name, terminationGracePeriodSeconds: 1 };
  spec.containers[0].readinessProbe.periodSeconds = 1;
  await lab.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata, spec }));
  await inSystem("wait", "pod/dns", "--for=condition=Ready", "--timeout=60s");
  const status = async () => (await lab.get("-n", "kube-system", "pod", "dns")).status;
  const lookUp = ["timeout 2 /opt/garboard/bin/busybox nslookup -type=a example.test. $1", (await status()).podIP];

  await lab.sh(name, 'resolvectl dns eth0 "$1"', lab.address(outside));
  await expect.poll(() => lab.sh(name, ...lookUp), { timeout: 40_000 }).toContain("192.0.2.53");
  expect((await status()).containerStatuses).toMatchObject([{ restartCount: 0 }]);
  await lab.sh(name, "resolvectl revert eth0");
  await inSystem("delete", "pod", "dns", "--wait=false");
}
