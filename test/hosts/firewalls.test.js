import { afterAll, beforeAll, expect, test } from "vitest";
import { reset } from "../../src/cluster/steps/install.ts";
import { probePorts } from "../../src/cluster/steps/ports.ts";
import { runSteps } from "../../src/engine/run.ts";
import { gatherFacts, perform } from "../../src/host/actions.ts";
import { SshPool } from "../../src/host/ssh.ts";
import { Secrets } from "../../src/spec/secrets.ts";
import { firewallRules, getsThrough, switchOn } from "../support/firewalls.js";
import { Lab } from "../support/lab.js";
import { RHEL_LIKE, UBUNTU_LIKE } from "../support/setup.js";
import { fileOf, planFor, recordOf, refusals } from "../support/world.js";

// The planner's firewall steps and probes, on the real ufw and firewalld, with no Kubernetes. The tests run in order.

const NAMES = ["ufw", "firewalld", "bare"];
const [UFW, FIREWALLD, BARE] = ["10.77.0.11", "10.77.0.12", "10.77.0.13"];
const DUAL_STACK = { pods: ["10.244.0.0/16", "fd00:1::/56"], services: ["10.96.0.0/12", "fd00:2::/112"] };

const lab = new Lab();
const secrets = new Secrets();
const { signal } = new AbortController();
const pool = new SshPool({ signal, secrets });
const connectionTo = (address) =>
  pool.to({
    address,
    ssh: { ...lab.network.ssh, user: "ops", configFile: "/dev/null" },
    namespace: lab.network.namespace,
  });
const runtime = {
  secrets,
  perform: (host, action, control) =>
    perform(connectionTo(host.nodeAddress), action, control, { secrets, verbose: false }),
};
const bothRules = () => Promise.all(["ufw", "firewalld"].map((name) => firewallRules(lab, name)));
let record;
let found;

async function plan(spec = {}, workers = [BARE]) {
  const look = async (address) => [address.slice(-2), await gatherFacts(connectionTo(address), [], signal)];
  const hosts = Object.fromEntries(await Promise.all([UFW, FIREWALLD, BARE].map(look)));
  const file = await fileOf([UFW, FIREWALLD], workers, { copies: "direct", network: DUAL_STACK, ...spec });
  const others = { bare: { facts: hosts[13] } };
  const planned = await planFor(file, { hosts, record, others });
  if (planned.steps.some(({ id }) => id === "cluster/record")) record = await recordOf(planned);
  return planned;
}

const reasonsOf = ({ changes }, name) =>
  changes
    .flatMap(({ subject, reasons }) => (subject === name ? reasons : []))
    .filter((one) => /ufw|firewall/.test(one));

/** Runs the steps with these names, and resolves to the problems. */
async function carryOut({ steps }, names = /\/(claim|(close-)?firewall|ports)$/) {
  const some = steps.map((step) => (names.test(step.id) ? step : { ...step, run: async () => {} }));
  const problems = {};
  const emit = ({ type, step, problem }) => type === "step-failed" && Object.assign(problems, { [step.id]: problem });
  await runSteps(some, runtime, { signal, emit }).catch(() => {});
  return problems;
}

beforeAll(async () => {
  await lab.up(NAMES, { ufw: UBUNTU_LIKE, firewalld: RHEL_LIKE });
  await Promise.all(["ufw", "firewalld"].map((name) => switchOn(lab, name, name)));
  // One rule that only the runtime has, and the same one as ours that the runtime has yet to get.
  await lab.sh(
    "firewalld",
    `firewall-cmd --add-port 5555/tcp
    firewall-cmd --permanent --add-rich-rule 'rule port port="30000-32767" protocol="tcp" accept'`,
  );
  found = await bothRules();
});
afterAll(async () => {
  await pool.close();
  await lab.down();
});

test("with `leave`, each closed port is named with both its ends and the command that opens it", async () => {
  const problems = await carryOut(await plan({ firewall: "leave" }));
  expect(Object.keys(problems).sort()).toEqual(["bare/ports", "firewalld/ports", "ufw/ports"]);
  const { message, hint } = problems["ufw/ports"];
  expect(message).toContain(
    `firewalld (${FIREWALLD}) cannot reach ufw (${UFW}) on 2379/tcp, 2380/tcp, 6443/tcp, 10250/tcp, 8472/udp: no answer`,
  );
  expect(message).toContain(`ufw (${UFW}) cannot reach firewalld (${FIREWALLD}) on 2379/tcp, 2380/tcp`);
  expect(hint).toContain(`\`ufw allow proto tcp from ${FIREWALLD} to any port 2379\``);
  expect(hint).toContain(
    `\`firewall-cmd --zone public --add-rich-rule 'rule family="ipv4" source address="${UFW}" port port="2379" protocol="tcp" accept'\``,
  );
  expect(problems["bare/ports"].message).not.toContain("cannot reach bare");
  expect(await bothRules()).toEqual(found);
});

