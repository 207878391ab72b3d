import { expect, test } from "vitest";
import { localEndpoints } from "../../src/agent/policy/enforcer.ts";
import { keepPod, parsePodList } from "../../src/agent/policy/pods.ts";
import { podList } from "../../src/agent/policy/publisher.ts";
import { rulesFor } from "../../src/agent/policy/rules.ts";
import { difference } from "../../src/agent/policy/tables.ts";
import { scratch } from "../support/files.js";
import { settle } from "../support/settled.js";

// test/servers/network-policy.test.js has what the rules do in a real kernel.

const endpoint = (address, labels = {}) => ({ namespace: "shop", labels, addresses: [address], ports: [] });

function rules(spec, local, remote = []) {
  const policies = [{ metadata: { namespace: "shop", name: "p" }, spec: { policyTypes: ["Ingress"], ...spec } }];
  return rulesFor({ versions: [4], policies, namespaces: new Map([["shop", {}]]), local, remote });
}

test("a new peer adds one element and ends the cache of flows, and the same objects change nothing", () => {
  const spec = { podSelector: { matchLabels: { app: "db" } }, ingress: [{ from: [{ podSelector: {} }] }] };
  const [local, remote] = [[endpoint("10.244.0.2", { app: "db" })], [endpoint("10.244.1.2")]];
  expect(difference(rules(spec, local, remote), rules(spec, local, remote))).toBe("");
  const change = difference(rules(spec, local), rules(spec, local, remote));
  expect(change.match(/^\w+ (element|set) .*/gm)).toEqual([
    expect.stringMatching(/^add element .* \{ 10.244.1.2 \}$/),
    expect.stringMatching(/^delete set .* passed4-/),
  ]);
});

test.each([
  [[{ cidr: "10.0.0.0/8", except: ["10.0.0.0/9", "10.0.0.0/16", "10.255.0.0/16"] }], ["10.128.0.0-10.254.255.255"]],
  [[{ cidr: "10.0.0.0/24", except: ["10.0.0.7/32"] }, { cidr: "10.0.0.7/29" }], ["10.0.0.0-10.0.0.255"]],
  [[{ cidr: "10.0.0.0/8", except: ["010.1.0.0/16"] }, { cidr: "::/0" }], []],
])("the blocks %j admit %j", (blocks, wanted) => {
  const { inet } = rules({ ingress: [{ from: blocks.map((ipBlock) => ({ ipBlock })) }] }, [endpoint("10.244.0.2")]);
  const sets = [...inet.sets].filter(([name]) => name.startsWith("blocks"));
  expect(sets.flatMap(([, { elements }]) => [...elements.keys()])).toEqual(wanted);
});

test("a pod that the API does not list is closed, whatever its address's former owner was allowed", () => {
  const former = { uid: "old", endpoint: endpoint("10.244.0.2", { app: "db" }) };
  const local = localEndpoints(
    [{ namespace: "shop", uid: "new", device: "veth0", addresses: ["10.244.0.2"] }],
    [former],
  );
  const { inet } = rules({ podSelector: { matchLabels: { app: "db" } }, ingress: [{}] }, local);
  expect([...inet.sets.get("ingress4").elements]).toEqual([["10.244.0.2", "drop"]]);
});

test("of a Pod are kept a sidecar's named ports and a static pod's own uid, and no address that it has given back", () => {
  const ports = (name) => [{ name, protocol: "TCP", containerPort: 80 }];
  const initContainers = [{ ports: ports("init") }, { ports: ports("sidecar"), restartPolicy: "Always" }];
  const metadata = { uid: "mirror", annotations: { "kubernetes.io/config.mirror": "static" } };
  const spec = { nodeName: "a", containers: [{ ports: ports(undefined) }], initContainers };
  const status = { phase: "Succeeded", podIPs: [{ ip: "10.244.0.2" }] };
  expect(keepPod({ metadata, spec, status })).toMatchObject({
    uid: "static",
    endpoint: { addresses: [], ports: [{ name: "sidecar" }] },
  });
  expect(keepPod({ metadata, spec: { ...spec, hostNetwork: true }, status })).toBeUndefined();
});

test("a node's list leaves out an address that is not its own or that two pods show, and what would not fit", () => {
  const pods = ["10.244.1.2", "10.244.2.2", "10.244.1.3", "10.244.1.3"].map((address) => endpoint(address));
  const huge = endpoint("10.244.1.4", { text: "x".repeat(1 << 20) });
  expect(parsePodList(podList([huge, ...pods], ["10.244.1.0/24"]))).toEqual([pods[0]]);
});

test("an edited list yields only addresses and port numbers", () => {
  const edited = { ...endpoint("no address"), ports: [{ name: "web", port: "eighty" }] };
  expect(parsePodList(JSON.stringify([edited]))).toMatchObject([{ addresses: [], ports: [] }]);
  for (const text of [undefined, "{", "[1]"]) expect(parsePodList(text)).toEqual([]);
});

test.each([
  ["vxlan", ["begin to enforce NetworkPolicy: a/1, a/2, a/3, a/4, a/5, b/1"]],
  ["none", []],
])("with the plugin %s, the plan for a node of an earlier release says %j", async (plugin, wanted) => {
  const groups = [{ name: "control", role: "control-plane", hosts: ["10.0.0.1"] }];
  const spec = { kubernetes: "1.34.3", network: { plugin }, groups };
  const documents = [{ apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" }, spec }];
  const { facts, api, plan } = await settle(scratch(), documents);
  api.policies = ["b/1", "a/1", "a/2", "a/3", "a/4", "a/5"];
  expect((await plan(documents)).changes).toEqual([]);

  const { installation } = facts["10.0.0.1"];
  installation.files = installation.files.filter(({ path }) => !path.endsWith("/garboard-policy"));
  const { changes } = await plan(documents);
  expect(changes.flatMap(({ subject, reasons }) => (subject === "cluster" ? reasons : []))).toEqual(wanted);
  expect(changes.flatMap(({ effect }) => effect ?? [])).toEqual([]);
});
