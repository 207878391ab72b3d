import { listedMembers } from "../../machines/plan.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { Provider } from "../provider.ts";

export function sshProvider(cluster: Cluster): Provider {
  const nothing = { changes: [], provision: [], dispose: [] };
  return { plan: async () => ({ members: listedMembers(cluster), ...nothing, progress: "settled", reachable: "now" }) };
}
