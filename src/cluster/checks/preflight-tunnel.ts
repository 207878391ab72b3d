import type { Check } from "./preflight-check.ts";

/** The state refuses another port. This catches one that the state does not know of, as after it was rebuilt. */
export const vxlanPort: Check = function* ({ cluster, facts }) {
  const { plugin, port } = cluster.spec.network;
  if (plugin !== "vxlan" || !facts.installation || (facts.vxlanPort ?? port) === port) return;
  const message = `its pod network is on port ${facts.vxlanPort}, and could not reach nodes on ${port}`;
  yield { message, hint: `set network.port to ${facts.vxlanPort}.` };
};
