import { freemem } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { groupBy } from "../os/data.ts";
import type { IsolatedHost } from "../providers/isolated.ts";
import type { ProductionHost } from "./hosts.ts";
import { isOwnedBy, workloadOf } from "./pods.ts";
import type { Production } from "./production.ts";
import { type Candidate, chooseHosts } from "./sample.ts";
import { prefixFor } from "./twin-spec.ts";

/** A host of production that has a machine in the twin. */
export type TwinHost = ProductionHost & IsolatedHost;

/** Which hosts get a machine, and how those are wired. */
export function layOut({ hosts, pods, vital, desired }: Production, sample: number, dataBytes: number): TwinHost[] {
  const { cluster } = desired.file;
  const podsOn = groupBy(pods, ({ spec }) => spec.nodeName);
  const isVital = new Set(vital);
  const candidates = hosts.map((host): Candidate & { host: ProductionHost } => {
    const { name, role, now, after } = host;
    const own = (now && podsOn.get(name)) || [];
    const group = (after ?? now)?.group ?? "";
    const ofGroup = cluster.spec.groups.find((one) => one.name === group);
    const hasOwnSettings = (["taints", "files", "kubelet", "runtimes", "overrides"] as const).some(
      (key) => after && !isDeepStrictEqual(after.host[key], ofGroup?.[key]),
    );
    return {
      ...{ host, name, role, group },
      change: !now ? "joins" : after ? "stays" : "leaves",
      pods: own.length,
      isSpecial: hasOwnSettings || own.some((pod) => !isOwnedBy(pod, "DaemonSet") && isVital.has(workloadOf(pod))),
      isDown: !!now && !now.facts,
    };
  });
  const memory = Math.min(freemem(), process.constrainedMemory() || Infinity);
  const chosen = chooseHosts(candidates, sample, { memory, dataBytes }).map(({ host }) => host);
  // One that takes the name or address of a host that is left out would meet its Node.
  const leftOut = hosts.filter((host) => host.now && !chosen.includes(host));
  const fitting = chosen.filter((host) => host.now || !leftOut.some((other) => isSamePlace(host, other)));
  const addressesOf = ({ nodeAddress, secondAddress }: ProductionHost): string[] =>
    [nodeAddress, secondAddress ?? []].flat();
  const all = fitting.flatMap(addressesOf);
  return fitting.map((host) => ({
    ...host,
    addresses: addressesOf(host).map((address) => `${address}/${prefixFor(address, all, cluster)}`),
  }));
}

function isSamePlace(a: ProductionHost, b: ProductionHost): boolean {
  return a.name === b.name || a.nodeAddress === b.nodeAddress;
}
