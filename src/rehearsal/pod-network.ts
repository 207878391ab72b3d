import { isLive } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import type { IsolatedMachines } from "../providers/isolated.ts";
import { addressAt, range } from "../spec/addresses.ts";
import { type Cluster, familiesOf } from "../spec/cluster.ts";
import type { TwinHost } from "./layout.ts";
import type { WholePod } from "./pods.ts";
import { type PodRules, whyStandIn } from "./stand-ins.ts";

// A stand-in for a pod network of the user's whose own pods cannot run: a bridge on each machine, and routes at the gateway.

export function lacksPodNetwork({ spec }: Cluster, pods: WholePod[], rules: PodRules): boolean {
  const installsOne = (pod: WholePod): boolean =>
    !!pod.spec.volumes?.some((volume) => String(dig(volume, "hostPath", "path")).startsWith("/etc/cni"));
  return (
    spec.network.plugin === "none" && !pods.some((pod) => isLive(pod) && installsOne(pod) && !whyStandIn(pod, rules))
  );
}

/** `index` picks the machine's slice of the pod range, from its end, where production's left-out pods are least likely to be. */
export async function addPodNetwork(
  machines: IsolatedMachines,
  host: TwinHost,
  index: number,
  cluster: Cluster,
): Promise<void> {
  const ranges = [];
  for (const { pods, nodePrefix } of familiesOf(cluster)) {
    const { last, bits } = range(pods);
    const subnet = `${addressAt(last + 1n - (BigInt(index + 1) << BigInt(bits - nodePrefix)), bits)}/${nodePrefix}`;
    const via = [host.nodeAddress, host.secondAddress].find((address) => address && range(address).bits === bits);
    if (via) await machines.route(subnet, via);
    ranges.push([{ subnet }]);
  }
  const plugins = [
    { type: "bridge", bridge: "cni0", isDefaultGateway: true, hairpinMode: true, ipam: { type: "host-local", ranges } },
    { type: "portmap", capabilities: { portMappings: true } },
  ];
  await machines.write(
    host,
    "/etc/cni/net.d",
    "00-twin.conflist",
    JSON.stringify({ cniVersion: "1.0.0", name: "twin", plugins }),
  );
}
