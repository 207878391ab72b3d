import type { KubeObject } from "../../../kube/objects.ts";
import { CONTROL_PLANE_LABEL } from "../../../spec/cluster.ts";
import { minorOf } from "../../../spec/versions.ts";

// What the cloud controller's and Cinder's manifests have in common.

export interface Setting {
  clusterName: string;
  kubernetes: string;
  /** A digest of cloud.conf, which the containers read only when they start. */
  config: string;
}

export const NAMESPACE = "kube-system";
export const CONFIG_SECRET = "garboard-cloud-config";
export const CONFIG_FOLDER = "/etc/cloud";
export const CONFIG_FLAG = `--cloud-config=${CONFIG_FOLDER}/cloud.conf`;
export const CONFIG_MOUNT = { name: "cloud-config", mountPath: CONFIG_FOLDER, readOnly: true };
export const CONFIG_VOLUME = { name: "cloud-config", secret: { secretName: CONFIG_SECRET } };

/** Keeps the credential off the workers. The host's network reaches the cloud before any pod network does. */
export const ON_CONTROL_PLANES = {
  nodeSelector: { [CONTROL_PLANE_LABEL]: "" },
  tolerations: [{ operator: "Exists", effect: "NoSchedule" }],
  hostNetwork: true,
  priorityClassName: "system-cluster-critical",
};

export const UNPRIVILEGED = { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } };
export const READ = ["get", "list", "watch"];

/** By minor version. The others are at their first release. */
const PATCHES: Record<number, number> = { 32: 1, 33: 1, 34: 1, 37: 1 };

/** Upstream has one line of releases for each minor version of Kubernetes. */
export function providerImage(component: string, kubernetes: string): string {
  const minor = minorOf(kubernetes);
  return `registry.k8s.io/provider-os/${component}:v1.${minor}.${PATCHES[minor] ?? 0}`;
}

export function rule(group: string, resources: string[], verbs: string[]): object {
  return { apiGroups: [group], resources, verbs };
}

const RBAC = "rbac.authorization.k8s.io";

export function serviceAccount(name: string): KubeObject {
  return { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: NAMESPACE } };
}

export function binding(account: string, kind: "Role" | "ClusterRole", role: string, name = account): KubeObject {
  return {
    apiVersion: `${RBAC}/v1`,
    kind: `${kind}Binding`,
    metadata: { name, ...(kind === "Role" && { namespace: NAMESPACE }) },
    roleRef: { apiGroup: RBAC, kind, name: role },
    subjects: [{ kind: "ServiceAccount", name: account, namespace: NAMESPACE }],
  };
}

/** An account with these rights, which may also record events, and elect a leader with the leases named. */
export function controllerAccount(name: string, rules: object[], leases: string[]): KubeObject[] {
  const events = ["", "events.k8s.io"].map((group) => rule(group, ["events"], ["create", "patch", "update"]));
  const election = [
    rule("coordination.k8s.io", ["leases"], ["create"]),
    { ...rule("coordination.k8s.io", ["leases"], ["get", "update"]), resourceNames: leases },
  ];
  return [
    serviceAccount(name),
    { apiVersion: `${RBAC}/v1`, kind: "ClusterRole", metadata: { name }, rules: [...rules, ...events] },
    binding(name, "ClusterRole", name),
    { apiVersion: `${RBAC}/v1`, kind: "Role", metadata: { name, namespace: NAMESPACE }, rules: election },
    binding(name, "Role", name),
  ];
}

/** Its pods run as the service account of the same name, and restart when `config` changes. */
export function workload(
  kind: "DaemonSet" | "Deployment",
  name: string,
  config: string | undefined,
  pod: object,
): KubeObject {
  const labels = { "app.kubernetes.io/name": name };
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: { name, namespace: NAMESPACE, labels },
    spec: {
      selector: { matchLabels: labels },
      template: {
        metadata: { labels, ...(config && { annotations: { "garboard/cloud-config": config } }) },
        spec: { serviceAccountName: name, ...pod },
      },
    },
  };
}
