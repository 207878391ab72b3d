import type { Role } from "./schema.ts";

// What a node runs follows from its role here, and nowhere else. Code asks these, so that a new role is one new row.

interface Duties {
  /** With the controller manager and the scheduler. */
  apiServer: boolean;
  /** Unless the cluster's etcd is external. */
  etcd: boolean;
  /** The private keys of the cluster's CAs and service accounts. */
  keys: boolean;
  /** Ordinary pods, without a toleration, once the cluster has such a node. */
  workloads: boolean;
}

const DUTIES: Record<Role, Duties> = {
  "control-plane": { apiServer: true, etcd: true, keys: true, workloads: false },
  worker: { apiServer: false, etcd: false, keys: false, workloads: true },
};

interface HasRole {
  role: Role;
}

export function runsApiServer({ role }: HasRole): boolean {
  return DUTIES[role].apiServer;
}

export function runsEtcd({ role }: HasRole): boolean {
  return DUTIES[role].etcd;
}

/** kubeadm's `init` phases set such a node up. Any other is set up by `kubeadm join`. */
export function runsStaticPods(node: HasRole): boolean {
  return runsApiServer(node) || runsEtcd(node);
}

export function holdsKeys({ role }: HasRole): boolean {
  return DUTIES[role].keys;
}

export function runsWorkloads({ role }: HasRole): boolean {
  return DUTIES[role].workloads;
}
