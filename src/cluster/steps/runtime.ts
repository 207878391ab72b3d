import type { Step, StepControl } from "../../engine/step.ts";
import type { Action } from "../../host/actions.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { ClusterKeys } from "../../pki/keys.ts";
import type { Secrets } from "../../spec/secrets.ts";
import type { HostRecord, Ledger } from "../../state/ledger.ts";

/** What steps act through. */
export interface Runtime {
  ledger: Ledger<ClusterKeys>;
  secrets: Secrets;
  api(): Promise<KubeClient>;
  perform(host: HostRecord, action: Action, control: StepControl): Promise<string>;
}

export type ClusterStep = Step<Runtime>;

export function hostStep(host: HostRecord, kind: string, title: string, run: ClusterStep["run"]): ClusterStep {
  return { id: `${host.name}/${kind}`, title, host: host.name, needs: [], run };
}

/** A step that is one script on one host. */
export function scriptStep(host: HostRecord, kind: string, title: string, action: Action): ClusterStep {
  return hostStep(host, kind, title, async (runtime, control) => {
    await runtime.perform(host, action, control);
  });
}
