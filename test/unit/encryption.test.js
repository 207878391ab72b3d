import { expect, test } from "vitest";
import { NODES } from "../../src/agent/nodes.ts";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { openingsOf } from "../../src/node/firewall/settings.ts";
import { firewall } from "../../src/providers/openstack/firewall.ts";
import { HEADER, problemsOf, scratch, write } from "../support/files.js";
import { settle } from "../support/settled.js";

// test/servers/encryption.test.js has the agent's part, on the real kernel.

const ON = { encryption: "wireguard" };
const groups = [{ name: "control", role: "control-plane", hosts: ["10.0.0.1"] }];
const fileWith = (network) => [
  {
    apiVersion: "garboard/v1",
    kind: "Cluster",
    metadata: { name: "prod" },
    spec: { kubernetes: "1.34.3", network, groups },
  },
];
const reasonsOf = ({ changes }) => changes.flatMap(({ reasons }) => reasons);

test("a plan says that encryption begins or ends, and only an encrypting node gets WireGuard", async () => {
  const plain = await settle(scratch(), fileWith({}));
  expect(reasonsOf(await plain.plan(fileWith(ON)))).toEqual(
    expect.arrayContaining(["copy wireguard", "encrypt its pods' traffic"]),
  );
  const encrypted = await settle(scratch(), fileWith(ON));
  encrypted.facts["10.0.0.1"].addresses.push({ address: "10.244.0.0", device: "garboard-wg", mtu: 1440 });
  encrypted.facts["10.0.0.1"].listening.udp.push(8473);
  expect((await encrypted.plan(fileWith(ON))).changes).toEqual([]);
  expect(reasonsOf(await encrypted.plan(fileWith({})))).toContain("stop encrypting its pods' traffic");
});

test("a running node whose port is taken is refused", async () => {
  const site = await settle(scratch(), fileWith({}));
  site.facts["10.0.0.1"].listening.udp.push(8473);
  expect(JSON.stringify(await problemsOf(site.plan(fileWith(ON))))).toContain("port 8473/udp is in use");
});

test.each([
  [{}, [8472]],
  [{ ...ON, encryptionPort: 51820 }, [8472, 51820]],
])("with %j, hosts' firewalls and security groups open %j to the nodes", async (network, ports) => {
  const { cluster } = await loadCluster(write(JSON.stringify(fileWith(network)[0])));
  const openings = openingsOf({ cluster, node: { role: "worker" } });
  expect(
    openings.filter(({ protocol, from }) => protocol === "udp" && from === "nodes").map(({ port }) => port),
  ).toEqual(ports);
  const settings = { sshAccess: [], apiAccess: [], nodePortAccess: [], subnets: [], addons: {} };
  const rules = firewall(cluster, settings, []).get("worker");
  const udp = rules.filter(({ protocol, from }) => protocol === "udp" && from === "security-group/worker-prod");
  expect(udp.map((rule) => rule.ports[0])).toEqual(ports);
});

test.each([
  ["{plugin: none, encryption: wireguard}", "only the built-in pod network"],
  ["{plugin: none, routedFrom: [192.0.2.0/24]}", "only the built-in pod network"],
  ["{port: 8473, encryption: wireguard}", "VXLAN uses port 8473"],
  ["{encryption: wireguard, encryptionPort: 30001}", "a NodePort Service"],
])("network: %s is refused", async (network, message) => {
  const text = `${HEADER}  kubernetes: 1.34.3\n  network: ${network}\n  groups: ${JSON.stringify(groups)}\n`;
  expect(JSON.stringify(await problemsOf(loadCluster(write(text))))).toContain(message);
});

test("the agent keeps no key that wg would refuse, so one Node cannot stop the others' changes", () => {
  const kept = (key) =>
    NODES.keep({ metadata: { name: "a", annotations: { "garboard/wireguard-key": key } }, spec: {}, status: {} })
      .publicKey;
  const key = Buffer.alloc(32, 251).toString("base64");
  expect([key, "none", `${key} remove`, `${"B".repeat(43)}=`].map(kept)).toEqual([key, "none", undefined, undefined]);
});
