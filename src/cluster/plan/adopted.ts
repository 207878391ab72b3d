import type { NodeObject } from "../../kube/objects.ts";
import type { ReachableNode } from "../observe/world.ts";
import { labelNode, nodeUpdate } from "../steps/node.ts";
import { type CredentialPolicy, dueCertificates } from "./node/certificates.ts";
import type { NodePlan } from "./node/context.ts";
import { type AdoptedInput, adoptionStamp } from "./stamps.ts";

// An adopted node keeps its own binaries and files until the cluster file asks for something new of it.

/** Whether it is still as it was adopted, with none of garboard's files. */
export function isAsFound(node: ReachableNode): boolean {
  return node.known?.asFound !== undefined && node.facts.installation?.files.length === 0;
}

export function mayStay(node: ReachableNode, input: AdoptedInput, policy: CredentialPolicy): boolean {
  if (!isAsFound(node)) return false;
  const due = dueCertificates(policy, node.role, node.facts.installation?.certificates ?? {});
  // kubeadm's kubelets sign their own serving certificates, and renew the others.
  const isExpiring = [...due].some(([name, reason]) => !name.startsWith("kubelet") && reason.startsWith("expir"));
  const isBegun = node.facts.installation?.markers.includes("dirty/turn");
  return node.known?.asFound === adoptionStamp(input) && !isExpiring && !isBegun;
}

/** Only its labels and taints follow the file. */
export function planAsFound(node: ReachableNode, live: NodeObject | null | undefined): NodePlan {
  const reasons = live ? nodeUpdate(node, live).differences : [];
  const change = reasons.length > 0 ? ({ action: "change", subject: node.name, reasons } as const) : undefined;
  return {
    node,
    change,
    steps: change ? [labelNode(node)] : [],
    isJoining: false,
    restartsEtcd: false,
  };
}
