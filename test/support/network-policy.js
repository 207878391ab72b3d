import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { applyAll, compareWithReference } from "./policy/compare.js";
import { account, Draw, namespace, PORTS, pod, policy } from "./policy/draw.js";
import { startProber } from "./policy/prober.js";

// NetworkPolicy on a lab's cluster, whose nodes have the names of their hosts.

const NODE = "/opt/garboard/bin/node";
const IN_POD = `exec nsenter --net="$(grep -h "$0" /var/lib/cni/results/garboard-* | grep -o '/var/run/netns/[^"]*' | head -n 1)" "$@"`;

export async function waitForPods(lab, selector, isDone) {
  for (const end = performance.now() + 300_000; ; await sleep(500)) {
    const { items } = await lab.get("pods", "--all-namespaces", "--selector", selector);
    const late = items.filter(({ status }) => !isDone(status));
    if (late.length === 0) return items;
    assert.ok(performance.now() < end, JSON.stringify(late.map(({ metadata, status }) => [metadata.name, status])));
  }
}

/** Puts a prober into the network namespace of a Pod that runs. */
export async function actorOf(lab, { metadata, spec, status }) {
  const prober = await startProber(lab.machines.get(spec.nodeName).inside("sh", "-c", IN_POD, metadata.uid, NODE));
  const addresses = status.podIPs.map(({ ip }) => ip);
  return { name: metadata.name, node: spec.nodeName, pod: { metadata, spec }, prober, addresses };
}

function serviceFor({ metadata: { name, namespace } }) {
  const ports = PORTS.flatMap((targetPort) =>
    ["TCP", "UDP"].map((protocol) => {
      return { name: `${protocol.toLowerCase()}-${targetPort}`, protocol, port: targetPort - 6000, targetPort };
    }),
  );
  const spec = { selector: { probed: name }, ports, ipFamilyPolicy: "PreferDualStack" };
  return { apiVersion: "v1", kind: "Service", metadata: { name, namespace }, spec };
}

/** Pods with random ports and a Service each, spread over the nodes and the namespaces. */
export async function startActors(lab, draw, { nodes, namespaces, count }) {
  const pods = Array.from({ length: count }, (_, i) => {
    const settings = { labels: { probed: `pod-${i}` }, ports: draw.containerPorts() };
    return pod(namespaces[i % namespaces.length], `pod-${i}`, nodes[Math.floor((i * nodes.length) / count)], settings);
  });
  const homes = namespaces.flatMap((name) => [namespace(name), account(name)]);
  await applyAll(lab.kubectl, [...homes, ...pods, ...pods.map(serviceFor)]);
  const { items: services } = await lab.get("services", "--all-namespaces");
  const running = await waitForPods(lab, "probed", ({ phase }) => phase === "Running");
  const withService = async (one) => ({
    ...(await actorOf(lab, one)),
    services: services.find(({ metadata }) => metadata.name === one.metadata.name).spec.clusterIPs,
  });
  return Promise.all(running.map(withService));
}

export async function hostActors(lab) {
  const { items } = await lab.get("nodes");
  const actor = async ({ metadata: { name }, spec, status }) => ({
    ...{ name, node: name, prober: await startProber(lab.machines.get(name).inside(NODE)) },
    addresses: status.addresses.filter(({ type }) => type === "InternalIP").map(({ address }) => address),
    sources: spec.podCIDRs.map((range) => range.split("/")[0]),
  });
  return Promise.all(items.map(actor));
}

/**
 * Starts pods whose one program dials a target, straight after the policy that denies them. Every tenth has a twin that
 * a second policy allows, and that must get through. No policy may isolate the targets.
 */
export async function checkFirstPackets(lab, { nodes, targets, starts }) {
  const home = "policy-first";
  const dialler = (kind, i, port) => {
    const command = ["nc", "-w", "2", targets[i % targets.length].addresses[0], String(port)];
    const node = nodes[Math.floor(i / targets.length) % nodes.length];
    return pod(home, `${kind}-${i}`, node, { labels: { first: kind }, restartPolicy: "Never", command });
  };
  // A busy runtime can fail to start a container, so there are spares.
  const pods = Array.from({ length: Math.ceil(starts * 1.04) }, (_, i) => [
    dialler("denied", i, PORTS[1]),
    ...(i % 10 === 0 ? [dialler("allowed", i, PORTS[2])] : []),
  ]).flat();
  const policies = [
    policy(home, "allow", {
      podSelector: { matchLabels: { first: "allowed" } },
      policyTypes: ["Egress"],
      egress: [{}],
    }),
    policy(home, "deny-all", { policyTypes: ["Ingress", "Egress"] }),
  ];
  await Promise.all(targets.map(({ prober }) => prober.heard()));
  await applyAll(lab.kubectl, [namespace(home), account(home), ...policies, ...pods]);
  const ended = await waitForPods(lab, "first", ({ phase }) => ["Succeeded", "Failed"].includes(phase));

  const exits = (kind) =>
    ended.flatMap(({ metadata, status }) => {
      const { reason, message, exitCode } = status.containerStatuses[0].state.terminated;
      if (metadata.labels.first !== kind) return [];
      if (reason === "StartError") console.log(`${metadata.name} never ran: ${message}`);
      return reason === "StartError" ? [] : exitCode;
    });
  const [denied, allowed] = [exits("denied"), exits("allowed")];
  assert.deepEqual([new Set(denied), new Set(allowed)], [new Set([1]), new Set([0])]);
  assert.ok(denied.length >= starts, `only ${denied.length} ran`);
  const heard = (await Promise.all(targets.map(({ prober }) => prober.heard()))).flat();
  assert.deepEqual([...new Set(heard.map((line) => line.replace(/.* /, "")))], [String(PORTS[2])]);
  await lab.kubectl(["delete", "namespace", home, "--wait=false"]);
}

/** The short form, for any cluster of the built-in network with two Ready nodes or more. */
export async function checkNetworkPolicy(lab) {
  const draw = new Draw(16);
  const nodes = (await lab.get("nodes")).items.map(({ metadata }) => metadata.name).slice(-2);
  const namespaces = ["policy-a", "policy-b"];
  const actors = await startActors(lab, draw, { nodes, namespaces, count: 4 });
  try {
    await checkFirstPackets(lab, { nodes, targets: [actors[0]], starts: 1 });
    await compareWithReference({ kubectl: lab.kubectl, draw, actors, rounds: 2, probes: 150 });
  } finally {
    for (const { prober } of actors) prober.stop();
  }
  await lab.kubectl(["delete", "namespace", ...namespaces, "--wait=false"]);
}
