import type { Reason } from "./field.ts";

// Why a field is not carried over, where several formats have the same cause.

export const SET_BY_GARBOARD = "garboard sets it itself";

export const NO_MACHINES: Reason = ["garboard does not make these machines"];
export const OWN_FLOATING_IPS: Reason = ["floating IPs alone decide what is reached from outside"];
export const OWN_IMAGES: Reason = ["Kubernetes' binaries and container images come from garboard's cluster image"];
export const OWN_RUNTIME: Reason = ["garboard installs and sets up containerd"];
export const NO_IPVS: Reason = ["garboard does not set hosts up for IPVS, so kube-proxy uses iptables"];
export const MAYBE_SECRET: Reason = ["it may hold a secret, and none is printed", "copy it by hand."];
export const INLINE_KEY: Reason = ["a private key is not printed", "save it to a file, and set ssh.identityFile."];

export const OTHER_NETWORK: Reason = [
  "garboard's VXLAN network takes its place, and enforces only Kubernetes's own NetworkPolicy",
  "to keep it, set network.plugin to none, and install it as an add-on.",
];

export const OTHER_ARCHITECTURE: Reason = [
  "garboard asks each host for its architecture",
  "the cluster image must have it: see `source` and `architectures`.",
];

export const FOR_THE_IMAGE: Reason = [
  "garboard cannot run the other tool's images",
  "put applications and their settings in `addons`, or in a recipe.",
];

export const OWN_ADDON: Reason = ["garboard does not install it", "list its chart or manifests in `addons`."];

export const OLD_GATES: Reason = [
  "a component does not start with a gate that its version has dropped",
  "put those that the new version has in a kubeadm document.",
];

export const HOST_FILE: Reason = [
  "it names a file on the hosts, which garboard does not put there",
  "add the file to the group's `files`, and this setting to a kubeadm document.",
];
