import type { Change } from "../../engine/change.ts";
import { after } from "../../engine/step.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { runsStaticPods } from "../../spec/roles.ts";
import { NEEDS } from "../checks/preflight.ts";
import { hasMarker } from "../observe/world.ts";
import { isNodeStep, nodeStepId } from "../steps/names.ts";
import { type Delivery, isDelivery, Source, stopSharing } from "../steps/relay.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { NodePlan } from "./node/context.ts";

// Each layer goes to one host, and from there down a tree of the hosts that need it.

/** With two copies each, their logins stay under sshd's default MaxStartups of ten. */
const CLIENTS_PER_SOURCE = 4;

/** A host that this run erases or stops first would hold up the others. */
function delays(step: ClusterStep): boolean {
  return isNodeStep(step, "reset", "expel");
}

interface Recipient {
  step: Delivery;
  maySupply: boolean;
}

/** For each layer, those who can take it from another host, in the plan's order. */
function recipientsOf(nodes: NodePlan[], steps: Map<string, ClusterStep>): Recipient[][] {
  const byLayer = new Map<string, Recipient[]>();
  const controlPlanesFirst = nodes.toSorted((a, b) => Number(runsStaticPods(b.node)) - Number(runsStaticPods(a.node)));
  for (const { node, steps: own } of controlPlanesFirst) {
    const deliveries = own.flatMap(({ id }) => steps.get(id) ?? []).filter(isDelivery);
    const bytes = deliveries.reduce((sum, { parcel }) => sum + parcel.layer.content.size, 0);
    // A relayed layer takes disk space until it is unpacked. Local machines have no slow link to save.
    if (node.target.namespace || (node.facts.mounts.lib?.free ?? 0) < NEEDS[node.role].disk + 4 * bytes) continue;
    const maySupply = !own.some(delays);
    for (const step of deliveries) {
      const { digest } = step.parcel.layer;
      const recipients = byLayer.get(digest) ?? [];
      byLayer.set(digest, recipients);
      if (recipients.at(-1)?.step.host !== step.host) recipients.push({ step, maySupply });
    }
  }
  return [...byLayer.values()]
    .map((recipients) => recipients.sort((a, b) => Number(b.maySupply) - Number(a.maySupply)))
    .filter((recipients) => recipients.length > 1 && recipients[0]?.maySupply);
}

/** A source, with the steps that fill it and the ids of those that draw on it. */
interface Relay {
  source: Source;
  holds: ClusterStep[];
  users: string[];
}

/** A copy waits for its relay host, but does not fail with it: the layer can still be sent directly. */
export function planRelay(
  cluster: Cluster,
  nodes: NodePlan[],
  planned: ClusterStep[],
): { steps: ClusterStep[]; changes: Change[] } {
  const steps = new Map(planned.map((step) => [step.id, step]));
  const relays = new Map<string, Relay>();
  for (const recipients of cluster.spec.copies === "direct" ? [] : recipientsOf(nodes, steps)) {
    const willing = recipients.filter(({ maySupply }) => maySupply).length;
    const suppliers = Math.min(willing, Math.ceil((recipients.length - 1) / CLIENTS_PER_SOURCE));
    const holders: { relay: Relay; hold: ClusterStep }[] = [];
    for (const [i, { step }] of recipients.entries()) {
      const { host, layer } = step.parcel;
      const parent = i > 0 ? holders[Math.floor((i - 1) / CLIENTS_PER_SOURCE) % suppliers] : undefined;
      parent?.relay.source.clients.add(host);
      if (i < suppliers) {
        const relay = relays.get(host.name) ?? { source: new Source(host), holds: [], users: [] };
        relays.set(host.name, relay);
        // One at a time, so that the layer that is needed first has the whole link.
        const follows = [relay.holds.at(-1), parent?.hold].flatMap((earlier) => earlier?.id ?? []);
        const hold = { ...relay.source.hold(layer, parent?.relay.source), follows };
        relay.holds.push(hold);
        parent?.relay.users.push(hold.id);
        holders.push({ relay, hold });
      }
      const from = holders[i] ?? parent;
      if (!from) continue;
      from.relay.users.push(step.id);
      // These use neither this machine's link nor its cores, so all hosts fetch side by side.
      const pool = step.pool === "copy" ? "relayed" : step.pool;
      steps.set(step.id, { ...from.relay.source.supply(step), follows: [from.hold.id], pool });
    }
  }

  const added = [...relays.values()].flatMap(({ source, holds, users }) => {
    const open = after(source.open(), steps.get(nodeStepId(source.host, "claim")));
    const close = { ...stopSharing(source.host), follows: users };
    return [open, ...[...holds, close].map((step) => after(step, open))];
  });
  const leftOpen = nodes.filter(({ node }) => hasMarker(node.facts, "done/sharing")).map(({ node }) => node);
  const closing = leftOpen.filter(({ name }) => !relays.has(name));
  return {
    steps: [...steps.values(), ...added, ...closing.map(stopSharing)],
    changes: closing.map(({ name }) => ({
      action: "change",
      subject: name,
      reasons: ["stop passing the image on, which an interrupted run began"],
    })),
  };
}
