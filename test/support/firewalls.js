import assert from "node:assert/strict";
import { start } from "./run.js";

// Views of a lab host's firewalld or ufw from outside garboard. `hosts` is `{ ufw, firewalld }`, each a host's name.

/** Each lets SSH in, and has one rule that the cluster needs too and one that it does not. */
const SWITCH_ON = {
  ufw: `
    ufw allow 22/tcp; ufw allow 9100/tcp; ufw allow 30000:32767/udp
    ufw --force enable; systemctl enable ufw`,
  firewalld: `
    firewall-offline-cmd --zone public --add-port 30080/tcp
    firewall-offline-cmd --zone public --add-rich-rule 'rule port port="30000-32767" protocol="udp" accept'
    systemctl enable --now firewalld
    for _ in $(seq 100); do firewall-cmd --state && exit; sleep 0.2; done; exit 1`,
};

/** It stays on after a reboot. */
export function switchOn(lab, name, tool) {
  return lab.sh(name, SWITCH_ON[tool]);
}

const RULES = `
  if systemctl is-active --quiet firewalld; then
    firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones; ls /etc/firewalld/zones | grep -v '\\.old$' || true
  fi
  if grep -qs ^ENABLED=yes /etc/ufw/ufw.conf; then
    ufw status verbose; iptables -S ufw-user-input; iptables -S ufw-user-forward
  fi`;

/** As the firewall's own tool lists them: those that are in force, and those that a reboot brings. */
export function firewallRules(lab, name) {
  return lab.sh(name, RULES);
}

/** Whether packets from one host get to another's port. A refusal comes from the other's kernel, so it counts. */
export async function getsThrough(lab, from, address, port) {
  const dial = ["timeout", "2", "bash", "-c", 'exec 3<>"/dev/tcp/$0/$1"', address, String(port)];
  const { status, stderr } = await start(lab.machines.get(from).inside(...dial)).done;
  return status === 0 || stderr.includes("refused");
}

/** A stranger reaches the API, and neither etcd nor a kubelet. A worker does not reach etcd. */
export async function checkFirewalls(lab, { ufw, firewalld, outside }) {
  const roleOf = async (name) => (await lab.sh(name, "cut -d' ' -f4 /var/lib/garboard/owner")).trim();
  const roles = { [ufw]: await roleOf(ufw), [firewalld]: await roleOf(firewalld) };
  const worker = Object.keys(roles).find((name) => roles[name] === "worker");
  const expected = Object.entries(roles).flatMap(([name, role]) => [
    [outside, name, 10250, false],
    [outside, name, 30999, true],
    [outside, name, 6443, role === "control-plane"],
    ...(role === "control-plane" ? [outside, worker ?? outside].map((from) => [from, name, 2379, false]) : []),
  ]);
  const seen = expected.map(async ([from, to, port]) => [
    ...[from, to, port],
    await getsThrough(lab, from, lab.address(to), port),
  ]);
  assert.deepEqual(await Promise.all(seen), expected);
}

export function restartFirewalls(lab, { ufw, firewalld }) {
  return Promise.all([
    lab.sh(ufw, "systemctl restart ufw; ufw reload"),
    lab.sh(firewalld, "systemctl restart firewalld; firewall-cmd --reload"),
  ]);
}
