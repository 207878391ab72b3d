import { join } from "node:path";
import { expect, test } from "vitest";
import { createCa, DAY, issue } from "../../src/pki/certificates.ts";
import { installServers } from "../support/api-server.js";
import { scratch, write } from "../support/files.js";
import { run } from "../support/run.js";

// The agent's reconciler and a real etcd with two addresses, in namespaces of their own. Packets to the second get lost.

const HOST = `
  mount -t tmpfs none /var/lib; mkdir /var/lib/upper /var/lib/work
  mount -t overlay none -o lowerdir=/etc,upperdir=/var/lib/upper,workdir=/var/lib/work /etc
  install -D -m 644 etcd-servers /etc/kubernetes/bootstrap/etcd-servers
  install -D ca.crt /etc/kubernetes/pki/etcd/ca.crt
  for kind in crt key; do cp peer.$kind /etc/kubernetes/pki/apiserver-etcd-client.$kind; done
  ip link set lo up
  for address in 192.0.2.1 192.0.2.2; do ip address add $address dev lo; done
  ip rule add priority 10 table local; ip rule delete priority 0
  "$1" --data-dir /var/lib/etcd --unsafe-no-fsync --listen-client-urls https://0.0.0.0:2379 --advertise-client-urls https://192.0.2.1:2379 \\
    --cert-file peer.crt --key-file peer.key --trusted-ca-file ca.crt --client-cert-auth >etcd.log 2>&1 &
  until grep -qs 'serving client requests on' etcd.log; do kill -0 $! || { cat etcd.log >&2; exit 1; }; sleep 0.1; done
  "$2" --input-type module -e "$3"`;

const SCENARIO = `
  import { execSync } from "node:child_process";
  import { once } from "node:events";
  import { connect } from "node:net";
  import { etcdConnections } from "${new URL("../../dist/agent/etcd-connections.js", import.meta.url)}";
  const held = ["192.0.2.1", "192.0.2.2"].map((host) => connect(2379, host).on("error", () => {}).resume());
  await Promise.all(held.map((socket) => once(socket, "connect")));
  async function pass() {
    await etcdConnections.reconcile({ log: console.log });
    await new Promise((resolve) => setTimeout(resolve, 50));
    console.log(held.map((socket) => (socket.destroyed ? "closed" : "open")).join());
  }
  await pass();
  execSync("ip rule add priority 1 to 192.0.2.1 blackhole; ip rule add priority 2 to 192.0.2.2 blackhole");
  await pass();
  execSync("ip rule delete priority 1");
  await pass();
  process.exit();`;

test("the connections to an etcd host that has gone silent are closed, but only while another answers", async () => {
  const [folder, ca, bin] = [scratch(), await createCa("etcd"), await installServers()];
  const names = ["192.0.2.1", "192.0.2.2"];
  const { cert, key } = await issue(ca, { commonName: "peer", usage: "peer", names, lifetime: DAY });
  const servers = `${names.map((address) => `https://${address}:2379`)}\n`;
  const files = { "ca.crt": ca.cert, "peer.crt": cert, "peer.key": key, "etcd-servers": servers };
  for (const [name, content] of Object.entries(files)) write(content, name, folder);
  const namespaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
  const command = [...namespaces, "sh", "-ec", HOST, "sh", join(bin, "etcd"), process.execPath, SCENARIO];
  expect((await run(command, { cwd: folder })).split("\n")).toEqual([
    "open,open",
    "open,open",
    "etcd at 192.0.2.2:2379 does not answer, so the connections to it are closed",
    "open,closed",
    "",
  ]);
});
