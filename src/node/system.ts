import { range } from "../spec/addresses.ts";
import { type Cluster, type NodeSettings, rangesOf } from "../spec/cluster.ts";
import { runtimePrograms } from "./runtimes.ts";

// What a node needs of its kernel.

export const HUGE_PAGE_SIZES = { "2Mi": "2048kB", "1Gi": "1048576kB" } as const;

/** On a host that has it, the VXLAN device computes its own checksums. */
export const OFFLOAD_LINK = "/etc/systemd/network/00-garboard.link";

/** The arguments of assets/steps/facts.sh: the kernel settings that a host will be given, and its runtimes' programs. */
export function questionsFor(cluster: Cluster, settings: NodeSettings): string[] {
  const programs = [...runtimePrograms(settings).keys()].map((program) => `runtime=${program}`);
  return [...Object.keys({ ...requiredSysctls(cluster), ...settings.sysctls }), ...programs];
}

/** Kernel settings without which pods have no network. */
export function requiredSysctls(cluster: Cluster): Record<string, string> {
  const keys = rangesOf(cluster, "pods").flatMap((pods) =>
    range(pods).bits === 32
      ? ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"]
      : ["net.ipv6.conf.all.forwarding", "net.bridge.bridge-nf-call-ip6tables"],
  );
  return Object.fromEntries(keys.map((key) => [key, "1"]));
}
