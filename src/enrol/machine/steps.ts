import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { hasJoined, type ReachableNode } from "../../cluster/observe/world.ts";
import { dueCertificates, KUBELET_CLIENT } from "../../cluster/plan/node/certificates.ts";
import { isMovable } from "../../cluster/steps/evict.ts";
import { reconfigure, render } from "../../cluster/steps/kubeadm.ts";
import { isNodeStep, type NodeStepName } from "../../cluster/steps/names.ts";
import { dnsCheck, ownLabels } from "../../cluster/steps/node.ts";
import { unlessDnsIsIsolated } from "../../cluster/steps/pod-network.ts";
import { drain, podsOn } from "../../cluster/steps/remove.ts";
import type { ClusterStep } from "../../cluster/steps/runtime.ts";
import { waitUntil } from "../../engine/retry.ts";
import { kubeconfigFor } from "../../kube/kubeconfig.ts";
import { isReady, type NodeObject, nodePath, podName } from "../../kube/objects.ts";
import { toYaml } from "../../kube/yaml.ts";
import { formatList } from "../../os/format.ts";
import { holdsKeys } from "../../spec/roles.ts";
import { proxyUrl } from "../../spec/status.ts";
import { STATE } from "./access.ts";
import type { Bundle } from "./bundle.ts";
import { noteBundle } from "./identity.ts";
import { SERVING_CERTIFICATE } from "./observe.ts";

// The few steps of a node's plan that a machine cannot run as `apply` does. They keep their place and their rollback.

type Run = ClusterStep["run"];

/** Each gets the planner's own way to run the step. */
type Adaptations = Partial<Record<NodeStepName, (planned: Run) => Run>>;

const nothing: Run = async () => {};

function inSequence(...runs: Run[]): Run {
  return async (runtime, control) => {
    for (const run of runs) await run(runtime, control);
  };
}

/** `live` is the machine's Node, if it has one. */
export function adaptSteps(
  steps: ClusterStep[],
  bundle: Bundle,
  node: ReachableNode,
  live: NodeObject | undefined,
): ClusterStep[] {
  const adaptations: Adaptations = {
    claim: (planned) => inSequence(planned, () => noteBundle(bundle)),
    ...(holdsKeys(node) ? withoutPeerLogin(steps, node) : withKubeletRights(bundle, node, live)),
  };
  const entries = Object.entries(adaptations) as [NodeStepName, (planned: Run) => Run][];
  return steps.map((step) => {
    const [, adapt] = entries.find(([name]) => isNodeStep(step, name)) ?? [];
    return adapt ? { ...step, run: adapt(step.run) } : step;
  });
}

/** A new control plane asks etcd itself, so it can remove a stale member only once it has etcdctl and a certificate. */
function withoutPeerLogin(steps: ClusterStep[], node: ReachableNode): Adaptations {
  const removal = steps.find((step) => isNodeStep(step, "expel"));
  if (!removal || hasJoined(node)) return {};
  return { expel: () => nothing, admit: (planned) => inSequence(removal.run, planned) };
}

/** A worker has no CA key and is no admin. It has the bundle's token, and then what its kubelet may do. */
function withKubeletRights(bundle: Bundle, node: ReachableNode, live: NodeObject | undefined): Adaptations {
  const { cluster, keys, access, group } = bundle;
  const script = (name: string, args: string[], input?: Buffer[]): Run => {
    return async (runtime, control) => void (await runtime.perform(node, { script: name, args, input }, control));
  };
  const withToken = [Buffer.from(toYaml(kubeconfigFor("join", proxyUrl(bundle), access.ca, { token: access.token })))];
  const requestCertificates = script("bootstrap-kubelet", [], withToken);
  const due = dueCertificates(
    { cluster, keys, now: Date.now() },
    node.role,
    node.facts.installation?.certificates ?? {},
  );

  // An interrupted attempt has registered the Node. A kubelet may not delete it, and kubeadm refuses a name that is taken.
  const finishJoining = inSequence(
    requestCertificates,
    render(node, cluster, []).run,
    reconfigure(node, cluster, "kubelet").run,
    () => writeFile(`${STATE}/done/joined`, "", { flush: true }),
  );
  const setOwnLabels: Run = (runtime, control) =>
    waitUntil(control, async () => {
      const api = await runtime.api();
      if (!(await api.get(nodePath(node.name)))) return "the kubelet to register";
      await api.patch(nodePath(node.name), ownLabels(group));
      return undefined;
    });

  return {
    "delete-node": () => nothing,
    join: () => (live ? finishJoining : script("join", [], withToken)),
    "kubelet-identity": (planned) => (due.has(KUBELET_CLIENT) ? requestCertificates : planned),
    label: () => setOwnLabels,
    // The pods of a node that is not Ready serve nobody, and its kubelet's certificate may have expired.
    drain: () => (isReady(live) ? drainOwnPods(node) : nothing),
    // A kubelet may neither call itself through the API server, nor look for another node's pods.
    probes: () => inSequence(script("verify", ["begin"]), awaitServingCertificate),
    dns: () => unlessDnsIsIsolated(script("verify", ["dns", ...dnsCheck(cluster)])),
  };
}

/** A kubelet sees only its own node's pods, so it cannot wait for their replacements. Disruption budgets still hold. */
function drainOwnPods(node: ReachableNode): Run {
  return async (runtime, control) => {
    await drain(node, false).run(runtime, control);
    await waitUntil(control, async () => {
      const pods = (await podsOn(await runtime.api(), node.name)).filter(isMovable);
      const stopping = pods.filter(({ metadata }) => metadata.deletionTimestamp);
      return stopping.length > 0 ? `${formatList(stopping.map(podName))} to stop` : undefined;
    });
  };
}

const awaitServingCertificate: Run = async (_, control) => {
  if (!/^serverTLSBootstrap: true$/m.test(await readFile("/var/lib/kubelet/config.yaml", "utf8"))) return;
  const approval = "a control plane to approve its serving certificate (see `journalctl -u garboard-watcher` there)";
  await waitUntil(control, async () => (existsSync(SERVING_CERTIFICATE) ? undefined : approval));
};
