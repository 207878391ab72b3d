import type { Folders } from "../os/folders.ts";
import { portForwardTo } from "../providers/lookup.ts";
import type { PortForward } from "../providers/provider.ts";
import { runsApiServer } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";

/** A provider whose clusters this machine cannot route to gives the federation's API a port on 127.0.0.1. */
export async function publishedIn(
  cluster: ClusterRecord | undefined,
  folders: Folders,
): Promise<PortForward | undefined> {
  return cluster && portForwardTo(cluster, "federation", folders);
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
