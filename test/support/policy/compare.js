import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { namespace, PORTS } from "./draw.js";
import { isAllowed } from "./reference.js";

// An actor is a pod or a host: {name, node, pod, prober, addresses}. A pod may have `services`, the addresses of a
// Service that leads to it. A host has `sources`, the addresses from which it reaches other nodes' pods.

const SETTLES_WITHIN = 40_000;

export function applyAll(kubectl, items, manager = "test") {
  const list = JSON.stringify({ apiVersion: "v1", kind: "List", items });
  return kubectl(
    ["apply", "--server-side", "--force-conflicts", "--validate=false", `--field-manager=${manager}`, "-f", "-"],
    list,
  );
}

const ofFamily = (addresses, like) => addresses?.find((one) => one.includes(":") === like.includes(":"));

function drawProbe(draw, actors) {
  const [client, server] = [draw.pick(actors), draw.pick(actors)];
  if (!client.pod && !server.pod) return drawProbe(draw, actors);
  const real = draw.pick(server.addresses);
  const from = { ...client, address: ofFamily(client.sources ?? client.addresses, real) };
  const service = client.pod && draw.below(3) === 0 && ofFamily(server.services, real);
  const [protocol, port] = [draw.pick(["TCP", "UDP"]), draw.pick(PORTS)];
  // A Service's ports are its pod's less 6000.
  const dial = service ? { address: service, port: port - 6000 } : { address: real, port };
  return { client, from, to: { ...server, address: real }, protocol, port, dial };
}

/** Tries them all at once. A datagram that arrives is no refusal, even if its answer is lost. */
async function sweep(actors, probes) {
  const sent = probes.map((probe) => ({ ...probe, id: randomUUID() }));
  const answered = new Set();
  const send = async (actor) => {
    const own = sent.filter(({ client }) => client === actor);
    const outcomes = await actor.prober.attempt(own.map(({ id, protocol, dial }) => ({ id, protocol, ...dial })));
    for (const [i, { id }] of own.entries()) if (outcomes[i]) answered.add(id);
  };
  await Promise.all(actors.map(send));
  const heard = new Set((await Promise.all(actors.map(({ prober }) => prober.heard()))).flat());
  return sent.map(({ id }) => (answered.has(id) ? "open" : heard.has(id) ? "one way" : "closed"));
}

/**
 * Each round draws new labels and policies, and counts once all its probes agree with the reference in one sweep.
 * Returns the counts, and the last round's `check`, which sweeps again.
 */
export async function compareWithReference({ kubectl, draw, actors, rounds, probes: perRound }) {
  const pods = actors.flatMap(({ pod }) => pod ?? []);
  const names = [...new Set(pods.map(({ metadata }) => metadata.namespace))];
  const addresses = actors.flatMap((actor) => [...actor.addresses, ...(actor.sources ?? [])]);
  const counts = { open: 0, closed: 0, throughServices: 0, sweeps: 0 };
  let check;
  for (let round = 0; round < rounds; round++) {
    const namespaces = names.map((name) => namespace(name, draw.labels()));
    const policies = names.flatMap((name) => [0, 1, 2].map((i) => draw.policy([name], `drawn-${i}`, addresses)));
    const labelled = pods.map(({ metadata }) => {
      metadata.labels = draw.labels();
      const { name, namespace, labels } = metadata;
      return { apiVersion: "v1", kind: "Pod", metadata: { name, namespace, labels } };
    });
    await applyAll(kubectl, [...namespaces, ...labelled, ...policies], "rounds");

    const probes = Array.from({ length: perRound }, () => drawProbe(draw, actors));
    const wanted = probes.map((probe) => (isAllowed({ policies, namespaces }, probe) ? "open" : "closed"));
    check = async () => {
      for (const end = performance.now() + SETTLES_WITHIN; ; ) {
        const seen = await sweep(actors, probes);
        counts.sweeps++;
        const differences = probes.flatMap(({ from, to, protocol, dial }, i) =>
          seen[i] === wanted[i]
            ? []
            : `${from.name} on ${from.node} to ${to.name} on ${to.node}, ${protocol} ${dial.address} ${dial.port}: ${seen[i]}`,
        );
        if (differences.length === 0) return;
        const objects = JSON.stringify([...namespaces, ...labelled, ...policies]);
        const message = `round ${round}, ${differences.length} differences:\n${differences.slice(0, 30).join("\n")}\n${objects}`;
        assert.ok(performance.now() < end, message);
      }
    };
    await check();
    for (const outcome of wanted) counts[outcome]++;
    counts.throughServices += probes.filter(({ dial, port }) => dial.port !== port).length;
  }
  assert.ok(Math.min(counts.open, counts.closed) > (rounds * perRound) / 10, `one-sided: ${JSON.stringify(counts)}`);
  return { counts, check };
}
