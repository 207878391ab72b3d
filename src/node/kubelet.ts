import { overlap } from "../spec/addresses.ts";
import { holdsKeys } from "../spec/roles.ts";
import type { Taint } from "../spec/schema.ts";
import type { Placement } from "./component.ts";
import type { HostProfile, NodeInput } from "./input.ts";
import { chosenKubeletSettings } from "./kubeadm.ts";

// What planning and preflight need to know of a node's kubelet.

/** The label of a Node that joined from a bundle. Its value is the group. */
export const ENROLLED = "garboard/enrolled";

/** The resolver file for pods, if the host has one that works there. On loopback, CoreDNS would ask itself. */
export function resolverFile({ nameservers, upstreamNameservers }: HostProfile): string | undefined {
  const usable = (servers: string[]): boolean =>
    servers.length > 0 && !servers.some((server) => server === "::1" || overlap("127.0.0.0/8", server));
  if (usable(nameservers)) return "/etc/resolv.conf";
  return usable(upstreamNameservers) ? "/run/systemd/resolve/resolv.conf" : undefined;
}

export function formatTaint({ key, value, effect }: Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}

export function turnsSwapOff(input: NodeInput): boolean {
  return !input.profile.container && chosenKubeletSettings(input).failSwapOn !== false;
}

/** A worker enrols without the CA's key, so nothing there can issue its kubelet's serving certificate. */
export function lacksCaKey({ node, enrolledIn }: Omit<Placement, "cluster">): boolean {
  return enrolledIn !== undefined && !holdsKeys(node);
}
