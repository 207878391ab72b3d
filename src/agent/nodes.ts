import type { KubeObject, NodeObject } from "../kube/objects.ts";
import { type Peer, peersOf } from "../node/firewall/peers.ts";
import { ENROLLED } from "../node/kubelet.ts";
import { canonical, isAddress } from "../spec/addresses.ts";
import { CONTROL_PLANE_LABEL } from "../spec/cluster.ts";
import type { Collection } from "./reconciler.ts";
import { type Settings, versionOf } from "./settings.ts";

/** The annotation with a node's public key for WireGuard, or with NO_KEY once it has turned encryption off. */
export const PUBLIC_KEY = "garboard/wireguard-key";
export const NO_KEY = "none";
/** 32 bytes in base64, in the one spelling that `wg` takes. */
const KEY_FORMAT = /^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$/;

/** What the agent keeps of a Node. */
export interface ClusterNode {
  name: string;
  uid: string;
  /** One for each IP family, once the controller manager has allocated them. */
  podRanges: string[];
  /** Its InternalIPs. */
  addresses: string[];
  /** A kubelet may not give its own Node this label, so a worker cannot pose as a control plane. */
  hasControlPlaneLabel: boolean;
  isEnrolled: boolean;
  /** Whom a firewall admits for its sake. */
  peers: Peer[];
  publicKey?: string;
}

export const NODES: Collection<ClusterNode> = {
  path: "/api/v1/nodes",
  identity: "kubelet",
  keep(object) {
    const { metadata, spec, status } = object as KubeObject & NodeObject & { spec: { podCIDRs?: string[] } };
    const publicKey = metadata.annotations?.[PUBLIC_KEY] ?? "";
    return {
      name: metadata.name,
      uid: metadata.uid ?? "",
      podRanges: spec.podCIDRs ?? [],
      // The API takes any text from a kubelet here, and these end up in commands and in haproxy's configuration.
      addresses: (status.addresses ?? [])
        .filter(({ type, address }) => type === "InternalIP" && isAddress(address))
        .map(({ address }) => canonical(address)),
      hasControlPlaneLabel: metadata.labels?.[CONTROL_PLANE_LABEL] !== undefined,
      isEnrolled: metadata.labels?.[ENROLLED] !== undefined,
      peers: peersOf({ metadata, status }),
      ...((publicKey === NO_KEY || KEY_FORMAT.test(publicKey)) && { publicKey }),
    };
  },
};

/** The address at which this node reaches another. */
export function addressOf({ addresses }: ClusterNode, own: Settings): string | undefined {
  return addresses.find((address) => versionOf(address) === versionOf(own.address));
}