test("with `manage`, the plan shows the rules, the probes pass, and a worker is still kept from etcd", async () => {
  const spec = { api: { virtualIP: "10.77.0.100" } };
  const planned = await plan(spec);
  expect(reasonsOf(planned, "ufw")).toEqual([
    // The operator has the UDP NodePorts open already.
    "ufw: allow 6443/tcp, 30000-32767/tcp, forwarding to 10.244.0.0/16, forwarding to fd00:1::/56 from anyone",
    "ufw: allow 2379-2380/tcp, VRRP from firewalld",
    "ufw: allow 8472/udp, 10250/tcp from bare, firewalld",
    "ufw: allow all traffic, forwarding from 10.244.0.0/16, fd00:1::/56",
  ]);
  expect(await carryOut(planned)).toEqual({});
  const again = await plan(spec);
  expect(NAMES.flatMap((name) => reasonsOf(again, name))).toEqual([]);
  const toEtcd = [UFW, FIREWALLD].map((address) => getsThrough(lab, "bare", address, 2379));
  expect(await Promise.all(toEtcd)).toEqual([false, false]);
  expect(await lab.sh("firewalld", "firewall-cmd --list-ports")).toContain("5555/tcp");
  expect(await lab.sh("bare", "ss -Hltun | grep -E ':(8472|10250) ' || true")).toBe("");
});

// The soak run has these too.
if (process.env.GARBOARD_SOAK) {
  test("a rule deleted by hand is drift, and a node in a zone of its own gets its rules there", async () => {
    await lab.sh("ufw", "ufw delete allow proto udp from $1 to any port 8472", BARE);
    await lab.sh("firewalld", "firewall-cmd --zone work --add-source $1", BARE);
    const planned = await plan();
    expect(reasonsOf(planned, "ufw")).toEqual([
      "ufw: allow 8472/udp from bare",
      "ufw: stop allowing VRRP from firewalld",
    ]);
    expect(reasonsOf(planned, "firewalld")).toContain("firewalld (work): allow 8472/udp, 10250/tcp from bare");
    expect(await carryOut(planned)).toEqual({});
  });

  test("a zone that takes the pods' range is refused", async () => {
    await lab.sh("firewalld", "firewall-cmd --zone internal --add-source 10.128.0.0/9");
    expect(await refusals(plan())).toEqual([
      expect.stringContaining("zone internal takes the pods' range 10.244.0.0/16"),
    ]);
    await lab.sh("firewalld", "firewall-cmd --zone internal --remove-source 10.128.0.0/9");
  });

  test("a running node's VXLAN port is probed through its device, and a rule that rejects is not taken for an idle port", async () => {
    const [from, to] = ["bare", "ufw"].map((name) => ({ name, nodeAddress: lab.address(name) }));
    const links = [
      { from, to, protocol: "udp", port: 8472, end: "service" },
      { from, to, protocol: "tcp", port: 10250, end: "service" },
      { from, to, protocol: "tcp", port: 6443, end: "service" },
    ];
    const explain = (closed) => ({ message: closed.map(({ port, outcome }) => `${port} ${outcome}`).join() });
    const probe = () => carryOut({ steps: [probePorts(from, links, explain)] });
    await lab.sh(
      "ufw",
      `ip link add garboard0 up type vxlan id 1 local $1 dstport 8472 nolearning
    systemd-run --quiet systemd-socket-activate --listen 10250 sleep 60`,
      UFW,
    );
    expect(await probe()).toEqual({});
    await lab.sh("ufw", "iptables -I INPUT -s $1 -j REJECT", BARE);
    expect((await probe())["bare/ports"].message).toBe("bare: 10250 refused,8472 no answer");
    await lab.sh("ufw", "iptables -D INPUT -s $1 -j REJECT; ip link delete garboard0", BARE);
  });

  test("a removed host's address goes, and going to `leave` changes no rule", async () => {
    await lab.sh("firewalld", "firewall-cmd --zone work --remove-source $1", BARE);
    expect(await carryOut(await plan({}, []), /firewall$/)).toEqual({});
    const rules = await bothRules();
    expect(rules.join()).not.toContain(BARE);
    record.hosts = record.hosts.filter(({ name }) => name !== "bare");

    expect(await carryOut(await plan({ firewall: "leave" }, []), /firewall$/)).toEqual({});
    expect(await bothRules()).toEqual(rules);
    expect((await lab.attempt("ufw", "ls /var/lib/garboard/firewall/settings.json")).status).not.toBe(0);
  });
}

test("a reset takes back exactly garboard's rules, also from a firewall that is off", async () => {
  await lab.sh("ufw", "ufw disable");
  await lab.sh("firewalld", "systemctl stop firewalld");
  expect(await carryOut({ steps: record.hosts.slice(0, 2).map((host) => reset(host, record.id)) }, /reset/)).toEqual(
    {},
  );
  await lab.sh("ufw", "ufw --force enable");
  await lab.sh(
    "firewalld",
    `systemctl start firewalld; firewall-cmd --add-port 5555/tcp
    firewall-cmd --remove-rich-rule 'rule port port="30000-32767" protocol="tcp" accept'`,
  );
  expect(await bothRules()).toEqual(found);
});
