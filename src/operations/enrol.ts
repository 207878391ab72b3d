import { hasJoined, type ReachableNode } from "../cluster/observe/world.ts";
import { ISSUED } from "../cluster/plan/enrolled.ts";
import { ON_CONTROL_PLANES } from "../cluster/plan/node/certificates.ts";
import { reset } from "../cluster/steps/install.ts";
import { OWN_LABELS, ownLabels } from "../cluster/steps/node.ts";
import { isDelivery } from "../cluster/steps/relay.ts";
import { unblockHost } from "../cluster/steps/removed-hosts.ts";
import type { ClusterStep, Runtime } from "../cluster/steps/runtime.ts";
import { retry } from "../engine/retry.ts";
import { runSteps } from "../engine/run.ts";
import { presentToken, refusal } from "../enrol/machine/access.ts";
import { type Bundle, download, readSettings, secretsOf } from "../enrol/machine/bundle.ts";
import { chooseIdentity, guardOwner, type IdentityFlags, noteBundle, readNotes } from "../enrol/machine/identity.ts";
import { oneAtATime } from "../enrol/machine/lease.ts";
import { clockSkew, observeMachine, observeRegistration } from "../enrol/machine/observe.ts";
import { planMachine } from "../enrol/machine/plan.ts";
import { localRuntime } from "../enrol/machine/runtime.ts";
import { GarboardError, hasCode } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { type NodeObject, nodePath } from "../kube/objects.ts";
import { ENROLLED } from "../node/kubelet.ts";
import { runtimeLabels } from "../node/runtimes.ts";
import { DAY, inspect } from "../pki/certificates.ts";
import type { Event } from "../reconcile/types.ts";
import { holdsKeys } from "../spec/roles.ts";
import { Secrets } from "../spec/secrets.ts";

// What bootstrap.sh does on a machine. Each function resolves to the line that reports its result.

interface Reporter {
  signal: AbortSignal;
  emit(event: Event): void;
}

/** Makes this machine a node, or brings it up to the bundle. */
export async function enrol(bundle: Bundle, flags: IdentityFlags, reporter: Reporter): Promise<string> {
  const { signal, emit } = reporter;
  const cluster = bundle.cluster.metadata.name;

  const { api, withheld } = await presentToken(bundle.access, signal);
  const wanted = await readSettings(bundle, withheld);
  const observed = await observeMachine({ ...bundle, group: wanted.settings }, signal);
  const facts = { ...observed, clockSkew: await clockSkew(api, signal) };
  const identity = chooseIdentity(bundle, flags, facts, await readNotes(bundle));
  const node = { ...identity, settings: wanted.settings, known: undefined };
  const runtime = await localRuntime(bundle, node, secretsOf(bundle, wanted), signal);

  const plan = planMachine(bundle, wanted, node, await observeRegistration(api, runtime, node), Date.now());
  for (const problem of plan.warnings) emit({ type: "warning", problem });
  emit({ type: "plan", plan: { ...plan, cluster, unreachable: [], faults: [] } });
  for (const { parcel } of plan.steps.filter(isDelivery)) await download(bundle, parcel.layer, signal);

  // Nothing has changed up to here.
  if (facts.installation) await noteBundle(bundle);
  if (!hasJoined(node)) await liftBlock(api, node);
  const run = (): Promise<void> => execute(plan.steps, runtime, reporter);
  const onWaiting = (reason: string): void => emit({ type: "stage", message: `waiting for ${reason}` });
  await (plan.isDisruptive ? oneAtATime(api, node.name, signal, onWaiting, run) : run());
  await stampNode(bundle, node, runtime, signal);

  if (plan.steps.length === 0) return `${node.name} is up to date`;
  return `${node.name} is a ${node.role} of ${cluster}, with Kubernetes ${bundle.variants[0]?.kubernetes}`;
}

/** Leaves the machine as it was found. It needs no cluster, and so works with an expired bundle too. */
export async function resetMachine(bundle: Bundle, isForced: boolean, reporter: Reporter): Promise<string> {
  const { cluster, group, clusterId } = bundle;
  const facts = await observeMachine(bundle, reporter.signal);
  guardOwner(bundle, facts, await readNotes(bundle));
  const name = facts.installation?.node ?? facts.hostname;
  // Stopping a member that has a vote could cost etcd its quorum.
  if (facts.installation?.members && !isForced) {
    const hint = `run \`garboard bundle expel ${cluster.metadata.name} ${name}\` first. If the cluster is deleted, use --force-reset.`;
    throw refusal("it is still a member of etcd", hint);
  }
  const target = { address: name, ssh: {} };
  const host = { name, role: group.role, group: group.name, machineId: facts.machineId, nodeAddress: "", target };
  await execute([reset(host, clusterId)], await localRuntime(bundle, host, new Secrets(), reporter.signal), reporter);
  return "this machine is as it was found";
}

/** An expelled machine may not register until it enrols afresh. For any other there is no block, nor the right to ask. */
async function liftBlock(api: KubeClient, node: ReachableNode): Promise<void> {
  await unblockHost(api, node).catch((error: unknown) => {
    if (!(error instanceof GarboardError) || !error.message.endsWith("(403)")) throw error;
  });
}

async function execute(steps: ClusterStep[], runtime: Runtime, { signal, emit }: Reporter): Promise<void> {
  if (steps.length === 0) return;
  emit({ type: "run-started", steps });
  try {
    await runSteps(steps, runtime, { signal, emit });
  } catch (error) {
    // With the code `failed`, the CLI would point to a log file.
    if (!(error instanceof GarboardError) || !hasCode(error, "failed")) throw error;
    throw new GarboardError("command-failed", `${error.message}. Run bootstrap.sh again to go on from here.`, error);
  } finally {
    emit({ type: "run-ended" });
  }
}

/** Tells `plan` which bundle the node has had, and when a control plane's certificates expire. */
async function stampNode(bundle: Bundle, node: ReachableNode, runtime: Runtime, signal: AbortSignal): Promise<void> {
  const annotations = { ...bundle.stamps };
  if (holdsKeys(node)) {
    const { certificates = {} } = (await observeMachine(bundle, signal)).installation ?? {};
    const ends = Object.keys(ON_CONTROL_PLANES).flatMap((name) => inspect(certificates[name])?.expires.getTime() ?? []);
    annotations[ISSUED] = String(Math.floor((Math.min(...ends) - 365 * DAY) / 1000));
  }
  const path = nodePath(node.name);
  const stamp = async (): Promise<void> => {
    const api = await runtime.api();
    const live = await api.get<NodeObject>(path);
    // An attempt that was interrupted just after joining has not set them.
    if (live?.metadata.annotations?.[OWN_LABELS] === undefined) await api.patch(path, ownLabels(bundle.group));
    const labels = { [ENROLLED]: bundle.group.name, ...runtimeLabels(node.settings, live?.metadata.labels) };
    await api.patch(path, { metadata: { annotations, labels } });
  };
  await retry(stamp, { signal, within: 60_000 });
}
