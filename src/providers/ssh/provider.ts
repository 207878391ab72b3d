import type { Cluster } from "../../spec/cluster.ts";
import type { Provider } from "../provider.ts";

/** The machines are the ones that the file lists. */
export function sshProvider(cluster: Cluster): Provider {
  const members = cluster.spec.groups.flatMap(({ name, role, hosts }) =>
    hosts.map((host) => ({ group: name, role, host, target: { address: host.address, ssh: host.ssh } })),
  );
  return { plan: async () => ({ members, changes: [], before: [], after: [] }) };
}
