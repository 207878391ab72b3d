import { randomBytes } from "node:crypto";
import { mkdir, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { claim, copyLayer, reset } from "../../dist/cluster/steps/install.js";
import { Source, stopSharing } from "../../dist/cluster/steps/relay.js";
import { perform } from "../../dist/host/actions.js";
import { SshPool } from "../../dist/host/ssh.js";
import { digestOf, sha256 } from "../../dist/os/files.js";
import { Secrets } from "../../dist/spec/secrets.js";
import { Lab } from "../support/lab.js";
import { run } from "../support/run.js";
import { BOOKWORM } from "../support/setup.js";

// The steps by which hosts pass a layer on, on real sshd, with no cluster around them.

const lab = new Lab();
const secrets = new Secrets();
const { signal } = new AbortController();
const pool = new SshPool({ signal, secrets });
const program = randomBytes(4e6);
const record = { id: "id", cluster: { metadata: { name: "t" } } };
const hosts = {};
let layer;
let key;

const runtime = {
  secrets,
  perform(host, action, control) {
    key = action.obtain?.[6] ?? key;
    return perform(pool.to(host.target), action, control, { secrets, verbose: false });
  },
};
const carryOut = (step) => step.run(runtime, { signal, waiting() {}, progress() {}, log() {} });

async function share(name, ...clients) {
  const source = new Source(hosts[name]);
  for (const client of clients) source.clients.add(hosts[client]);
  await carryOut(source.open());
  await carryOut(source.hold(layer));
  return source;
}

/** Installs the layer, and tells whether this machine had to send it. */
async function isSentTo(name, source) {
  await lab.sh(name, "rm -f /opt/program");
  const before = await lab.bytesSent();
  await carryOut(source.supply(copyLayer(hosts[name], layer)));
  expect(await lab.sh(name, "sha256sum </opt/program")).toBe(`${sha256(program)}  -\n`);
  return (await lab.bytesSent()) - before > program.length;
}

const TRACES = `
  find /root /home -path '*/.ssh*' -printf '%p %m %u\\n' -type f -exec md5sum {} ';' | sort
  ls -d /var/lib/garboard-relay /var/lib/garboard/done/sharing /var/lib/garboard/fetched.* /run/garboard-fetch.* 2>/dev/null || true
  systemctl is-active garboard-relay || true`;
const traces = () => Promise.all(["a", "b", "old"].map((name) => lab.sh(name, TRACES)));
let found;

beforeAll(async () => {
  await lab.up(["a", "b", "old"], { old: BOOKWORM });
  // It has another port, a shell that talks, and one file of keys, whose last line has no end.
  await lab.sh(
    "old",
    `printf '%s\\n' 'Port 2222' 'AuthorizedKeysFile %h/.ssh/authorized_keys' >/etc/ssh/sshd_config.d/own.conf
    systemctl restart ssh
    chsh -s /usr/bin/tcsh ops
    echo 'printf hello' >/home/ops/.tcshrc
    printf '# mine' >>/home/ops/.ssh/authorized_keys`,
  );
  await lab.trustPort("old", 2222);
  for (const [name, ssh] of Object.entries({ a: { user: "ops" }, b: {}, old: { user: "ops", port: 2222 } })) {
    const address = lab.address(name);
    const target = { address, ssh: { ...lab.network.ssh, ...ssh }, namespace: lab.network.namespace };
    hosts[name] = { name, role: "worker", nodeAddress: address, target };
    await carryOut(claim(hosts[name], record));
  }
  const path = join(lab.folder, "layer");
  await mkdir(join(lab.folder, "opt"));
  await writeFile(join(lab.folder, "opt/program"), program);
  await run(["tar", "-czf", path, "-C", lab.folder, "opt"]);
  const content = { path, start: 0, size: (await stat(path)).size };
  layer = { name: "program", compression: "gzip", content, digest: await digestOf(content) };
  found = await traces();
});
afterAll(async () => {
  await pool.close();
  await lab.down();
});

afterEach(async () => {
  for (const host of Object.values(hosts)) await carryOut(stopSharing(host));
  expect(await traces()).toEqual(found);
});

test.each(["a", "b", "old"])("%s serves itself and the others, and is then as it was", async (name) => {
  const others = Object.keys(hosts).filter((other) => other !== name);
  const source = await share(name, ...others);
  for (const client of [name, ...others]) expect(await isSentTo(client, source)).toBe(false);
});

test("a host passes on what it got from another", async () => {
  const parent = await share("a", "b");
  const source = new Source(hosts.b);
  source.clients.add(hosts.old);
  const before = await lab.bytesSent();
  await carryOut(source.open());
  await carryOut(source.hold(layer, parent));
  await isSentTo("old", source);
  expect((await lab.bytesSent()) - before).toBeLessThan(program.length);
});

test("the key fetches layers and nothing else, from the named hosts, until the sharing ends", async () => {
  await isSentTo("b", await share("a", "b"));
  const login = `umask 077; printf %s "$1" >/run/key; shift
    ssh -i /run/key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null ops@10.77.0.11 "$@"`;
  const ask = (name, ...args) => lab.attempt(name, login, key, ...args);
  const hex = layer.digest.slice("sha256:".length);
  expect((await ask("b", hex)).status).toBe(0);
  for (const request of ["id", "../relay.sh"]) expect(await ask("b", request)).toMatchObject({ status: 1, stdout: "" });
  expect((await ask("b", "-W", "127.0.0.1:22")).stderr).toContain("administratively prohibited");
  expect((await ask("old", hex)).stderr).toContain("Permission denied");
  await carryOut(stopSharing(hosts.a));
  expect((await ask("b", hex)).stderr).toContain("Permission denied");
});

test("a layer that its source has altered is not unpacked, and is sent directly", async () => {
  const source = await share("a", "b");
  await lab.sh("a", "cd /var/lib/garboard-relay/layers; tar -czf * -C / etc/hostname");
  expect(await isSentTo("b", source)).toBe(true);
});

test("a host that cannot reach its source is sent its copy, and the others are not", async () => {
  const source = await share("a", "b", "old");
  await lab.sh("b", "ip route add unreachable 10.77.0.11");
  expect([await isSentTo("b", source), await isSentTo("old", source)]).toEqual([true, false]);
  await lab.sh("b", "ip route delete unreachable 10.77.0.11");
});

test("a source that nobody uses for ten minutes closes by itself", async () => {
  await share("old", "b");
  await lab.sh("old", "find /var/lib/garboard-relay -exec touch -d '-11 minutes' {} +");
  // This spares the wait for its next look.
  await lab.sh("old", "sh /var/lib/garboard-relay/relay.sh watch; systemctl stop garboard-relay");
  expect(await traces()).toEqual(found);
});

test("after a power cut, a reset takes the key out", async () => {
  await share("a", "b");
  await pool.to(hosts.a.target).close();
  await lab.powerOn("a");
  expect(await traces()).not.toEqual(found);
  await carryOut(reset(hosts.a, record.id));
  expect(await traces()).toEqual(found);
  await carryOut(claim(hosts.a, record));
});
