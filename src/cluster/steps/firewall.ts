import { GarboardError } from "../../errors.ts";
import { parseFirewall } from "../../host/firewall.ts";
import { type NodeObject, nodePath } from "../../kube/objects.ts";
import { changeLines, compareRules, type RuleChanges } from "../../node/firewall/changes.ts";
import type { FirewallSettings } from "../../node/firewall/grants.ts";
import { JOINING, type Peer } from "../../node/firewall/peers.ts";
import { sha256 } from "../../os/files.ts";
import { CONTROL_PLANE_LABEL } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, hostStep, type Runtime, scriptStep } from "./runtime.ts";

// Steps that change a host's firewalld or ufw, or ask the node agents to.

const TITLES = { firewall: "set its firewall rules", "close-firewall": "close its firewall to removed nodes" };
const ANNOUNCEMENT_LASTS = 2 * 60 * 60_000;

/** It looks again first: a rule that the operator has added since the plan must not become ours. */
export function setRules(
  host: HostRecord,
  name: keyof typeof TITLES,
  settings: FirewallSettings,
  others: Peer[],
  planned: RuleChanges,
): ClusterStep {
  const step = hostStep(host, name, TITLES[name], async (runtime, control) => {
    const shown = await runtime.perform(host, { script: "firewall", args: ["show"] }, control);
    const facts = parseFirewall(shown.split("\n")) ?? { ours: [] };
    if (facts.firewalld?.runtime.length === 0) {
      const hint = "`firewall-cmd --state` on the host says why.";
      throw new GarboardError("command-failed", "its firewalld does not answer", { hint, transient: true });
    }
    const changes = compareRules(settings, others, facts);
    // Meanwhile the agent may have admitted a node that the plan did not know.
    const shownToGo = new Set(planned.remove);
    const remove = changes.remove.filter((rule) => shownToGo.has(rule));
    const args = ["change", JSON.stringify(settings), changeLines({ ...changes, remove })];
    await runtime.perform(host, { script: "firewall", args }, control);
  });
  // ufw takes one rule at a time.
  return { ...step, deadline: 5 * 60_000 + 2000 * (planned.add.length + planned.remove.length) };
}

export function leaveRules(host: HostRecord): ClusterStep {
  return scriptStep(host, "firewall", "stop managing its firewall", { script: "firewall", args: ["leave"] });
}

/** The agents on the control planes then open etcd's ports to it, also where garboard cannot log in. */
export function announce(host: HostRecord): ClusterStep {
  return hostStep(host, "announce", "ask the control planes to let it in", (runtime) =>
    annotateControlPlanes(runtime, host, `${host.name} ${host.nodeAddress} ${Date.now() + ANNOUNCEMENT_LASTS}`),
  );
}

/** Once its Node has the label of a control plane, that keeps the ports open. */
export function withdraw(host: HostRecord): ClusterStep {
  return hostStep(host, "withdraw", "withdraw its announcement", (runtime) =>
    annotateControlPlanes(runtime, host, null),
  );
}

async function annotateControlPlanes(runtime: Runtime, host: HostRecord, value: string | null): Promise<void> {
  const api = await runtime.api();
  const key = JOINING + sha256(host.nodeAddress).slice(0, 16);
  for (const { metadata } of await api.list<NodeObject>("/api/v1/nodes")) {
    const isDue = value ? metadata.labels?.[CONTROL_PLANE_LABEL] !== undefined : metadata.annotations?.[key];
    if (isDue) await api.patch(nodePath(metadata.name), { metadata: { annotations: { [key]: value } } });
  }
}
