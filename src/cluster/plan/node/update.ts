import { isReady } from "../../../kube/objects.ts";
import { servicesAt } from "../../../node/components/index.ts";
import { isEtcdMember } from "../../../spec/roles.ts";
import * as install from "../../steps/install.ts";
import * as kubeadm from "../../steps/kubeadm.ts";
import { awaitReady, labelNode } from "../../steps/node.ts";
import { awaitProbes } from "../../steps/probes.ts";
import { awaitPodsReady } from "../../steps/readiness.ts";
import { drain, uncordon } from "../../steps/remove.ts";
import { beginUpdate, commitUpdate, withRollback } from "../../steps/rollback.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import type { NodePlan } from "./context.ts";
import { describeUpdate } from "./describe.ts";
import * as shared from "./shared-steps.ts";
import { Steps } from "./steps.ts";
import { copyAhead, type PendingLayers } from "./update-copies.ts";
import { canBecomeReady, isCordoned, type UpdatePolicy, updatePolicy, wasInterrupted } from "./update-policy.ts";

/** Repairs, reconfigures or upgrades a running node. It has no steps if nothing differs. */
export function planUpdate(subject: shared.Subject): NodePlan {
  const { node, diff } = subject;
  const { cluster } = subject.context;
  const policy = updatePolicy(subject);
  const { drains, rollsBack } = policy;
  const uncordons = drains || isCordoned(subject);
  const guarded = (step: ClusterStep): ClusterStep => (rollsBack ? withRollback(step, node, cluster, uncordons) : step);
  const steps = new Steps();

  const layers = copyAhead(subject, steps, rollsBack);
  const copies = [...steps.all];
  steps.last(drains && guarded(drain(node, true)));
  steps.last(rollsBack && beginUpdate(node, cluster));
  for (const step of changeHost(subject, layers)) steps.last(step && guarded(step));
  for (const step of awaitRecovery(subject, policy)) steps.last(step && guarded(step));
  steps.last(rollsBack && commitUpdate(node, cluster));
  steps.last(uncordons && uncordon(node));
  const [first, last] = [steps.all[copies.length], steps.all.at(-1)];
  for (const step of policy.verifies === "nothing" ? [] : shared.verification(subject)) steps.last(step);

  const isUrgent = wasInterrupted(subject) || isCordoned(subject);
  const update = first && last && (rollsBack || uncordons) ? { copies, first, last, isUrgent } : undefined;
  return {
    node,
    steps: steps.all,
    change: describeUpdate(subject, policy, steps.all.length > 0),
    isJoining: false,
    restartsEtcd:
      isEtcdMember(node, subject.context.record) && (diff.restarts.has("etcd") || diff.takes.has("etcd-restart")),
    update,
  };
}

function changeHost(subject: shared.Subject, layers: PendingLayers): shared.IfNeeded[] {
  const { node, diff } = subject;
  const { cluster } = subject.context;
  // A kubelet that has only just started takes minutes to replace a static pod, so a running one restarts last.
  const order = diff.stopped.has("kubelet")
    ? (["kubelet", "control-plane"] as const)
    : (["control-plane", "kubelet"] as const);
  const reconfigured = order.filter((target) => diff.restarts.has(target));
  return [
    diff.unmarked.size > 0 && install.markRestarts(node, diff.unmarked),
    shared.writeFiles(subject),
    ...layers.binaries,
    shared.installPackages(subject),
    ...servicesAt("host").map((service) => shared.start(subject, service)),
    ...layers.images,
    shared.servingCertificate(subject),
    shared.kubeletKubeconfig(subject),
    shared.startProxy(subject),
    shared.etcdCertificates(subject),
    reconfigured.length > 0 && shared.render(subject),
    ...reconfigured.map((target) => kubeadm.reconfigure(node, cluster, target)),
    ...servicesAt("network").map((service) => shared.start(subject, service)),
    ...shared.startOptionalServices(subject),
    ...shared.probeServices(subject),
  ];
}

function awaitRecovery(
  subject: shared.Subject,
  { labelChanges, verifies, rollsBack }: UpdatePolicy,
): shared.IfNeeded[] {
  const { node, settings, diff } = subject;
  const { live } = subject.context;
  const mayBeDown = verifies === "everything" || (verifies === "pods-only" && !isReady(live ?? undefined));
  const hasNewKubelet = diff.restarts.has("kubelet") || wasInterrupted(subject);
  return [
    settings !== undefined && (labelChanges.length > 0 || !live) && labelNode({ ...node, settings }),
    mayBeDown && canBecomeReady(subject) && awaitReady(node, hasNewKubelet),
    verifies === "everything" && awaitProbes(node),
    rollsBack && hasNewKubelet && canBecomeReady(subject) && awaitPodsReady(node),
  ];
}
