import { after } from "../engine/step.ts";
import { withoutValues } from "../spec/addon-values.ts";
import { isControlPlane } from "../spec/cluster.ts";
import { pack } from "../spec/packed.ts";
import type { ClusterRecord, HostRecord } from "../state/ledger.ts";
import type { Roster } from "./identify.ts";
import type { Intent } from "./intent.ts";
import type { Membership } from "./membership.ts";
import { type ClusterStep, recordStep } from "./steps/runtime.ts";
import { type Node, startsAfresh } from "./world.ts";

// What a round writes to the state.

/** The state is written before any host is touched. */
export function saving(record: ClusterRecord, steps: ClusterStep[]): ClusterStep[] {
  const save = recordStep("record", "write the state", () => record);
  return [save, ...steps.map((step) => (step.needs.length > 0 ? step : after(step, save)))];
}

/** For comparing. A state from before chart values were left out still has them, which is no change to plan. */
export function asStored(record: ClusterRecord): unknown {
  return JSON.parse(JSON.stringify({ ...record, cluster: pack(withoutValues(record.cluster)) }));
}

export function recordOf(node: Node): HostRecord {
  const { settings: _settings, facts: _facts, known: _known, isUnregistered: _isUnregistered, ...host } = node;
  return host;
}

export function nextRecord(
  { record, file }: Intent,
  { nodes, leaving }: Roster,
  membership: Membership | undefined,
): ClusterRecord {
  const hosts = nodes.map((node): HostRecord => {
    const isAdmitted = membership?.paths.get(node.name) === "admit";
    return { ...recordOf(node), leaving: startsAfresh(node) || undefined, admitting: isAdmitted || node.admitting };
  });
  const planes = hosts.filter(isControlPlane).map(({ name, nodeAddress }) => ({ name, address: nodeAddress }));
  const founders = membership?.founders ?? (record.founders.length > 0 ? record.founders : planes);
  return { ...record, cluster: withoutValues(file.cluster), founders, hosts: [...hosts, ...leaving] };
}
