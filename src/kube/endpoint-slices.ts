import type { KubeClient } from "./client.ts";

interface Endpoint {
  conditions?: { ready?: boolean };
  targetRef?: { uid?: string };
}

/** Of a namespace's EndpointSlices with these labels. */
export async function readyEndpoints(api: KubeClient, namespace: string, labelSelector: string): Promise<Endpoint[]> {
  const slices = await api.list<{ endpoints?: Endpoint[] | null }>(
    `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`,
    { labelSelector },
  );
  return slices.flatMap(({ endpoints }) => endpoints ?? []).filter(({ conditions }) => conditions?.ready);
}
