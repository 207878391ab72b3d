import { GarboardError } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { isFinished, type Pod, podPath, type Workload } from "../../kube/objects.ts";
import { dig } from "../../os/data.ts";
import {
  deleteKubeadmObjects,
  hasRun,
  type KubeadmContext,
  runPhase,
  updateAddon,
  updateImageAndRules,
} from "./kubeadm.ts";
import { BINDINGS, COREDNS, COREFILE, KUBE_SYSTEM, OBJECTS, RBAC, SYSTEM_PODS } from "./paths.ts";

/** `isCreated`: an earlier step has run `createCoreDns`. */
export async function installCoreDns(context: KubeadmContext, isCreated: boolean): Promise<void> {
  const { api } = context;
  if (await hasRun(api, "coredns", COREDNS)) {
    await updateAddon(context, "coredns", updateImageAndRules);
    await fixOldCorefile(api);
  } else {
    if (!isCreated) await createCoreDns(context);
    await scaleUp(api);
  }
}

/**
 * Creates CoreDNS's objects with no replicas, so that the Corefile and the probe can be corrected before any pod runs.
 * kubeadm keeps the replica count of a Deployment that exists.
 */
export async function createCoreDns(context: KubeadmContext): Promise<void> {
  const { api } = context;
  if (!(await api.get(COREDNS))) {
    const labels = { "k8s-app": "kube-dns" };
    const template = { metadata: { labels }, spec: { containers: [{ name: "coredns", image: "coredns:none" }] } };
    await api.apply({
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata: { name: "coredns", namespace: "kube-system", labels },
      spec: { replicas: 0, selector: { matchLabels: labels }, template },
    });
  }
  await runPhase(context, "coredns");
  await fixOldCorefile(api);
}

/** kubeadm's Corefile uses the cache plugin's `disable`, which a CoreDNS before 1.10 may not know. */
async function fixOldCorefile(api: KubeClient): Promise<void> {
  const image = dig(await api.get(COREDNS), "spec", "template", "spec", "containers", 0, "image");
  if (!/:v?1\.\d\./.test(String(image))) return;
  const corefile = String(dig(await api.get(COREFILE), "data", "Corefile"));
  await api.patch(COREFILE, { data: { Corefile: corefile.replace(/^ *disable .*\n/gm, "") } });
}

async function scaleUp(api: KubeClient): Promise<void> {
  const deployment = await api.get<Workload>(COREDNS);
  // With the default period of ten seconds, a pod would work long before it is marked ready.
  const containers = [{ name: "coredns", readinessProbe: { periodSeconds: 2, failureThreshold: 10 } }];
  const spec = { replicas: deployment?.spec.replicas || 2, template: { spec: { containers } } };
  await api.patch(COREDNS, { spec }, "strategic-merge");
}

export function removeCoreDns({ api }: KubeadmContext): Promise<void> {
  return deleteKubeadmObjects(api, [
    ...OBJECTS.coredns,
    `${BINDINGS}/system:coredns`,
    `${RBAC}/clusterroles/system:coredns`,
    `${KUBE_SYSTEM}/serviceaccounts/coredns`,
  ]);
}

export type CoreDnsChange = "new" | "updated" | undefined;

/**
 * What CoreDNS is still waiting for. A new one needs all its pods. Otherwise one will do, since another may be on a
 * host that is down, but after an update it must be an updated one.
 */
export async function pendingCoreDns(api: KubeClient, change: CoreDnsChange): Promise<string | undefined> {
  const deployment = await api.get<Workload>(COREDNS);
  const number = (...path: string[]): number => Number(dig(deployment, ...path) ?? 0);
  if (number("status", "observedGeneration") < number("metadata", "generation")) return "CoreDNS's rollout to begin";
  const old = change ? number("status", "replicas") - number("status", "updatedReplicas") : 0;
  const ready = Math.max(0, number("status", "availableReplicas") - old);
  const wanted = deployment?.spec.replicas ?? 1;
  if (ready >= (change === "new" ? wanted : Math.min(wanted, 1))) return undefined;
  if (!change) return "a pod of CoreDNS";
  const pods = await api.list<Pod>(SYSTEM_PODS, { labelSelector: "k8s-app=kube-dns" });
  // A host's shutdown leaves finished pods behind.
  const crashing = pods
    .filter((pod) => !isFinished(pod))
    .find(({ status }) => status.containerStatuses?.some((c) => c.restartCount >= 3 && !c.ready));
  if (!crashing) return `${wanted - ready} of CoreDNS's ${wanted} pods`;
  const log = await api.send({ method: "GET", path: `${podPath(crashing.metadata)}/log?tailLines=12` });
  throw new GarboardError("failed", "CoreDNS keeps stopping", { log: log.body.trim() });
}
