import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError, messageOf } from "../../errors.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { isFinished, type Pod, podPath } from "../../kube/objects.ts";
import { KUBE_SYSTEM, SYSTEM_PODS } from "../system-objects/paths.ts";

const START_WITHIN = 90_000;

/** It passes the restricted Pod Security Standard. After an interruption it ends by itself, and frees its address. */
function probePod(name: string, nodeName: string, image: string): unknown {
  const securityContext = {
    runAsNonRoot: true,
    runAsUser: 65535,
    allowPrivilegeEscalation: false,
    capabilities: { drop: ["ALL"] },
    seccompProfile: { type: "RuntimeDefault" },
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, labels: { "app.kubernetes.io/name": "garboard-probe" } },
    spec: {
      nodeName,
      tolerations: [{ operator: "Exists" }],
      restartPolicy: "Never",
      activeDeadlineSeconds: 360,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      containers: [{ name: "pause", image, imagePullPolicy: "IfNotPresent", securityContext }],
    },
  };
}

/** A policy for all of kube-system's pods would stop the probe's packets, with the network in good order. */
async function isIsolated(api: KubeClient): Promise<boolean> {
  type Policy = { spec: { podSelector: { matchLabels?: object }; policyTypes?: string[] } };
  const policies = await api.list<Policy>("/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies");
  return policies.some(({ spec }) => !spec.podSelector.matchLabels && spec.policyTypes?.includes("Egress"));
}

/** Resolves to false if the kubelet turns it away, as when the node is full. */
async function awaitStart(api: KubeClient, { metadata }: Pod, control: StepControl): Promise<boolean> {
  const end = performance.now() + START_WITHIN;
  let isRunning = false;
  await waitUntil(control, async () => {
    const pod = await api.get<Pod>(podPath(metadata));
    isRunning = pod?.status.phase === "Running";
    if (!pod || isRunning || isFinished(pod)) return undefined;
    if (performance.now() < end) return "a pod to start";
    const events = await api.list<{ message: string }>(`${KUBE_SYSTEM}/events`, {
      fieldSelector: `involvedObject.uid=${metadata.uid},type=Warning`,
    });
    throw new GarboardError("deadline", "no pod starts there", {
      log: events.at(-1)?.message,
      hint: "check the pod network's agent on that node.",
    });
  });
  return isRunning;
}

/** Runs `work` with the uid of an idle pod on the node, unless the cluster's own rules forbid such a pod. */
export async function withProbePod(
  api: KubeClient,
  node: string,
  image: string,
  control: StepControl,
  work: (uid: string) => Promise<void>,
): Promise<void> {
  if (await isIsolated(api)) return control.log("not tried: a NetworkPolicy isolates the pods of kube-system");
  const name = `garboard-probe-${node}`;
  const remove = (): Promise<void> => api.delete(`${podPath({ namespace: "kube-system", name })}?gracePeriodSeconds=0`);
  await remove();
  const reply = await api.send({ method: "POST", path: SYSTEM_PODS, body: probePod(name, node, image) });
  if ([400, 403].includes(reply.status)) return control.log(`not tried: the API admits no such pod: ${reply.body}`);
  try {
    const pod = parse<Pod>(reply, SYSTEM_PODS);
    if (await awaitStart(api, pod, control)) await work(pod.metadata.uid ?? "");
    else control.log("not tried: the kubelet takes no further pod");
  } finally {
    await remove().catch((error: unknown) => control.log(`${name} is left to end by itself: ${messageOf(error)}`));
  }
}
