import type { Action } from "../../host/actions.ts";
import { SERVICES } from "../../node/components/index.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import { uncordon } from "./remove.ts";
import { type ClusterStep, scriptStep } from "./runtime.ts";

// Between these steps, every script saves what it replaces, so the host can roll back even without a connection.

export function beginUpdate(host: HostRecord, cluster: Cluster): ClusterStep {
  return scriptStep(host, "begin-turn", "prepare for a rollback", updateAction("begin", host, cluster));
}

export function commitUpdate(host: HostRecord, cluster: Cluster): ClusterStep {
  return scriptStep(host, "end-turn", "commit the update", updateAction("commit", host, cluster));
}

/** Has the node roll its whole update back if this step fails. */
export function withRollback(step: ClusterStep, host: HostRecord, cluster: Cluster, isCordoned: boolean): ClusterStep {
  return {
    ...step,
    async recover(runtime, control) {
      await runtime.perform(host, updateAction("rollback", host, cluster), control);
      if (isCordoned) await uncordon(host).run(runtime, control);
      return "it is back on its earlier settings, and no further node was changed.";
    },
  };
}

function updateAction(verb: "begin" | "commit" | "rollback", host: HostRecord, cluster: Cluster): Action {
  return { script: "update", args: [verb, ...rollbackArgs(host, cluster)] };
}

/** What assets/steps/rollback.sh needs to restart a node's services, and to see its static pods recover. */
export function rollbackArgs(host: HostRecord, cluster: Cluster): string[] {
  return [
    host.nodeAddress,
    String(cluster.spec.api.port),
    SERVICES.map(({ name, unit }) => `${name}=${unit}`).join(" "),
  ];
}
