import { range } from "../spec/addresses.ts";
import { type Cluster, rangesOf } from "../spec/cluster.ts";

// What a node needs of its kernel.

export const HUGE_PAGE_SIZES = { "2Mi": "2048kB", "1Gi": "1048576kB" } as const;

/** On a host that has it, the VXLAN device computes its own checksums. */
export const OFFLOAD_LINK = "/etc/systemd/network/00-garboard.link";

/** Kernel settings without which pods have no network. */
export function requiredSysctls(cluster: Cluster): Record<string, string> {
  const keys = rangesOf(cluster, "pods").flatMap((pods) =>
    range(pods).bits === 32
      ? ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"]
      : ["net.ipv6.conf.all.forwarding", "net.bridge.bridge-nf-call-ip6tables"],
  );
  return Object.fromEntries(keys.map((key) => [key, "1"]));
}
