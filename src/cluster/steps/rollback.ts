import type { Action } from "../../host/actions.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import { uncordon } from "./remove.ts";
import { type ClusterStep, scriptStep } from "./runtime.ts";

// Between these steps, every script saves what it replaces, so the host can roll back even without a connection.

export function beginUpdate(host: HostRecord, cluster: Cluster): ClusterStep {
  return scriptStep(host, "begin-turn", "prepare for a rollback", updateAction("begin", host, cluster));
}

export function commitUpdate(host: HostRecord, cluster: Cluster): ClusterStep {
  return scriptStep(host, "end-turn", "commit the update", updateAction("end", host, cluster));
}

/** Has the node roll its whole update back if this step fails. */
export function withRollback(step: ClusterStep, host: HostRecord, cluster: Cluster, isCordoned: boolean): ClusterStep {
  return {
    ...step,
    async recover(runtime, control) {
      await runtime.perform(host, updateAction("undo", host, cluster), control);
      if (isCordoned) await uncordon(host).run(runtime, control);
      return "it is back on its earlier settings, and no further node was changed.";
    },
  };
}

function updateAction(verb: "begin" | "end" | "undo", host: HostRecord, cluster: Cluster): Action {
  return { script: "turn", args: [verb, host.nodeAddress, String(cluster.spec.api.port)] };
}
