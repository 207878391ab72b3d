import type { Variant } from "../image/image.ts";
import type { NodeIdentity, UserContent } from "../node/input.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { RegistryKeys } from "../pki/registry.ts";
import type { Cluster, Group } from "../spec/cluster.ts";
import type { Status } from "../spec/status.ts";

// What `garboard bundle` tells the program on the machine. Both come from one bundle, so this has no version.

/** The files of a bundle that both sides name. */
export const ENROLMENT = "enrolment.json";
export const LOGINS = "logins.json";
export const PROGRAM = "program.tar.gz";

/** How a machine reaches the cluster before it is a node. */
export interface Access {
  tokenId: string;
  token: string;
  /** ISO 8601. */
  created: string;
  expires: string;
  /** The CAs to trust, in PEM. */
  ca: string;
  /** The addresses of the control planes that garboard manages. */
  addresses: string[];
  port: number;
  /** The SHA-256 of each file that the cluster holds in place of the bundle, by name. */
  withheld: Record<string, string>;
}

/** With the logins and the machine's own facts, all that `apply` would plan the node from. */
export interface Enrolment {
  access: Access;
  clusterId: string;
  /** It has one group, the bundle's. */
  cluster: Cluster;
  status: Status;
  /** For a worker, with every private key empty. */
  keys: ClusterKeys;
  variants: Variant[];
  controlPlanes: NodeIdentity[];
  seededHosts: string[];
  /** The digests under which `files/` has the group's files and scripts, by their paths in the cluster file. */
  files: Record<string, string>;
  has: { kubeProxy: boolean; dns: boolean };
  /** The annotations that tell `plan` which bundle a Node has had. */
  stamps: Record<string, string>;
}

/** The cluster holds these for a worker's bundle, so that revoking the bundle also locks them away. */
export interface Logins {
  content: Omit<UserContent, "files">;
  registry: RegistryKeys | undefined;
  /** A user name may itself be a token. */
  registries: Cluster["spec"]["registries"];
  /** A patch for containerd may hold a registry's login. */
  overrides: Group["overrides"];
  /** Free maps, in which any value may be a secret. */
  kubelet: Group["kubelet"];
  runtimes: Group["runtimes"];
}

/** In kube-system. It has the withheld files of the bundle with this token. */
export function withheldSecretName(tokenId: string): string {
  return `garboard-bundle-${tokenId}`;
}

/** In kube-system. An enrolled machine holds it while it updates itself. */
export const UPDATE_LEASE = "garboard-enrolled-update";
