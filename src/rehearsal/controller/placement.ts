import type { KubeClient } from "../../kube/client.ts";
import { isMirror, podPath } from "../../kube/objects.ts";
import { isOwnedBy, templateOf, type WholePod } from "../pods.ts";
import { forTwin, onMachines, type PodRules } from "../stand-ins.ts";
import type { ControllerSettings } from "./settings.ts";
import type { View } from "./view.ts";

/**
 * On a left-out Node every pod seems to work. So the first pod of a new template is kept to the machines, as the vital
 * ones are. A pod for which they have no room is let go, since production would have had room for it.
 */
export class Placement {
  private readonly view: View;
  /** The templates whose pods may run anywhere. */
  private readonly released = new Set<string | undefined>();

  constructor(view: View) {
    this.view = view;
  }

  admit(given: WholePod, rules: PodRules, { isStarting, leftOut }: ControllerSettings): WholePod {
    const template = templateOf(given);
    if (this.released.has(template)) return forTwin(given, { ...rules, vital: [] });
    const pod = forTwin(given, rules);
    const isPlaced = given.spec.nodeName || isMirror(given) || isOwnedBy(given, "DaemonSet");
    if (isStarting || leftOut.length === 0 || !template || isPlaced) return pod;
    return this.view.pods.values().some((other) => other.template === template) ? pod : onMachines(pod);
  }

  async release(api: KubeClient, { isStarting }: ControllerSettings): Promise<void> {
    for (const { metadata, template, lacksMachine } of isStarting ? [] : this.view.pods.values()) {
      if (!lacksMachine || !template) continue;
      this.released.add(template);
      await api.delete(podPath(metadata));
    }
  }
}
