import { SCRIPTS } from "../node/input.ts";
import { ensureFile, run } from "./host.ts";
import { addressOf, type ClusterNode, NODES } from "./nodes.ts";
import type { Reconciler } from "./reconciler.ts";
import type { Settings } from "./settings.ts";

const SEEN = "/var/lib/garboard/seen-control-planes";

/**
 * Tells the API proxy of control planes that came after garboard last wrote its list. The agent only leaves a file, which
 * the proxy reads whenever it starts, so the proxy needs neither the agent nor the API.
 */
export const backends: Reconciler = {
  name: "API proxy",
  runsOn: () => true,
  resync: 300,
  async reconcile({ settings, read }) {
    const nodes = read(NODES);
    if (!nodes) return;
    await ensureFile(SEEN, controlPlaneList(settings, nodes));
    // It reloads the proxy only if its servers differ.
    await run(["sh", `${SCRIPTS}/backends.sh`, "reload"]);
  },
};

/** One address to a line. */
export function controlPlaneList(settings: Settings, nodes: ClusterNode[]): string {
  const addresses = nodes.flatMap((node) => (node.hasControlPlaneLabel && addressOf(node, settings)) || []);
  return addresses
    .sort()
    .map((address) => `${address}\n`)
    .join("");
}
