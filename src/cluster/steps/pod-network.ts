import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError, hasCode, isTransient } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { controllerOf, isReady, type NodeObject, nodePath, type Pod } from "../../kube/objects.ts";
import { nthAddress } from "../../spec/addresses.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import { isDnsIsolated } from "../observe/network-policy.ts";
import { DNS_SERVICE, SYSTEM_PODS } from "../system-objects/paths.ts";
import { dnsCheck } from "./node.ts";
import { withProbePod } from "./probe-pod.ts";
import { type ClusterStep, hostStep, type Runtime } from "./runtime.ts";

// Steps that send from a pod's network on one node.

/** Longer than a Node stays Ready after its host has died, since the pods there are tried until then. */
const REACH_WITHIN = 70_000;
const MOST_TARGETS = 3;

type AddressedPod = Pod & { spec: { hostNetwork?: boolean }; status: { podIPs?: { ip: string }[] } };

interface Work {
  host: HostRecord;
  runtime: Runtime;
  control: StepControl;
}

function verify({ host, runtime, control }: Work, ...args: string[]): Promise<string> {
  return runtime.perform(host, { script: "verify", args }, control);
}

function addressesOf(pods: AddressedPod[]): string[] {
  return pods.slice(0, MOST_TARGETS).map(({ status }) => (status.podIPs ?? []).map(({ ip }) => ip).join());
}

/** CoreDNS's pods are the targets, because they are there anyway, and listen in each IP family. */
async function dnsPods(api: KubeClient): Promise<AddressedPod[]> {
  const pods = await api.list<AddressedPod>(SYSTEM_PODS, { labelSelector: "k8s-app=kube-dns" });
  return pods.filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp && pod.status.podIPs?.length);
}

/** Where all targets are on this node, the same path is tried from its other end. */
async function reachFromPeer(work: Work, api: KubeClient, targets: AddressedPod[]): Promise<void> {
  const others = ((await work.runtime.state.record())?.hosts ?? []).filter(
    ({ name, leaving }) => name !== work.host.name && !leaving,
  );
  for (const peer of others.slice(0, MOST_TARGETS)) {
    if (!isReady(await api.get<NodeObject>(nodePath(peer.name)))) continue;
    try {
      await verify({ ...work, host: peer }, "pods", "", ...addressesOf(targets));
      return;
    } catch (error) {
      // A peer that is down or has no pod network says nothing about this node.
      if (!hasCode(error, "command-failed") || !isTransient(error)) {
        work.control.signal.throwIfAborted();
        continue;
      }
      const hint = `on ${peer.name}: ${(error as GarboardError).hint}`;
      throw new GarboardError("command-failed", `pods on ${peer.name} cannot reach its pods`, {
        hint,
        transient: true,
      });
    }
  }
}

/** `pod` is the uid of the pod to send from, or empty with the built-in network. */
async function reachAnotherNode(work: Work, pod: string): Promise<void> {
  const end = performance.now() + REACH_WITHIN;
  await waitUntil(work.control, async () => {
    const api = await work.runtime.api();
    const all = await dnsPods(api);
    const elsewhere = all.filter(({ spec }) => spec.nodeName !== work.host.name);
    try {
      if (elsewhere.length > 0) await verify(work, "pods", pod, ...addressesOf(elsewhere));
      else if (all.length > 0 && pod === "") await reachFromPeer(work, api, all);
      return undefined;
    } catch (error) {
      if (!(error instanceof GarboardError) || error.code !== "command-failed" || !error.transient) throw error;
      if (performance.now() < end) return "a pod on another node to answer";
      throw new GarboardError(error.code, error.message, { hint: error.hint });
    }
  });
}

export function verifyDns(host: HostRecord, cluster: Cluster): ClusterStep {
  const run = unlessDnsIsIsolated(async (runtime, control) => {
    const work = { host, runtime, control };
    await reachAnotherNode(work, "");
    await verify(work, "dns", ...dnsCheck(cluster));
  });
  return hostStep(host, "dns", "reach another node's pod, and DNS", run);
}

export function unlessDnsIsIsolated(check: ClusterStep["run"]): ClusterStep["run"] {
  return async (runtime, control) => {
    if (await isDnsIsolated(await runtime.api())) control.log("not tried: a NetworkPolicy isolates CoreDNS");
    else await check(runtime, control);
  };
}

/** The pause image, once the node has a pod network. Undefined if it has none and none is on its way. */
async function awaitNetwork(work: Work): Promise<string | undefined> {
  let image = "";
  await waitUntil(
    work.control,
    async () => {
      const api = await work.runtime.api();
      image = (await verify(work, "sandbox-image")).trim();
      if (image) return isReady(await api.get<NodeObject>(nodePath(work.host.name))) ? undefined : "the pod network";
      const pods = await api.list<AddressedPod>("/api/v1/pods", { fieldSelector: `spec.nodeName=${work.host.name}` });
      // A pod network's agent is such a pod.
      const agent = pods.find(
        (pod) => pod.spec.hostNetwork && controllerOf(pod)?.kind === "DaemonSet" && !isReady(pod),
      );
      return agent && `${agent.metadata.name}, which may bring the pod network`;
    },
    1000,
  );
  return image || undefined;
}

/** For a pod network that is not the built-in one. Such a network attaches only pods that the API knows. */
export function verifyPodNetwork(host: HostRecord, cluster: Cluster): ClusterStep {
  const step = hostStep(host, "pod-network", "try the pod network", async (runtime, control) => {
    const work = { host, runtime, control };
    await verify(work, "begin");
    const image = await awaitNetwork(work);
    if (image === undefined) control.log("not tried: it has no pod network yet");
    else {
      const api = await runtime.api();
      await withProbePod(api, host.name, image, control, async (uid) => {
        await verify(work, "services", nthAddress(cluster.spec.network.services, 1), uid);
        if (!(await api.get(DNS_SERVICE))) return;
        await verify(work, "dns", ...dnsCheck(cluster), uid);
        await reachAnotherNode(work, uid);
      });
    }
    await verify(work, "done");
  });
  return { ...step, deadline: 10 * 60_000 };
}
