import type { Cluster } from "../../spec/cluster.ts";
import { flagsAt, flagValue } from "../flags.ts";
import type { Opening } from "./openings.ts";

/** The API server takes its range as FIRST-LAST, as FIRST+OFFSET, or as one port. */
export function nodePorts({ kubeadm }: Cluster): Opening[] {
  const written = flagValue({ flags: flagsAt(kubeadm.cluster, "apiServer", "extraArgs") }, "service-node-port-range");
  const [, first = "30000", sign = "-", second = "32767"] = /^(\d+)([-+]|$)(\d*)$/.exec(written?.trim() ?? "") ?? [];
  const port = Math.max(1, Number(first));
  const last = Number(second) + (sign === "-" ? 0 : Number(first));
  const ports = { port, ...(last > port && { lastPort: last }) };
  return (["tcp", "udp"] as const).map((protocol) => ({ protocol, ...ports, from: "anyone", neededBy: "none" }));
}
