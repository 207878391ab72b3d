import type { KubeObject } from "../kube/objects.ts";
import { isDefaultClass, PROVISIONER, STORAGE_CLASS } from "../node/volumes.ts";
import { hasStorage } from "../spec/storage.ts";
import type { Part } from "./part.ts";

export const storage: Part = {
  field: "storage",
  addon: "garboard-storage",
  isWanted: hasStorage,
  content: () => ({ namespace: "kube-system", objects: storageObjects() }),
};

/** The agent marks the class as the default, since that depends on the other classes. */
export function storageObjects(): KubeObject[] {
  const apiGroup = "rbac.authorization.k8s.io";
  const [apiVersion, name] = [`${apiGroup}/v1`, "garboard:volumes"];
  return [
    {
      apiVersion: "storage.k8s.io/v1",
      kind: "StorageClass",
      metadata: { name: STORAGE_CLASS },
      provisioner: PROVISIONER,
      reclaimPolicy: "Delete",
      volumeBindingMode: "WaitForFirstConsumer",
    },
    {
      apiVersion,
      kind: "ClusterRole",
      metadata: { name },
      rules: [{ apiGroups: [""], resources: ["persistentvolumes"], verbs: ["get", "list", "watch"] }],
    },
    {
      apiVersion,
      kind: "ClusterRoleBinding",
      metadata: { name },
      roleRef: { apiGroup, kind: "ClusterRole", name },
      subjects: [{ apiGroup, kind: "Group", name: "system:nodes" }],
    },
  ];
}

/** A cloud's default class is installed first, so that no claim of a new cluster gets the local one meanwhile. */
export function afterCloudClass<T extends { name: string; objects?: KubeObject[] | undefined }>(
  cloud: T[],
  own: T[],
): (T & { follows?: string[] })[] {
  const first = cloud.filter(({ objects }) => objects?.some(isDefaultClass)).map(({ name }) => name);
  return [...cloud, ...own.map((one) => (one.name === storage.addon ? { ...one, follows: first } : one))];
}
