// The bytes that the built-in network adds to a pod's packet.

/** By the IP version between the nodes. */
export const VXLAN_OVERHEAD = { 4: 50, 6: 70 };
/** WireGuard takes VXLAN's place, and needs this much more. */
export const WIREGUARD_EXTRA = 10;
