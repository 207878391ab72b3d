import { block, blockName } from "../cluster/steps/removed-hosts.ts";
import type { ClusterStep } from "../cluster/steps/runtime.ts";
import { pathOf } from "../kube/client.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { HostRecord } from "../state/state.ts";

/**
 * Keeps an expelled machine from registering by itself. bootstrap.sh lifts the block when the machine is enrolled
 * afresh, so bootstrap tokens may delete it: whoever has one can join under any name anyway. The right goes with the block.
 */
export function blockUntilEnrolled(host: HostRecord): ClusterStep {
  const step = block(host);
  const run: ClusterStep["run"] = async (runtime, control) => {
    await step.run(runtime, control);
    const [api, name] = [await runtime.api(), blockName(host)];
    const webhook = { apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingWebhookConfiguration" };
    const { uid } = (await api.get<KubeObject>(pathOf({ ...webhook, metadata: { name } })))?.metadata ?? {};
    const metadata = { name, ownerReferences: [{ ...webhook, name, uid }] };
    const [apiGroup, apiVersion] = ["rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1"];
    const rule = { apiGroups: ["admissionregistration.k8s.io"], resources: ["validatingwebhookconfigurations"] };
    const rules = [{ ...rule, resourceNames: [name], verbs: ["delete"] }];
    const subjects = [{ apiGroup, kind: "Group", name: "system:bootstrappers" }];
    const roleRef = { apiGroup, kind: "ClusterRole", name };
    await api.apply({ apiVersion, kind: "ClusterRole", metadata, rules });
    await api.apply({ apiVersion, kind: "ClusterRoleBinding", metadata, subjects, roleRef });
  };
  return { ...step, run };
}
