import type { StepControl } from "../../engine/step.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { HostRecord } from "../../state/state.ts";
import type { Runtime } from "../steps/runtime.ts";

/** What an add-on's running step works with. */
export interface AddonContext {
  runtime: Runtime;
  control: StepControl;
  api: KubeClient;
  /** The control planes, where Helm runs. */
  hosts: HostRecord[];
}
