import type { Cluster } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import { uncordon } from "./remove.ts";
import { type ClusterStep, scriptStep } from "./runtime.ts";

// A turn is a change to a running node that is undone as a whole if the node does not come back.

function turnStep(host: HostRecord, cluster: Cluster, what: "begin" | "end", title: string): ClusterStep {
  const args = [what, host.nodeAddress, String(cluster.spec.api.port)];
  return scriptStep(host, `${what}-turn`, title, { script: "turn", args });
}

export function beginTurn(host: HostRecord, cluster: Cluster): ClusterStep {
  return turnStep(host, cluster, "begin", "keep a way back");
}

export function endTurn(host: HostRecord, cluster: Cluster): ClusterStep {
  return turnStep(host, cluster, "end", "keep the change");
}

/** Makes a step of a turn take the node back if it fails. */
export function undoable(step: ClusterStep, host: HostRecord, cluster: Cluster, isDrained: boolean): ClusterStep {
  return {
    ...step,
    async recover(runtime, control) {
      const args = ["undo", host.nodeAddress, String(cluster.spec.api.port)];
      await runtime.perform(host, { script: "turn", args }, control);
      if (isDrained) await uncordon(host).run(runtime, control);
      return "it is back on its earlier settings, and no further node was changed.";
    },
  };
}
