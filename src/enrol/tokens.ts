import { tokenSecret } from "../cluster/steps/kubeadm.ts";
import { type KubeClient, pathOf } from "../kube/client.ts";
import type { KubeObject } from "../kube/objects.ts";
import { UPDATE_LEASE, withheldSecretName } from "./enrolment.ts";

// A bundle works while its bootstrap token is in the cluster. Kubernetes deletes an expired token, and with it what the
// token owns: a Secret with the files that the bundle must not or cannot carry, and the token's rights.

const SECRETS = "/api/v1/namespaces/kube-system/secrets";
const LABEL = "garboard/bundle";

/** A bundle's bootstrap token, without its secret. */
export interface Ticket {
  id: string;
  group: string;
  /** ISO 8601. */
  created: string;
  expires: string;
}

export async function issueToken(
  api: KubeClient,
  ticket: Ticket,
  secret: string,
  withheld: Record<string, Buffer>,
): Promise<void> {
  const token = tokenSecret(ticket.id, secret, `garboard: enrols machines into ${ticket.group}`, ticket.expires);
  token.metadata.labels = { [LABEL]: ticket.group };
  await api.apply(token);
  const { uid } = (await api.get<KubeObject>(pathOf(token)))?.metadata ?? {};
  const name = withheldSecretName(ticket.id);
  const owner = { apiVersion: "v1", kind: "Secret", name: token.metadata.name, uid };
  const metadata = { name, namespace: "kube-system", ownerReferences: [owner] };
  const [apiGroup, apiVersion] = ["rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1"];
  const data = Object.fromEntries(Object.entries(withheld).map(([file, bytes]) => [file, bytes.toString("base64")]));
  const rules = [
    { apiGroups: [""], resources: ["secrets"], resourceNames: [name], verbs: ["get"] },
    {
      apiGroups: ["coordination.k8s.io"],
      resources: ["leases"],
      resourceNames: [UPDATE_LEASE],
      verbs: ["get", "create", "update", "delete"],
    },
  ];
  const subjects = [{ apiGroup, kind: "User", name: `system:bootstrap:${ticket.id}` }];
  await api.apply({ apiVersion: "v1", kind: "Secret", metadata, data });
  await api.apply({ apiVersion, kind: "Role", metadata, rules });
  await api.apply({ apiVersion, kind: "RoleBinding", metadata, subjects, roleRef: { apiGroup, kind: "Role", name } });
}

export async function listTokens(api: KubeClient): Promise<Ticket[]> {
  const tokens = await api.list<KubeObject & { data: Record<string, string> }>(SECRETS, { labelSelector: LABEL });
  const tickets = tokens.map(({ metadata, data }) => ({
    id: atob(data["token-id"] ?? ""),
    group: metadata.labels?.[LABEL] ?? "",
    created: metadata.creationTimestamp ?? "",
    expires: atob(data.expiration ?? ""),
  }));
  return tickets
    .filter(({ expires }) => Date.parse(expires) > Date.now())
    .sort((a, b) => a.created.localeCompare(b.created));
}

export async function revokeToken(api: KubeClient, id: string): Promise<void> {
  // API servers remember a token for some seconds, so what it may read goes first.
  for (const name of [withheldSecretName(id), `bootstrap-token-${id}`]) await api.delete(`${SECRETS}/${name}`);
}
