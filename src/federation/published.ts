import type { Folders } from "../os/folders.ts";
import { networkOf } from "../providers/local/network.ts";
import { PublishedApi } from "../providers/local/published-api.ts";
import { runsApiServer } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";

/** Local clusters cannot be reached from outside their network, so their federation's API gets a port on 127.0.0.1. */
export function publishedIn(cluster: ClusterRecord | undefined, folders: Folders): PublishedApi | undefined {
  if (cluster?.cluster.spec.provider !== "local") return undefined;
  return new PublishedApi(networkOf(cluster.id, folders, cluster.cluster.spec.local.subnet), "federation");
}

/** Where that port leads. Any controller that is up passes requests on to the active one. */
export function gatewaysOf(
  controllers: readonly (ClusterRecord | undefined)[],
  port: number,
): { host: string; port: number }[] {
  return controllers
    .flatMap((record) => record?.hosts ?? [])
    .filter(runsApiServer)
    .map(({ nodeAddress }) => ({ host: nodeAddress, port }));
}
