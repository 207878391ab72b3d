import type { Protocol } from "../../kube/network-policy.ts";
import { isFinished, type KubeObject, type Pod } from "../../kube/objects.ts";
import { POLICY_NAMESPACE } from "../../node/network-policy.ts";
import { canonical, isAddress } from "../../spec/addresses.ts";
import type { Endpoint } from "./endpoints.ts";

// What is kept of a Pod, and the ConfigMaps through which nodes learn of each other's pods without reading their specs.

export const POD_LISTS = `/api/v1/namespaces/${POLICY_NAMESPACE}/configmaps`;

export interface KnownPod {
  /** As the runtime has it. A static pod's is not that of its mirror in the API. */
  uid: string;
  node: string;
  endpoint: Endpoint;
}

interface Container {
  restartPolicy?: string;
  ports?: { name?: string; protocol: Protocol; containerPort: number }[];
}

type FullPod = Pod & {
  spec: { hostNetwork?: boolean; containers: Container[]; initContainers?: Container[] };
  status: { podIPs?: { ip: string }[] };
};

/** Undefined for a pod of the host's network, to which no policy applies. */
export function keepPod(object: KubeObject): KnownPod | undefined {
  const pod = object as KubeObject & FullPod;
  const { metadata, spec, status } = pod;
  if (spec.hostNetwork || !spec.nodeName) return undefined;
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === "Always");
  const ports = [...spec.containers, ...sidecars].flatMap((container) => container.ports ?? []);
  // A pod that has ended still shows the address that it has given back.
  const addresses = isFinished(pod) ? [] : (status.podIPs ?? []).map(({ ip }) => ip);
  return {
    uid: metadata.annotations?.["kubernetes.io/config.mirror"] ?? metadata.uid ?? "",
    node: spec.nodeName,
    endpoint: {
      namespace: metadata.namespace ?? "",
      labels: metadata.labels ?? {},
      addresses: addresses.filter(isAddress).map(canonical),
      ports: ports.flatMap(({ name, protocol, containerPort }) =>
        name ? { name, protocol, port: containerPort } : [],
      ),
    },
  };
}

/** Anyone who may edit every ConfigMap can write this text, and its addresses and numbers become nft's commands. */
export function parsePodList(text: string | undefined): Endpoint[] {
  const isPort = (port: number): boolean => Number.isInteger(port) && port > 0 && port < 65536;
  try {
    return (JSON.parse(text ?? "") as Endpoint[]).map(({ namespace, labels, addresses, ports }) => ({
      namespace,
      labels: { ...labels },
      addresses: addresses.map(String).filter(isAddress).map(canonical),
      ports: ports.filter(({ port }) => isPort(port)),
    }));
  } catch {
    // A control plane writes it again.
    return [];
  }
}
