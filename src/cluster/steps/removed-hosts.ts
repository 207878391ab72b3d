import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { VALIDATING, type WebhookConfiguration } from "../../kube/webhooks.ts";
import { sha256 } from "../../os/files.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, hostStep } from "./runtime.ts";

// A host that was removed without a reset keeps a certificate that nothing can revoke. So admission refuses its Node:
// a webhook that matches only this name and machine id, fails closed, and has no server. A ValidatingAdmissionPolicy
// would say the same, but Kubernetes 1.29 has those turned off. assets/node/is-member.sh looks for the webhook's name,
// and assets/node/take-snapshot.sh for the object's.

const LABEL = "garboard/removed-host";

type Machine = Pick<HostRecord, "name" | "machineId">;

export function blockName({ name, machineId }: Machine): string {
  return `garboard-removed-${sha256(`${name} ${machineId}`).slice(0, 16)}`;
}

export function isBlock({ metadata }: WebhookConfiguration): boolean {
  return metadata.labels?.[LABEL] !== undefined;
}

/** Their names, as `blockName` gives them. */
export async function listBlocks(api: KubeClient): Promise<string[]> {
  return (await api.list<KubeObject>(VALIDATING, { labelSelector: LABEL })).map(({ metadata }) => metadata.name);
}

export function blockHost(api: KubeClient, machine: Machine): Promise<void> {
  const expression = [
    `object.metadata.name == ${JSON.stringify(machine.name)}`,
    ...["status", "status.nodeInfo", "status.nodeInfo.machineID"].map((field) => `has(object.${field})`),
    `object.status.nodeInfo.machineID == ${JSON.stringify(machine.machineId)}`,
  ].join(" && ");
  const core = { apiGroups: [""], apiVersions: ["v1"] };
  const webhook = {
    name: "host-was-removed.garboard.invalid",
    rules: [
      { ...core, operations: ["CREATE"], resources: ["nodes"] },
      { ...core, operations: ["UPDATE"], resources: ["nodes/status"] },
    ],
    matchConditions: [{ name: "is-that-host", expression }],
    clientConfig: { service: { namespace: "kube-system", name: "garboard-none" } },
    failurePolicy: "Fail",
    sideEffects: "None",
    timeoutSeconds: 1,
    admissionReviewVersions: ["v1"],
  };
  return api.apply({
    apiVersion: "admissionregistration.k8s.io/v1",
    kind: "ValidatingWebhookConfiguration",
    metadata: { name: blockName(machine), labels: { [LABEL]: "" }, annotations: { [LABEL]: machine.name } },
    webhooks: [webhook],
  });
}

export function unblockHost(api: KubeClient, machine: Machine): Promise<void> {
  return api.delete(`${VALIDATING}/${blockName(machine)}`);
}

export function block(host: HostRecord): ClusterStep {
  return hostStep(host, "block", "keep it from coming back", async (runtime) => blockHost(await runtime.api(), host));
}

export function unblock(host: HostRecord): ClusterStep {
  return hostStep(host, "unblock", "let it register again", async (runtime) => unblockHost(await runtime.api(), host));
}
