import type { KubeClient } from "../kube/client.ts";
import { isLive, isReady } from "../kube/objects.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { listWebhooks, modeOf, SERVICES, type Service } from "./admission.ts";
import type { Built } from "./build.ts";
import { workloadOf } from "./pods.ts";
import { replacePod } from "./prepare.ts";
import type { TwinDescription } from "./result.ts";
import { standInReason, whyStandIn } from "./stand-ins.ts";
import { isBare, settle, type Workload } from "./workloads.ts";

// Brings the twin's workloads to where production's were, so that whatever happens next is the change's doing.

const PATIENCE = 60_000;

export interface Baseline {
  workloads: Workload[];
  /** Those that were ready in production, and are not in the twin. */
  unready: string[];
}

/** A real workload that does not start, as for want of a database outside the cluster, gets stand-ins after all. */
export async function awaitBaseline(
  api: KubeClient,
  { restored, controller }: Built,
  signal: AbortSignal,
): Promise<Baseline> {
  const ofPods = restored.pods.filter((pod) => isLive(pod) && isReady(pod)).map(workloadOf);
  const wereReady = new Set([
    ...restored.ready,
    ...ofPods.filter((name) => !/^(Deployment|StatefulSet|DaemonSet) /.test(name)),
  ]);
  const isAwaited = ({ name }: Workload): boolean => wereReady.has(name);
  const lagging = (all: Workload[]): Workload[] => all.filter((one) => one.pending && isAwaited(one));

  let workloads = await settle(api, { signal, patience: PATIENCE, isAwaited });
  const withFailed = { ...controller.settings.rules, failed: lagging(workloads).map(({ name }) => name) };
  const failed = lagging(workloads).filter(({ pods }) =>
    pods.some((pod) => !standInReason(pod) && whyStandIn(pod, withFailed)),
  );
  if (failed.length > 0) {
    await controller.update(api, signal, { rules: { failed: failed.map(({ name }) => name) } });
    const pods = failed.flatMap((one) =>
      one.pods.filter((pod) => !isReady(pod)).map((pod) => ({ pod, moves: !isBare(one) })),
    );
    await mapAtOnce(8, pods, ({ pod, moves }) => replacePod(api, pod, controller.settings.rules, { moves }));
    workloads = await settle(api, { signal, patience: PATIENCE, isAwaited });
  }
  await controller.update(api, signal, { isStarting: false });
  return { workloads, unready: lagging(workloads).map(({ name }) => name) };
}

/** Which workloads and webhooks are real. A workload with any stand-in counts as one. */
export async function describeContents(
  api: KubeClient,
  workloads: Workload[],
  withMachine: ReadonlySet<string>,
): Promise<Pick<TwinDescription, "workloads" | "webhooks">> {
  const [webhooks, services] = await Promise.all([listWebhooks(api), api.list<Service>(SERVICES)]);
  return {
    workloads: workloads
      .map(({ name, pods }) => ({ name, pods: pods.filter(({ spec }) => withMachine.has(spec.nodeName ?? "")) }))
      .filter(({ pods }) => pods.length > 0)
      .map(({ name, pods }) => ({ name, standIn: pods.map(standInReason).find(Boolean) })),
    webhooks: webhooks.map((webhook) => ({ name: webhook.name, mode: modeOf(webhook, services) })),
  };
}
